"""Compares the server under 256 clients with `run --batch`, and then kills it under that load.

It exits with 1 if the server has less than half of the batch's throughput, or if a run that it
has accepted is lost.
"""

import asyncio
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import harness
from harness import stipule

CLIENTS = 256
RUNS = 10_240
STEPS = 5
ROUNDS = 3
KILL_AFTER_SECONDS = 2
RECOVERY_SECONDS = 60

TOKEN = "only-for-this-benchmark"
BODY = json.dumps({"workflow": "flow", "input": {"text": "hello"}})
# This finds the length of a response, and the ID of the run in its `location`.
HEADER = re.compile(rb"(content-length|location): *(?:/api/runs/)?(\w+)")


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int


@dataclass(frozen=True)
class Throughput:
    """Runs a second, in a batch and through the server."""

    batch: float
    served: float


@contextmanager
def serving(root: Path) -> Iterator[Server]:
    """Serves a project until the block ends."""
    command = stipule("serve --port 0")
    environment = os.environ | {"STIPULE_TOKEN": TOKEN}
    with subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            _, port = process.stdout.readline().rsplit(b":", 1)
            yield Server(process, int(port))
        finally:
            process.terminate()


async def client(port: int, path: str, runs: int, accepted: list[str]) -> None:
    """Starts runs one after another, and adds their IDs to `accepted`.

    It uses no HTTP library, because it shares the cores with the server.
    """
    request = (
        f"POST {path} HTTP/1.1\r\n"
        "host: localhost\r\n"
        f"authorization: Bearer {TOKEN}\r\n"
        f"content-length: {len(BODY)}\r\n"
        f"\r\n{BODY}"
    ).encode()

    with suppress(asyncio.IncompleteReadError, ConnectionError):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _ in range(runs):
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            headers = dict(HEADER.findall(head))
            await reader.readexactly(int(headers[b"content-length"]))
            if run_id := headers.get(b"location"):
                accepted.append(run_id.decode())
        writer.close()


async def start_runs(server: Server, path: str, runs: int) -> set[str]:
    """Shares `runs` among the clients, and returns the IDs of those that were accepted."""
    accepted: list[str] = []
    clients = [client(server.port, path, runs // CLIENTS, accepted) for _ in range(CLIENTS)]
    await asyncio.gather(*clients)
    return set(accepted)


async def start_runs_until_killed(server: Server) -> set[str]:
    """Kills the server under load, and returns the IDs of the runs that it had accepted."""
    asyncio.get_running_loop().call_later(KILL_AFTER_SECONDS, server.process.kill)
    return await start_runs(server, "/api/runs", runs=10**9)


def runs_with_status(root: Path, status: str) -> set[str]:
    listing = subprocess.check_output(stipule(f"runs list --status {status} --json"), cwd=root)
    return {run["id"] for run in json.loads(listing)}


def measure_throughput(model_url: str) -> Throughput:
    with harness.temporary_folder() as root:
        harness.write_chain(root, model_url, runs=RUNS, depth=STEPS)
        batch_seconds = harness.measure(root, harness.batch_command(CLIENTS)).seconds

        with serving(root) as server:
            start = time.perf_counter()
            asyncio.run(start_runs(server, "/api/runs?wait=true", RUNS))
            served_seconds = time.perf_counter() - start

        assert len(runs_with_status(root, "succeeded")) == 2 * RUNS
        return Throughput(batch=RUNS / batch_seconds, served=RUNS / served_seconds)


def count_runs_lost_to_a_kill(model_url: str) -> int:
    """Kills the server, restarts it, and counts the accepted runs that never succeed."""
    with harness.temporary_folder() as root:
        harness.write_chain(root, model_url, runs=1, depth=STEPS)
        with serving(root) as server:
            accepted = asyncio.run(start_runs_until_killed(server))
        interrupted = runs_with_status(root, "interrupted")

        with serving(root):
            deadline = time.monotonic() + RECOVERY_SECONDS
            while True:
                lost = accepted - runs_with_status(root, "succeeded")
                if not lost or time.monotonic() >= deadline:
                    break
                time.sleep(0.5)

    print(
        f"kill -9 after {len(accepted):,} accepted runs "
        f"interrupted {len(interrupted):,}, and lost {len(lost)}"
    )
    return len(lost)


def main() -> None:
    with harness.instant_model() as model_url:
        samples = [measure_throughput(model_url) for _ in range(ROUNDS)]
        batch = statistics.median(sample.batch for sample in samples)
        served = statistics.median(sample.served for sample in samples)
        print(
            f"Runs a second: {batch:,.0f} in a batch, {served:,.0f} served, "
            f"which is {served / batch:.0%}"
        )

        lost = count_runs_lost_to_a_kill(model_url)

    if lost > 0 or served < batch / 2:
        sys.exit(1)


if __name__ == "__main__":
    main()
