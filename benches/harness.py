"""What the benchmarks share: writing a workload as a project, and timing a process."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
STIPULE = str(HERE.parent / "target/release/stipule")
CONCURRENCY = 64
INSTRUCTIONS = "Rewrite the text so that it is clear and short. " * 40
TEXT_SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}},
    "required": ["text"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Measurement:
    """The wall time and the peak memory of a process, with the start of its output."""

    seconds: float
    megabytes: float
    output: str


@contextmanager
def instant_model() -> Iterator[str]:
    """Runs a model that answers at once, and yields its base URL."""
    command = [sys.executable, str(HERE / "instant_model.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout
        port = int(server.stdout.readline())
        yield f"http://127.0.0.1:{port}/v1"


def calls_served(model_url: str) -> int:
    """Returns how many calls the instant model has answered so far."""
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return int(without_proxy.open(model_url).read())


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yields a temporary folder that is on a disk, which /tmp may not be."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        yield Path(name)


def write_files(root: Path, files: dict[str, object]) -> None:
    """Writes each string as it is, and any other content as JSON."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        path.write_text(text)


def write_skill(root: Path, version: str = "1.0.0") -> None:
    """Writes the skill `rewrite`, which every step uses."""
    descriptor = {
        "id": "rewrite",
        "version": version,
        "input_schema": TEXT_SCHEMA,
        "output_schema": TEXT_SCHEMA,
    }
    files: dict[str, object] = {
        "skills/rewrite/skill.json": descriptor,
        "skills/rewrite/instructions.md": INSTRUCTIONS,
    }
    write_files(root, files)


def write_project(
    root: Path, model_url: str, workflow: dict[str, object], inputs: Iterable[object]
) -> None:
    """Writes a project with the workflow `flow`, and the inputs of a batch."""
    model = {"provider": "openai_compatible", "model": "instant", "base_url": model_url}
    files: dict[str, object] = {
        "stipule.yaml": {"models": {"default": model}},
        "workflows/flow.yaml": workflow,
        "inputs.jsonl": "".join(json.dumps(line) + "\n" for line in inputs),
    }
    write_files(root, files)
    write_skill(root)


def write_chain(root: Path, model_url: str, *, runs: int, depth: int) -> None:
    """Writes a batch of runs in which each of `depth` steps reads the step before it."""
    steps = {}
    source = "input"
    for number in range(depth):
        steps[f"s{number}"] = {"skill": "rewrite", "with": {"text": "${{ " + source + ".text }}"}}
        source = f"steps.s{number}.output"

    inputs = ({"text": f"run {number}"} for number in range(runs))
    write_project(root, model_url, {"input_schema": TEXT_SCHEMA, "steps": steps}, inputs)


def write_fan_out(root: Path, model_url: str, *, width: int) -> None:
    """Writes one run whose only step is a `for_each` over `width` items."""
    input_schema = {
        "type": "object",
        "required": ["texts"],
        "properties": {"texts": {"type": "array", "items": {"type": "string"}}},
    }
    step = {
        "skill": "rewrite",
        "with": {"text": "${{ item }}"},
        "for_each": "${{ input.texts }}",
        "concurrency": CONCURRENCY,
    }
    workflow: dict[str, object] = {"input_schema": input_schema, "steps": {"each": step}}

    texts = [f"item {number}" for number in range(width)]
    write_project(root, model_url, workflow, [{"texts": texts}])


def stipule(arguments: str) -> list[str]:
    """Returns the command that runs stipule with `arguments`, which are split at spaces."""
    return [STIPULE, *arguments.split()]


def batch_command(concurrency: int = CONCURRENCY) -> list[str]:
    """Returns the command that runs a project's whole batch."""
    return stipule(f"run flow --batch inputs.jsonl --concurrency {concurrency}")


def measure(root: Path, command: list[str], expected_status: int = 0) -> Measurement:
    """Runs a command in `root`, and ends the benchmark if it exits with another status."""
    with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile("r") as peak_file:
        # GNU time reports the peak memory, because a direct child would inherit this process's.
        timed_command = ["time", "-q", "-f", "%M", "-o", peak_file.name, *command]

        start = time.perf_counter()
        process = subprocess.run(
            timed_command, cwd=root, stdout=output, stderr=subprocess.PIPE, text=True, check=False
        )
        seconds = time.perf_counter() - start

        if process.returncode != expected_status:
            sys.exit(f"{command} exited {process.returncode}: {process.stderr[-2000:]}")

        output.seek(0)
        return Measurement(
            seconds=seconds,
            megabytes=int(peak_file.read()) / 1024,
            output=output.read(1000).decode(errors="replace"),
        )


def stored_bytes(root: Path) -> int:
    """Returns the size of a peer's database or of stipule's store, with its journal."""
    files = [*root.glob("state.db*"), *root.glob(".stipule/store.db*")]
    return sum(file.stat().st_size for file in files)


def fsync_milliseconds() -> float:
    """Returns the median time to write one page and sync it to the disk."""
    times = []
    with temporary_folder() as root, (root / "probe").open("wb", buffering=0) as file:
        for _ in range(200):
            start = time.perf_counter()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
