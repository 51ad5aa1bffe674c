"""Compares stipule with its peers on the same work. It exits with 1 if a target is missed.

A step is one model call whose input and output are validated, and which is durable before the
next step starts. stipule is timed as a whole process. The peers are timed without their start-up,
except in `cold`.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import harness


@dataclass(frozen=True)
class Workload:
    """Some runs, each with `depth` steps in sequence and `width` items side by side."""

    name: str
    runs: int
    depth: int
    width: int
    # How many times faster than the fastest durable peer stipule must be.
    target: int

    @property
    def steps(self) -> int:
        return self.runs * self.depth * self.width


@dataclass(frozen=True)
class Sample:
    """What one system took for one workload."""

    seconds: float
    megabytes: float
    bytes_per_step: float


WORKLOADS = [
    Workload("cold", runs=1, depth=1, width=1, target=50),
    Workload("chain", runs=1, depth=200, width=1, target=5),
    Workload("fan-out", runs=1, depth=1, width=1000, target=10),
    Workload("batch", runs=400, depth=5, width=1, target=25),
]
DURABLE_PEERS = ["langgraph", "dbos"]
ALL_PEERS = [*DURABLE_PEERS, "asyncio"]


def prepare(system: str, workload: Workload, root: Path, model_url: str) -> list[str]:
    """Writes the files that a system needs, and returns the command that runs the workload."""
    if system != "stipule":
        python = ["env", f"PYTHONPATH={harness.HERE}", sys.executable]
        sizes = [str(workload.runs), str(workload.depth), str(workload.width)]
        return [*python, "-m", f"peers.on_{system}", model_url, *sizes]

    if workload.width > 1:
        harness.write_fan_out(root, model_url, width=workload.width)
    else:
        harness.write_chain(root, model_url, runs=workload.runs, depth=workload.depth)
    return harness.batch_command()


def take_sample(system: str, workload: Workload, model_url: str) -> Sample:
    """Runs a workload once, and checks that the system made exactly one call for each step."""
    with harness.temporary_folder() as root:
        command = prepare(system, workload, root, model_url)

        calls_before = harness.calls_served(model_url)
        measurement = harness.measure(root, command)
        calls = harness.calls_served(model_url) - calls_before
        if calls != workload.steps:
            sys.exit(f"{system} made {calls} calls for {workload.steps} steps")

        # A peer prints how long it took without its start-up.
        includes_startup = system == "stipule" or workload.steps == 1
        return Sample(
            seconds=measurement.seconds if includes_startup else float(measurement.output),
            megabytes=measurement.megabytes,
            bytes_per_step=harness.stored_bytes(root) / workload.steps,
        )


def median_sample(samples: list[Sample]) -> Sample:
    return Sample(
        seconds=statistics.median(sample.seconds for sample in samples),
        megabytes=statistics.median(sample.megabytes for sample in samples),
        bytes_per_step=statistics.median(sample.bytes_per_step for sample in samples),
    )


def compare(workload: Workload, systems: list[str], rounds: int, model_url: str) -> bool:
    """Prints the medians of each system, and returns whether stipule has met its target."""
    samples: dict[str, list[Sample]] = {system: [] for system in systems}
    for _ in range(rounds):
        for system in systems:
            samples[system].append(take_sample(system, workload, model_url))

    medians = {system: median_sample(samples[system]) for system in systems}
    for system, median in medians.items():
        figures = f"{median.seconds:9.3f}{median.megabytes:9.0f}{median.bytes_per_step:9.0f}"
        print(f"{workload.name:8}{system:10}{figures}")

    durable_times = [medians[peer].seconds for peer in DURABLE_PEERS if peer in medians]
    if not durable_times:
        return True

    speedup = min(durable_times) / medians["stipule"].seconds
    print(
        f"{workload.name}: {speedup:.1f} times the fastest durable peer, "
        f"for a target of {workload.target}\n",
        flush=True,
    )
    return speedup >= workload.target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", default=ALL_PEERS, choices=ALL_PEERS)
    args = parser.parse_args()
    systems = [*args.peers, "stipule"]

    print(f"An fsync takes {harness.fsync_milliseconds():.2f} ms.")
    print(f"{'':18}{'seconds':>9}{'peak MB':>9}{'B/step':>9}")
    with harness.instant_model() as model_url:
        targets_met = [compare(workload, systems, args.rounds, model_url) for workload in WORKLOADS]

    if not all(targets_met):
        sys.exit(1)


if __name__ == "__main__":
    main()
