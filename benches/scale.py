"""Measures stipule at two sizes that are ten times apart.

Name some parts to run only those: sizes, history, processes.
"""

import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
from harness import batch_command, measure, stipule

EXIT_WAITING = 3
PROCESSES = 8
EVERYDAY_COMMANDS = [
    "run flow --set text=hi",
    "why",
    "runs list --limit 20",
    "rollout status rewrite",
]


def sizes(model_url: str) -> None:
    """Measures time and memory as each dimension of a workload grows."""

    def items(root: Path, size: int) -> None:
        harness.write_fan_out(root, model_url, width=size)

    def steps(root: Path, size: int) -> None:
        harness.write_chain(root, model_url, runs=1, depth=size)

    def runs(root: Path, size: int) -> None:
        harness.write_chain(root, model_url, runs=size, depth=1)

    def waiting_runs(root: Path, size: int) -> None:
        workflow: dict[str, object] = {"steps": {"ask": {"approval": "Go on?"}}}
        harness.write_project(root, model_url, workflow, inputs=[{}] * size)

    measure_growth("items of a for_each", items, largest=100_000)
    measure_growth("steps of a workflow", steps, largest=10_000)
    measure_growth("runs of a batch", runs, largest=100_000)
    measure_growth("waiting runs", waiting_runs, largest=10_000, expected_status=EXIT_WAITING)


def measure_growth(
    name: str, write_project: Callable[[Path, int], None], *, largest: int, expected_status: int = 0
) -> None:
    """Runs a batch at a tenth of its largest size, and then at that size."""
    for size in (largest // 10, largest):
        with harness.temporary_folder() as root:
            write_project(root, size)
            batch = measure(root, batch_command(), expected_status)
            print(f"{size:9,} {name:22}{batch.seconds:8.2f} s{batch.megabytes:7.0f} MB", flush=True)


def history(model_url: str) -> None:
    """Times everyday commands on an empty store, and on one with a million decisions."""
    with harness.temporary_folder() as root:
        harness.write_chain(root, model_url, runs=200_000, depth=5)

        # The decisions are made under a live rollout, so that there are many samples too.
        for version in ("1.0.0", "1.0.1"):
            harness.write_skill(root, version)
            measure(root, stipule("skills publish rewrite"))
        measure(root, stipule("rollout start rewrite@1.0.1 --stages 50 --skip-eval"))
        time_everyday_commands(root, "at first")

        seconds = measure(root, batch_command()).seconds
        print(f"A million decisions took {seconds:.0f} s, and {stored_megabytes(root):.0f} MB.")
        time_everyday_commands(root, "with a million decisions")

        seconds = measure(root, stipule("runs prune --older-than 0s")).seconds
        print(f"Pruning them took {seconds:.0f} s, and left {stored_megabytes(root):.0f} MB.")


def time_everyday_commands(root: Path, label: str) -> None:
    for command in EVERYDAY_COMMANDS:
        seconds = statistics.median(measure(root, stipule(command)).seconds for _ in range(21))
        print(f"{label:32}{1000 * seconds:7.1f} ms  {command}", flush=True)


def stored_megabytes(root: Path) -> float:
    return harness.stored_bytes(root) / 1e6


def processes(model_url: str) -> None:
    """Times several processes that each run a batch on the same store at once."""
    for runs in (200, 2000):
        with harness.temporary_folder() as root, ThreadPoolExecutor(PROCESSES) as pool:
            harness.write_chain(root, model_url, runs=runs, depth=5)
            batches = [pool.submit(measure, root, batch_command()) for _ in range(PROCESSES)]
            times = [batch.result().seconds for batch in batches]
            print(
                f"{PROCESSES} processes of {runs} runs each "
                f"ended after {min(times):.2f} to {max(times):.2f} s",
                flush=True,
            )


def main() -> None:
    parts = {"sizes": sizes, "history": history, "processes": processes}
    selected = sys.argv[1:] or list(parts)
    with harness.instant_model() as model_url:
        for name in selected:
            parts[name](model_url)


if __name__ == "__main__":
    main()
