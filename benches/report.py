"""Measures a week's `stipule report` over a million decisions, of which a fifth have scores.

One real run makes the store. The other decisions are written straight into its index, which is all
that a report reads. With `--postgres`, `DATABASE_URL` must name an empty database that this may
fill, and `psql` must be on the PATH.
"""

import argparse
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import harness
from harness import measure, stipule

SKILLS = 10
MODELS = ("default", "cheap")
# The decisions end a few minutes short of a week ago, so that a report finds them all.
SPAN_MILLIS = (7 * 24 * 60 - 30) * 60 * 1000
ROUNDS = 5


def series_statement() -> str:
    """Returns the SQL that stores a series for each skill and model, numbered from 0."""
    values: list[str] = []
    for skill in range(SKILLS):
        for model in MODELS:
            labels = {
                "workflow": "flow",
                "skill": f"skill{skill}",
                "version": "1.0.0",
                "model": {"name": model, "provider": "openai", "requested": model},
                "arm": "stable",
            }
            values.append(f"({len(values)}, '{json.dumps(labels)}')")
    return f"INSERT INTO decision_series (id, labels) VALUES {', '.join(values)};"


def decisions_statement(count: int) -> str:
    """Returns the SQL that stores decisions evenly over a week, five for each run.

    Of the decisions, 2% fail and 20% have a score. That score drops on the last day.
    """
    start = int(time.time() * 1000) - SPAN_MILLIS
    return f"""
        WITH RECURSIVE numbers (n) AS (
            SELECT CAST(0 AS bigint) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count}
        )
        INSERT INTO decisions (at, run, position, series, kind, millis, cost_usd, scores, step)
        SELECT
            {start} + n * {SPAN_MILLIS} / {count},
            'bench' || (100000000000000 + n / 5),
            n % 5,
            n % {SKILLS * len(MODELS)},
            CASE WHEN n % 53 = 0 THEN 2 ELSE 1 END,
            200 + n * 7919 % 3001,
            0.0001 * (1 + n % 17),
            CASE
                WHEN n % 101 >= 20 THEN NULL
                WHEN n * n % 99991 % 100 < CASE WHEN n * 7 > {count} * 6 THEN 25 ELSE 5 END
                    THEN '{{"scores":{{"correct":0.0}}}}'
                ELSE '{{"scores":{{"correct":1.0}}}}'
            END,
            's' || (n % 5)
        FROM numbers;
    """


def fill_index(root: Path, count: int, *, use_postgres: bool) -> None:
    """Replaces the store's decisions with `count` made-up ones."""
    script = "DELETE FROM decisions;" + series_statement() + decisions_statement(count)
    if use_postgres:
        script = f"SET search_path = stipule; {script} ANALYZE decisions;"
        command = ["psql", "--quiet", "--command", script, os.environ["DATABASE_URL"]]
        subprocess.run(command, check=True)
    else:
        with closing(sqlite3.connect(root / ".stipule/store.db")) as database:
            database.executescript(script)


def check_report(root: Path, count: int) -> None:
    """Ends the benchmark unless a report has every decision."""
    printed = subprocess.run(stipule("report --json"), cwd=root, capture_output=True, check=True)
    reported = sum(row["decisions"] for row in json.loads(printed.stdout))
    if reported != count:
        sys.exit(f"the report has {reported} of {count} decisions")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("decisions", type=int, nargs="?", default=1_000_000)
    parser.add_argument("--postgres", action="store_true")
    arguments = parser.parse_args()

    with harness.instant_model() as model_url, harness.temporary_folder() as root:
        harness.write_chain(root, model_url, runs=1, depth=1)
        if arguments.postgres:
            settings = json.loads((root / "stipule.yaml").read_text())
            settings["store"] = {"postgres": {"url_env": "DATABASE_URL"}}
            harness.write_files(root, {"stipule.yaml": settings})
        measure(root, harness.batch_command())

        fill_index(root, arguments.decisions, use_postgres=arguments.postgres)
        check_report(root, arguments.decisions)

        print(f"{arguments.decisions:,} decisions, median of {ROUNDS}:")
        for options in ("", "--by skill,version,model,workflow,day --json", "--since 1d"):
            rounds = [measure(root, stipule(f"report {options}")) for _ in range(ROUNDS)]
            seconds = statistics.median(each.seconds for each in rounds)
            megabytes = max(each.megabytes for each in rounds)
            print(f"  report {options:46}{seconds:6.2f} s{megabytes:7.1f} MB", flush=True)


if __name__ == "__main__":
    main()
