"""The server under 256 clients, beside `run --batch` on the same work, and then killed under that load.

It exits 1 if the server has less than half of the batch's throughput, or if an accepted run is lost.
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
from pathlib import Path

import harness
from harness import BATCH, STIPULE

CLIENTS, RUNS, STEPS, ROUNDS = 256, 10_240, 5, 3
TOKEN = "only-for-this-benchmark"
BODY = json.dumps({"workflow": "flow", "input": {"text": "hello"}})
HEADER = re.compile(rb"(content-length|location): *(?:/api/runs/)?(\w+)")


@contextmanager
def server(root: Path) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    command, environment = [STIPULE, "serve", "--port", "0"], os.environ | {"STIPULE_TOKEN": TOKEN}
    with subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield process, int(process.stdout.readline().rsplit(b":", 1)[1])
        finally:
            process.terminate()


async def client(port: int, query: str, runs: int, accepted: list[str]) -> None:
    """A bare one, since it shares the cores with the server."""
    head = f"POST /api/runs{query} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {TOKEN}"
    request = f"{head}\r\ncontent-length: {len(BODY)}\r\n\r\n{BODY}".encode()
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _ in range(runs):
            writer.write(request)
            headers = dict(HEADER.findall(await reader.readuntil(b"\r\n\r\n")))
            await reader.readexactly(int(headers[b"content-length"]))
            if run := headers.get(b"location"):
                accepted.append(run.decode())
        writer.close()


async def load(
    port: int, query: str, runs: int, victim: subprocess.Popen[bytes] | None = None
) -> list[str]:
    accepted: list[str] = []
    if victim:
        asyncio.get_running_loop().call_later(2, victim.kill)
    await asyncio.gather(*(client(port, query, runs // CLIENTS, accepted) for _ in range(CLIENTS)))
    return accepted


def having(root: Path, status: str) -> set[str]:
    listed = subprocess.check_output(
        [STIPULE, "runs", "list", "--status", status, "--json"], cwd=root
    )
    return {run["id"] for run in json.loads(listed)}


def rates(url: str) -> tuple[float, float]:
    with harness.folder() as root:
        harness.chains(root, url, RUNS, STEPS)
        batch = harness.measure(root, [*BATCH[:-1], str(CLIENTS)]).seconds
        with server(root) as (_, port):
            start = time.perf_counter()
            asyncio.run(load(port, "?wait=true", RUNS))
            served = time.perf_counter() - start
        assert len(having(root, "succeeded")) == 2 * RUNS
        return RUNS / batch, RUNS / served


def lost_to_a_kill(url: str) -> int:
    with harness.folder() as root:
        harness.chains(root, url, 1, STEPS)
        with server(root) as (process, port):
            accepted = set(asyncio.run(load(port, "", 10**9, process)))
        interrupted = len(having(root, "interrupted"))
        with server(root):
            deadline = time.monotonic() + 60
            while (lost := accepted - having(root, "succeeded")) and time.monotonic() < deadline:
                time.sleep(0.5)
    print(
        f"kill -9 after {len(accepted):,} accepted runs interrupted {interrupted:,}, and lost {len(lost)}"
    )
    return len(lost)


if __name__ == "__main__":
    with harness.instant_model() as address:
        batched, served = map(
            statistics.median, zip(*(rates(address) for _ in range(ROUNDS)), strict=True)
        )
        print(
            f"Runs a second: {batched:,.0f} in a batch, {served:,.0f} served, which is {served / batched:.0%}"
        )
        sys.exit(lost_to_a_kill(address) > 0 or served < batched / 2)
