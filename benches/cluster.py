"""Throughput on PostgreSQL, without and with Temporal, and where the CPU's time goes. Linux only.

It needs `temporal` on the PATH, and `DATABASE_URL` naming a database on this machine that it may fill.
"""

import json
import os
import resource
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import harness
from harness import BATCH, STIPULE

# Runs, and the steps of each.
WORKLOADS = [(1000, 5), (200, 100)]


@contextmanager
def running(root: Path, *command: str) -> Iterator[None]:
    with subprocess.Popen(
        command, cwd=root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield
        finally:
            process.terminate()


def cpu_ticks() -> Counter[str]:
    """By program, with the children that each has waited for."""
    ticks: Counter[str] = Counter()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, rest = stat.read_text().split("(", 1)[1].rsplit(") ", 1)
            if name in ("postgres", "temporal", "stipule"):
                ticks[name] += sum(map(int, rest.split()[11:15]))
    ticks["stipule"] += round(
        sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) * os.sysconf("SC_CLK_TCK")
    )
    return ticks


def measure(url: str, runs: int, steps: int, has_temporal: bool) -> None:
    with harness.folder() as root, ExitStack() as servers:
        harness.chains(root, url, runs, steps)
        config = json.loads((root / "stipule.yaml").read_text()) | {
            "store": {"postgres": {"url_env": "DATABASE_URL"}}
        }
        if has_temporal:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = str(probe.getsockname()[1])
            config["engine"] = {"temporal": {"address": f"127.0.0.1:{port}"}}
            servers.enter_context(
                running(
                    root,
                    "temporal",
                    "server",
                    "start-dev",
                    "--headless",
                    "--ip",
                    "127.0.0.1",
                    "--port",
                    port,
                )
            )
        harness.write(root, {"stipule.yaml": config})
        if has_temporal:
            time.sleep(5)
            servers.enter_context(running(root, STIPULE, "worker"))
        alone = [
            harness.measure(root, [STIPULE, "run", "flow", "--set", "text=hi"]).seconds
            for _ in range(5)
        ]
        before = cpu_ticks()
        seconds = harness.measure(root, BATCH).seconds
        spent = cpu_ticks() - before
    shares = ", ".join(f"{name} {ticks / spent.total():.0%}" for name, ticks in spent.most_common())
    print(
        f"{runs} runs of {steps} steps, {'with' if has_temporal else 'without'} Temporal: {runs / seconds:.0f} runs and"
    )
    print(
        f"  {runs * steps / seconds:,.0f} steps a second; one alone takes {sorted(alone)[2]:.2f} s; CPU: {shares}",
        flush=True,
    )


if __name__ == "__main__":
    with harness.instant_model() as address:
        for with_temporal in (False, True):
            for workload in WORKLOADS:
                measure(address, *workload, with_temporal)
