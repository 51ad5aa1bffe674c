"""Sends a run to a real Phoenix, and checks what Phoenix makes of it.

Phoenix is large, so this is run by hand:

    pip install arize-phoenix==20.26.1 opentelemetry-exporter-otlp==1.45.0
    python3 tests/phoenix_viewer.py target/debug/stipule
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

STIPULE = Path(sys.argv[1]).resolve()
TRACE = "0af7651916cd43dd8448eb211c80319c"
SPAN = "b7ad6b7169203331"

# Phoenix's gRPC receiver listens on every interface and has no setting for that, so it is left out.
START_PHOENIX = """
import contextlib
import phoenix.server.app
import phoenix.server.main

phoenix.server.app.GrpcServer = lambda *args, **options: contextlib.nullcontext()
phoenix.server.main.main()
"""

WORKFLOW = """
steps:
  ask: {prompt: "Greet ${{ input.name }}."}
  gate: {approval: Fine?, needs: [ask]}
output: {greeting: "${{ steps.ask.output.text }}"}
"""

USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 100,
    "prompt_tokens_details": {"cached_tokens": 500, "cache_write_tokens": 300},
    "completion_tokens_details": {"reasoning_tokens": 40},
}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        choice = {"message": {"content": "Hello, Ana."}, "finish_reason": "stop"}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice], "usage": USAGE}).encode())


def fetch(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"content-type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request, timeout=30
    ) as answer:
        return json.load(answer)


def eventually(attempt):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            if result := attempt():
                return result
        except OSError:
            pass
        time.sleep(0.5)
    raise TimeoutError("Phoenix did not give what was expected")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start_phoenix(folder, port):
    settings = {
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(port),
        "PHOENIX_WORKING_DIR": str(folder / "phoenix"),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    }
    command = [sys.executable, "-c", START_PHOENIX, "serve"]
    return subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL)


def run_workflow(folder, collector, model_port):
    model = {
        "provider": "openai_compatible",
        "model": "gpt-4o",
        "base_url": f"http://127.0.0.1:{model_port}/v1",
        "price": {"input": 1000, "output": 2000, "cache_read": 100, "cache_write": 1000},
    }
    (folder / "stipule.yaml").write_text(
        json.dumps({"models": {"default": model}}), encoding="utf-8"
    )
    (folder / "workflows").mkdir()
    (folder / "workflows/greet.yaml").write_text(WORKFLOW, encoding="utf-8")

    environment = os.environ | {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector,
        "OTEL_EXPORTER_OTLP_TIMEOUT": "30000",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
        "OTEL_RESOURCE_ATTRIBUTES": "openinference.project.name=help%2Ddesk",
    }
    called = environment | {"TRACEPARENT": f"00-{TRACE}-{SPAN}-01"}
    waiting = subprocess.run(
        [STIPULE, "run", "greet", "--set", "name=Ana"], cwd=folder, env=called, check=False
    )
    assert waiting.returncode == 3
    subprocess.run([STIPULE, "approve", "last"], cwd=folder, env=environment, check=True)


def check_spans(url, model_port):
    def whole_run():
        spans = fetch(f"{url}/v1/projects/help-desk/spans")["data"]
        return (
            spans
            if any(
                "output.value" in span["attributes"] and span["parent_id"] == SPAN for span in spans
            )
            else []
        )

    spans = eventually(whole_run)
    assert {span["context"]["trace_id"] for span in spans} == {TRACE}
    assert {span["span_kind"] for span in spans} == {"CHAIN", "AGENT", "LLM"}

    roots = sorted(
        (span for span in spans if span["parent_id"] == SPAN), key=lambda span: span["start_time"]
    )
    assert [json.loads(root["attributes"]["input.value"]) for root in roots] == [
        {"name": "Ana"}
    ] * 2
    assert json.loads(roots[1]["attributes"]["output.value"]) == {"greeting": "Hello, Ana."}

    turn = next(span["attributes"] for span in spans if span["span_kind"] == "LLM")
    expected = {
        "llm.model_name": "gpt-4o",
        "llm.token_count.prompt": 1000,
        "llm.token_count.prompt_details.cache_read": 500,
        "llm.token_count.prompt_details.cache_write": 300,
        "llm.token_count.completion": 100,
        "llm.token_count.completion_details.reasoning": 40,
        "llm.cost.total": 0.75,
        "server.address": "127.0.0.1",
        "server.port": model_port,
    }
    assert {key: turn.get(key) for key in expected} == expected, turn


def check_cost(url):
    """Phoenix prices a turn itself, from the model's name and the counts of tokens."""
    query = (
        '{ getTraceByOtelId(traceId: "' + TRACE + '") { costSummary { total { cost tokens } } } }'
    )

    def priced():
        total = fetch(f"{url}/graphql", {"query": query})["data"]["getTraceByOtelId"][
            "costSummary"
        ]["total"]
        return total if total["cost"] else None

    total = eventually(priced)
    assert total["tokens"] == 1100, total
    print(f"Phoenix has the run, and prices it at ${total['cost']:.6f}.")


def main():
    model = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    with tempfile.TemporaryDirectory() as name, start_phoenix(Path(name), port) as phoenix:
        try:
            eventually(lambda: phoenix.poll() is not None or fetch(f"{url}/v1/projects"))
            assert phoenix.poll() is None, "Phoenix did not start"
            run_workflow(Path(name), url, model.server_port)
            check_spans(url, model.server_port)
            check_cost(url)
        finally:
            phoenix.terminate()


main()
