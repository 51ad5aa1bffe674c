"""Measures a server that has 100,000 runs waiting: its idle CPU, and how soon an event wakes a run.

It exits with 1 if the idle server uses 1% of a core or more, or if the median wake takes 50 ms or
more. It reads the CPU time from /proc, and so needs Linux.
"""

import argparse
import http.client
import json
import os
import random
import statistics
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import harness
from serve import TOKEN, Server, serving

MAX_IDLE_PERCENT = 1
MAX_WAKE_MILLISECONDS = 50
SETTLING_SECONDS = 3
EXIT_WAITING = 3

WORKFLOW = {
    "input_schema": harness.TEXT_SCHEMA,
    "steps": {
        "reply": {"wait": {"event": "replied", "key": "${{ input.text }}"}, "timeout": "3d"},
        "report": {"call": "report", "needs": ["reply"]},
    },
}


class Reports(BaseHTTPRequestHandler):
    """Takes the call that a run makes in the step after its wait."""

    received_at = 0.0

    def do_GET(self) -> None:
        Reports.received_at = time.perf_counter()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing."""


def write_project(root: Path, report_port: int, runs: int) -> None:
    url = f"http://127.0.0.1:{report_port}"
    report = {"risk": "read_only", "http": {"method": "GET", "url": url}}
    files: dict[str, object] = {
        "stipule.yaml": {"capabilities": {"report": report}, "policy": [{"allow": "report"}]},
        "workflows/flow.yaml": WORKFLOW,
        "inputs.jsonl": "".join(json.dumps({"text": f"T-{n}"}) + "\n" for n in range(runs)),
    }
    harness.write_files(root, files)


def cpu_seconds(server: Server) -> float:
    """Returns the user and system time of all of the server's threads."""
    status = Path(f"/proc/{server.process.pid}/stat").read_text()
    fields = status.rsplit(")", 1)[1].split()
    user_ticks, system_ticks = fields[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def idle_percent(server: Server, seconds: float) -> float:
    time.sleep(SETTLING_SECONDS)
    before = cpu_seconds(server)
    time.sleep(seconds)
    return 100 * (cpu_seconds(server) - before) / seconds


def wake_milliseconds(server: Server, reports: HTTPServer, key: str) -> float:
    """Returns the time from sending an event until its run's next step calls `reports`."""
    body = json.dumps({"event": "replied", "key": key, "data": {"answer": "yes"}})
    connection = http.client.HTTPConnection("127.0.0.1", server.port)

    sent_at = time.perf_counter()
    connection.request("POST", "/api/events", body, {"Authorization": f"Bearer {TOKEN}"})
    reports.handle_request()
    answer = json.load(connection.getresponse())
    connection.close()

    if len(answer.get("woken", [])) != 1 or Reports.received_at < sent_at:
        sys.exit(f"the event for {key} did not wake its run: {answer}")
    return 1000 * (Reports.received_at - sent_at)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000, help="how many runs wait")
    parser.add_argument("--events", type=int, default=200, help="how many of them are woken")
    parser.add_argument("--idle", type=float, default=30, help="the seconds of idling")
    parser.add_argument("--binary", default=harness.STIPULE, help="the stipule to measure")
    options = parser.parse_args()
    harness.STIPULE = options.binary

    with harness.temporary_folder() as root, HTTPServer(("127.0.0.1", 0), Reports) as reports:
        reports.timeout = 10
        write_project(root, reports.server_port, options.runs)
        harness.measure(root, harness.batch_command(256), EXIT_WAITING)

        with serving(root) as server:
            idle = idle_percent(server, options.idle)
            wakes = []
            for number in random.Random(0).sample(range(options.runs), options.events):
                wakes.append(wake_milliseconds(server, reports, f"T-{number}"))
                # Each event finds the server idle, and the run before it finished.
                time.sleep(0.05)

    median = statistics.median(wakes)
    slow = statistics.quantiles(wakes, n=100, method="inclusive")[98]
    print(f"With {options.runs:,} runs waiting, the idle server uses {idle:.2f}% of a core")
    print(f"From an event to its run's next call: median {median:.1f} ms, p99 {slow:.1f} ms")
    print(f"One fsync takes {harness.fsync_milliseconds():.2f} ms")

    if idle >= MAX_IDLE_PERCENT or median >= MAX_WAKE_MILLISECONDS:
        sys.exit(1)


if __name__ == "__main__":
    main()
