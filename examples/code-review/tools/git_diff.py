"""Prints what a repository's working tree has changed since a commit.

Usage: git_diff.py REPOSITORY, with {"base": COMMIT} on standard input.
"""

import json
import subprocess
import sys


def diff(repository: str, base: str) -> str:
    """Returns the diff, or exits with git's message if git fails."""
    # After `--end-of-options`, git cannot mistake `base` for an option.
    options = ["--no-color", "--no-ext-diff", "--end-of-options"]
    git = subprocess.run(
        ["git", "-C", repository, "diff", *options, base, "--"],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if git.returncode != 0:
        sys.exit(git.stderr)
    return git.stdout


def main() -> None:
    repository = sys.argv[1]
    args = json.load(sys.stdin)
    json.dump({"diff": diff(repository, args["base"])}, sys.stdout)


if __name__ == "__main__":
    main()
