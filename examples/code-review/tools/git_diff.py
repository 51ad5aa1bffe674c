"""Prints what a repository's working tree has changed since a commit.

Usage: git_diff.py REPOSITORY, with {"base": COMMIT} on standard input.
"""

import json
import subprocess
import sys


def diff(repository: str, base: str) -> str:
    command = [
        "git",
        "-C",
        repository,
        "diff",
        "--no-color",
        "--no-ext-diff",
        "--end-of-options",
        base,
        "--",
    ]
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


if __name__ == "__main__":
    json.dump({"diff": diff(sys.argv[1], json.load(sys.stdin)["base"])}, sys.stdout)
