"""Laying work out as a project, and timing a process."""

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
TEXT = {
    "type": "object",
    "properties": {"text": {"type": "string"}},
    "required": ["text"],
    "additionalProperties": False,
}
BATCH = [STIPULE, "run", "flow", "--batch", "inputs.jsonl", "--concurrency", str(CONCURRENCY)]


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    output: str


@contextmanager
def instant_model() -> Iterator[str]:
    command = [sys.executable, str(HERE / "instant_model.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout
        yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"


def calls_served(url: str) -> int:
    return int(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read())


@contextmanager
def folder() -> Iterator[Path]:
    """On a disk, which /tmp may not be."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        yield Path(name)


def write(root: Path, files: dict[str, object]) -> None:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(
            content if isinstance(content, str) else json.dumps(content, indent=1)
        )


def skill(version: str = "1.0.0") -> dict[str, object]:
    descriptor = {"id": "rewrite", "version": version, "input_schema": TEXT, "output_schema": TEXT}
    return {"skills/rewrite/skill.json": descriptor, "skills/rewrite/instructions.md": INSTRUCTIONS}


def project(root: Path, url: str, workflow: dict[str, object], inputs: Iterable[object]) -> None:
    model = {"provider": "openai_compatible", "model": "instant", "base_url": url}
    lines = "".join(json.dumps(line) + "\n" for line in inputs)
    files = {
        "stipule.yaml": {"models": {"default": model}},
        "workflows/flow.yaml": workflow,
        "inputs.jsonl": lines,
    }
    write(root, {**files, **skill()})


def chains(root: Path, url: str, runs: int, depth: int) -> None:
    sources = ["input", *(f"steps.s{number}.output" for number in range(depth - 1))]
    steps = {
        f"s{number}": {"skill": "rewrite", "with": {"text": f"${{{{ {source}.text }}}}"}}
        for number, source in enumerate(sources)
    }
    project(
        root,
        url,
        {"input_schema": TEXT, "steps": steps},
        ({"text": f"run {run}"} for run in range(runs)),
    )


def fan_out(root: Path, url: str, width: int) -> None:
    texts = {"type": "array", "items": {"type": "string"}}
    schema = {"type": "object", "required": ["texts"], "properties": {"texts": texts}}
    loop = {"for_each": "${{ input.texts }}", "concurrency": CONCURRENCY}
    steps = {"each": {"skill": "rewrite", "with": {"text": "${{ item }}"}, **loop}}
    project(
        root,
        url,
        {"input_schema": schema, "steps": steps},
        [{"texts": [f"item {n}" for n in range(width)]}],
    )


def measure(root: Path, command: list[str], status: int = 0) -> Measured:
    """GNU time gives the peak, since a child of this process would inherit ours."""
    with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile("r") as peak:
        timed, start = ["time", "-q", "-f", "%M", "-o", peak.name, *command], time.perf_counter()
        done = subprocess.run(
            timed, cwd=root, stdout=output, stderr=subprocess.PIPE, text=True, check=False
        )
        seconds = time.perf_counter() - start
        if done.returncode != status:
            sys.exit(f"{command} exited {done.returncode}: {done.stderr[-2000:]}")
        output.seek(0)
        return Measured(
            seconds, int(peak.read()) / 1024, output.read(1000).decode(errors="replace")
        )


def stored_bytes(root: Path) -> int:
    return sum(
        file.stat().st_size for file in [*root.glob("state.db*"), *root.glob(".stipule/store.db*")]
    )


def fsync_milliseconds() -> float:
    with folder() as root, (root / "probe").open("wb", buffering=0) as file:
        times = []
        for _ in range(200):
            start = time.perf_counter()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times)
