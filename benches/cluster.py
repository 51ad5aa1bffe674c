"""Measures throughput on PostgreSQL, without and with Temporal, and which program uses the CPU.

It works only on Linux. It needs `temporal` on the PATH, and `DATABASE_URL` must name a database
on this machine that it may fill.
"""

import json
import os
import resource
import socket
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import harness
from harness import stipule

PROGRAMS = ("postgres", "temporal", "stipule")
# The fields utime, stime, cutime and cstime, among those after the name in /proc/PID/stat.
CPU_FIELDS = slice(11, 15)
TEMPORAL_STARTUP_SECONDS = 5


@contextmanager
def in_background(root: Path, command: list[str]) -> Iterator[None]:
    """Keeps a command running until the block ends."""
    with subprocess.Popen(
        command, cwd=root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield
        finally:
            process.terminate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def add_settings(root: Path, settings: dict[str, object]) -> None:
    current = json.loads((root / "stipule.yaml").read_text())
    harness.write_files(root, {"stipule.yaml": current | settings})


@contextmanager
def temporal_engine(root: Path) -> Iterator[None]:
    """Runs Temporal and a worker, and points the project at them."""
    port = free_port()
    add_settings(root, {"engine": {"temporal": {"address": f"127.0.0.1:{port}"}}})

    server = f"temporal server start-dev --headless --ip 127.0.0.1 --port {port}".split()
    with in_background(root, server):
        time.sleep(TEMPORAL_STARTUP_SECONDS)
        with in_background(root, stipule("worker")):
            yield


def cpu_ticks() -> Counter[str]:
    """Returns the CPU time of each program so far, with the children that it has waited for."""
    ticks: Counter[str] = Counter()
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            stat = path.read_text()
        except OSError:
            continue  # The process has ended.

        _, after_id = stat.split("(", 1)
        name, fields = after_id.rsplit(") ", 1)
        if name in PROGRAMS:
            ticks[name] += sum(int(field) for field in fields.split()[CPU_FIELDS])

    # The commands that have ended are no longer in /proc, but count as this process's children.
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    ticks["stipule"] += round((children.ru_utime + children.ru_stime) * os.sysconf("SC_CLK_TCK"))
    return ticks


def benchmark(model_url: str, *, runs: int, steps: int, use_temporal: bool) -> None:
    """Times single runs and then a batch, and prints the results."""
    with harness.temporary_folder() as root, ExitStack() as servers:
        harness.write_chain(root, model_url, runs=runs, depth=steps)
        add_settings(root, {"store": {"postgres": {"url_env": "DATABASE_URL"}}})
        if use_temporal:
            servers.enter_context(temporal_engine(root))

        single_run = stipule("run flow --set text=hi")
        latency = statistics.median(harness.measure(root, single_run).seconds for _ in range(5))

        ticks_before = cpu_ticks()
        seconds = harness.measure(root, harness.batch_command()).seconds
        spent = cpu_ticks() - ticks_before

    engine = "with Temporal" if use_temporal else "without Temporal"
    shares = ", ".join(f"{name} {ticks / spent.total():.0%}" for name, ticks in spent.most_common())
    print(
        f"{runs} runs of {steps} steps, {engine}: {runs / seconds:.0f} runs and\n"
        f"  {runs * steps / seconds:,.0f} steps a second; "
        f"one alone takes {latency:.2f} s; CPU: {shares}",
        flush=True,
    )


def main() -> None:
    with harness.instant_model() as model_url:
        for use_temporal in (False, True):
            benchmark(model_url, runs=1000, steps=5, use_temporal=use_temporal)
            benchmark(model_url, runs=200, steps=100, use_temporal=use_temporal)


if __name__ == "__main__":
    main()
