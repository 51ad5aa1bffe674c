"""Measures what a large file costs when it passes through every step of a run."""

import os
import struct
import sys
import zlib
from pathlib import Path

import harness
from harness import measure, stipule

STEPS = 10
LARGE_BYTES = 20_000_000
WIDTH = 2000
MAX_ADDED_MEGABYTES = 100
FILE_SCHEMA = {
    "type": "object",
    "required": ["scan"],
    "properties": {"scan": {"type": "file", "accept": ["image/*"]}},
}


def png_of_noise(size: int) -> bytes:
    """Returns a valid PNG of about `size` bytes, which cannot be compressed."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        checksum = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)

    height = max(1, size // (3 * WIDTH))
    rows = b"".join(b"\0" + os.urandom(3 * WIDTH) for _ in range(height))
    header = struct.pack(">IIBBBBB", WIDTH, height, 8, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def write_project(root: Path, model_url: str, *, asks_model: bool) -> None:
    """Writes a chain in which each step sends the file to a model, or only passes it on."""
    steps: dict[str, object] = {}
    for number in range(STEPS):
        earlier = [f"s{number - 1}"] if number else []
        if asks_model:
            steps[f"s{number}"] = {"skill": "look", "with": "${{ input }}", "needs": earlier}
        else:
            source = f"steps.{earlier[0]}.output" if earlier else "input"
            steps[f"s{number}"] = {"value": "${{ " + source + " }}"}

    model = {
        "provider": "openai_compatible",
        "model": "instant",
        "base_url": model_url,
        "features": ["vision"],
    }
    skill = {
        "id": "look",
        "version": "1.0.0",
        "input_schema": FILE_SCHEMA,
        "output_schema": harness.TEXT_SCHEMA,
    }
    files: dict[str, object] = {
        "stipule.yaml": {"models": {"default": model}},
        "workflows/flow.yaml": {"input_schema": FILE_SCHEMA, "steps": steps},
        "skills/look/skill.json": skill,
        "skills/look/instructions.md": "Describe the scan.",
    }
    harness.write_files(root, files)


def run_once(model_url: str, size: int, *, asks_model: bool) -> tuple[harness.Measurement, int]:
    """Returns the measurement of one run on a file of `size`, and the size of its store."""
    with harness.temporary_folder() as root:
        write_project(root, model_url, asks_model=asks_model)
        (root / "scan.png").write_bytes(png_of_noise(size))
        run = measure(root, stipule("run flow --set scan=scan.png"))
        return run, harness.stored_bytes(root)


def main() -> None:
    is_within_limits = True
    with harness.instant_model() as model_url:
        for name, asks_model in (("passed on", False), ("sent to a model", True)):
            small, _ = run_once(model_url, 0, asks_model=asks_model)
            large, stored = run_once(model_url, LARGE_BYTES, asks_model=asks_model)
            added = large.megabytes - small.megabytes
            print(
                f"A 20 MB file, {name} in {STEPS} steps: {large.seconds:.2f} s, "
                f"{added:.0f} MB more memory, {stored / 1e6:.1f} MB stored",
                flush=True,
            )
            if added >= MAX_ADDED_MEGABYTES or stored >= 2 * LARGE_BYTES:
                is_within_limits = False

    if not is_within_limits:
        sys.exit(f"The file must be stored once, and add less than {MAX_ADDED_MEGABYTES} MB.")


if __name__ == "__main__":
    main()
