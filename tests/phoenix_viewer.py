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
EXIT_WAITING = 3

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
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(request, timeout=30) as response:
        return json.load(response)


def eventually(attempt):
    """Repeats `attempt` until it returns something true, and returns that."""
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
    settings = json.dumps({"models": {"default": model}})
    (folder / "stipule.yaml").write_text(settings, encoding="utf-8")
    (folder / "workflows").mkdir()
    (folder / "workflows/greet.yaml").write_text(WORKFLOW, encoding="utf-8")

    environment = os.environ | {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector,
        "OTEL_EXPORTER_OTLP_TIMEOUT": "30000",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
        "OTEL_RESOURCE_ATTRIBUTES": "openinference.project.name=help%2Ddesk",
    }
    with_parent = environment | {"TRACEPARENT": f"00-{TRACE}-{SPAN}-01"}
    command = [STIPULE, "run", "greet", "--set", "name=Ana"]
    run = subprocess.run(command, cwd=folder, env=with_parent, check=False)
    assert run.returncode == EXIT_WAITING

    subprocess.run([STIPULE, "approve", "last"], cwd=folder, env=environment, check=True)


def root_spans(spans):
    """Returns the spans directly under the caller's, oldest first."""
    roots = [span for span in spans if span["parent_id"] == SPAN]
    return sorted(roots, key=lambda span: span["start_time"])


def fetch_finished_run(url):
    """Returns the run's spans, or None until the one with its output has arrived."""
    spans = fetch(f"{url}/v1/projects/help-desk/spans")["data"]
    has_output = any("output.value" in root["attributes"] for root in root_spans(spans))
    return spans if has_output else None


def check_spans(url, model_port):
    spans = eventually(lambda: fetch_finished_run(url))
    assert {span["context"]["trace_id"] for span in spans} == {TRACE}
    assert {span["span_kind"] for span in spans} == {"CHAIN", "AGENT", "LLM"}

    started, resumed = root_spans(spans)
    assert json.loads(started["attributes"]["input.value"]) == {"name": "Ana"}
    assert json.loads(resumed["attributes"]["input.value"]) == {"name": "Ana"}
    assert json.loads(resumed["attributes"]["output.value"]) == {"greeting": "Hello, Ana."}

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


def fetch_total_cost(url):
    """Returns the trace's cost and tokens, or None until Phoenix has priced it."""
    fields = "{ costSummary { total { cost tokens } } }"
    query = f'{{ getTraceByOtelId(traceId: "{TRACE}") {fields} }}'
    response = fetch(f"{url}/graphql", {"query": query})
    total = response["data"]["getTraceByOtelId"]["costSummary"]["total"]
    return total if total["cost"] else None


def check_cost(url):
    """Checks that Phoenix can price a turn itself, from the model's name and the token counts."""
    total = eventually(lambda: fetch_total_cost(url))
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
