"""stipule at two sizes, ten times apart. Name parts to run only those: sizes, history, processes."""

import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
from harness import BATCH, STIPULE, measure


def sizes(url: str) -> None:
    def waiting(root: Path, runs: int) -> None:
        harness.project(
            root, url, {"steps": {"ask": {"approval": "Go on?"}}}, ({} for _ in range(runs))
        )

    layouts: list[tuple[str, int, Callable[[Path, int], None], int]] = [
        ("items of a for_each", 100_000, lambda root, size: harness.fan_out(root, url, size), 0),
        ("steps of a workflow", 10_000, lambda root, size: harness.chains(root, url, 1, size), 0),
        ("runs of a batch", 100_000, lambda root, size: harness.chains(root, url, size, 1), 0),
        ("waiting runs", 10_000, waiting, 3),
    ]
    for name, largest, lay_out, status in layouts:
        for size in (largest // 10, largest):
            with harness.folder() as root:
                lay_out(root, size)
                took = measure(root, BATCH, status)
                print(
                    f"{size:9,} {name:22}{took.seconds:8.2f} s{took.megabytes:7.0f} MB", flush=True
                )


def history(url: str) -> None:
    """The million are made under a live rollout, so that its samples are many too."""

    def time_commands(root: Path, label: str) -> None:
        for command in (
            "run flow --set text=hi",
            "why",
            "runs list --limit 20",
            "rollout status rewrite",
        ):
            seconds = statistics.median(
                measure(root, [STIPULE, *command.split()]).seconds for _ in range(21)
            )
            print(f"{label:32}{1000 * seconds:7.1f} ms  {command}", flush=True)

    with harness.folder() as root:
        harness.chains(root, url, 200_000, 5)
        for version in ("1.0.0", "1.0.1"):
            harness.write(root, harness.skill(version))
            measure(root, [STIPULE, "skills", "publish", "rewrite"])
        measure(
            root, [STIPULE, "rollout", "start", "rewrite@1.0.1", "--stages", "50", "--skip-eval"]
        )
        time_commands(root, "at first")
        filling = measure(root, BATCH)
        print(
            f"A million decisions took {filling.seconds:.0f} s, and {harness.stored_bytes(root) / 1e6:.0f} MB."
        )
        time_commands(root, "with a million decisions")
        pruning = measure(root, [STIPULE, "runs", "prune", "--older-than", "0s"])
        print(
            f"Pruning them took {pruning.seconds:.0f} s, and left {harness.stored_bytes(root) / 1e6:.0f} MB."
        )


def processes(url: str) -> None:
    for runs in (200, 2000):
        with harness.folder() as root, ThreadPoolExecutor(8) as pool:
            harness.chains(root, url, runs, 5)
            seconds = sorted(took.seconds for took in pool.map(measure, [root] * 8, [BATCH] * 8))
            print(
                f"8 processes of {runs} runs each ended after {seconds[0]:.2f} to {seconds[-1]:.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sizes, history, processes)}
    with harness.instant_model() as address:
        for wanted in sys.argv[1:] or parts:
            parts[wanted](address)
