"""Measures the time and memory of a CSV batch that writes CSV, at two sizes ten times apart.

The only argument is the larger number of rows, which is 100,000 by default.
"""

import sys
from pathlib import Path

import harness
from harness import CONCURRENCY, measure, stipule

ORDER_SCHEMA = {
    "type": "object",
    "required": ["text", "total", "due"],
    "properties": {
        "text": {"type": "string"},
        "total": {"type": "number"},
        "due": {"type": "string", "format": "date"},
    },
}


def write_orders(root: Path, model_url: str, rows: int) -> None:
    """Writes a table whose numbers and dates need both passes over it."""
    workflow: dict[str, object] = {
        "input_schema": ORDER_SCHEMA,
        "steps": {"a": {"skill": "rewrite", "with": {"text": "${{ input.text }}"}}},
        "output": "${{ steps.a.output }}",
    }
    harness.write_project(root, model_url, workflow, inputs=[])

    with (root / "orders.csv").open("w") as table:
        table.write("Text;Total;Due\n")
        for number in range(rows):
            table.write(f"order {number};{number},50;{number % 28 + 1}/01/2026\n")


def main() -> None:
    largest = int(sys.argv[1]) if sys.argv[1:] else 100_000
    command = stipule(f"run flow --batch orders.csv --output out.csv --concurrency {CONCURRENCY}")

    peaks = []
    with harness.instant_model() as model_url:
        for rows in (largest // 10, largest):
            with harness.temporary_folder() as root:
                write_orders(root, model_url, rows)
                batch = measure(root, command)
                written = len((root / "out.csv").read_bytes().splitlines()) - 1
                if written != rows:
                    sys.exit(f"{written} of {rows} rows were written")
            print(f"{rows:9,} rows{batch.seconds:8.2f} s{batch.megabytes:7.1f} MB", flush=True)
            peaks.append(batch.megabytes)

    print(f"Ten times the rows took {peaks[1] / peaks[0]:.2f} times the memory.")


if __name__ == "__main__":
    main()
