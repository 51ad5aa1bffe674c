"""stipule beside its peers, on the same work. It exits 1 if a target is missed.

A step is one model call, validated both ways, and durable before the next starts. stipule is timed as a whole process.
The peers are timed without their start-up, except in `cold`.
"""

import argparse
import statistics
import sys

import harness

# Runs, steps in sequence, items side by side, and how many times faster than the fastest durable
# peer it must be.
WORKLOADS = {
    "cold": (1, 1, 1, 50),
    "chain": (1, 200, 1, 5),
    "fan-out": (1, 1, 1000, 10),
    "batch": (400, 5, 1, 25),
}
DURABLE = ["langgraph", "dbos"]


def sample(system: str, url: str, runs: int, depth: int, width: int) -> tuple[float, float, float]:
    """Gives seconds, peak megabytes, and stored bytes for a step."""
    steps = runs * depth * width
    with harness.folder() as root:
        command = [
            sys.executable,
            "-m",
            f"peers.on_{system}",
            url,
            str(runs),
            str(depth),
            str(width),
        ]
        command = ["env", f"PYTHONPATH={harness.HERE}", *command]
        if system == "stipule":
            harness.fan_out(root, url, width) if width > 1 else harness.chains(
                root, url, runs, depth
            )
            command = harness.BATCH
        before = harness.calls_served(url)
        measured = harness.measure(root, command)
        if (calls := harness.calls_served(url) - before) != steps:
            sys.exit(f"{system} made {calls} calls for {steps} steps")
        seconds = measured.seconds if system == "stipule" or steps == 1 else float(measured.output)
        return seconds, measured.megabytes, harness.stored_bytes(root) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--peers", nargs="+", default=[*DURABLE, "asyncio"], choices=[*DURABLE, "asyncio"]
    )
    args = parser.parse_args()
    systems, missed = [*args.peers, "stipule"], False
    print(f"An fsync takes {harness.fsync_milliseconds():.2f} ms.")
    print(f"{'':18}{'seconds':>9}{'peak MB':>9}{'B/step':>9}")
    with harness.instant_model() as url:
        for name, (runs, depth, width, target) in WORKLOADS.items():
            rounds = [
                [sample(system, url, runs, depth, width) for system in systems]
                for _ in range(args.rounds)
            ]
            times = {}
            for system, samples in zip(systems, zip(*rounds, strict=True), strict=True):
                times[system], peak, stored = map(statistics.median, zip(*samples, strict=True))
                print(f"{name:8}{system:10}{times[system]:9.3f}{peak:9.0f}{stored:9.0f}")
            if durable := [times[peer] for peer in DURABLE if peer in times]:
                ratio = min(durable) / times["stipule"]
                missed |= ratio < target
                print(
                    f"{name}: {ratio:.1f} times the fastest durable peer, for a target of {target}\n",
                    flush=True,
                )
    sys.exit(missed)


if __name__ == "__main__":
    main()
