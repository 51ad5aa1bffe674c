"""Times `stipule test` on 1,000 cases of a workflow with 10 steps.

Usage: python3 benches/tests.py [PATH_OF_STIPULE]
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import STIPULE, TEXT_SCHEMA, temporary_folder, write_files, write_skill

CASES = 1000
REPEATS = 5
SKILL_STEPS = 6

SETTINGS = {
    "models": {"default": {"provider": "openai", "model": "never-asked"}},
    "capabilities": {
        "mail.send": {
            "risk": "write",
            "input_schema": TEXT_SCHEMA,
            "output_schema": TEXT_SCHEMA,
            "command": ["false"],
        }
    },
    "policy": [{"allow": "mail.send", "when": "args.text | length < 100"}],
}


def make_workflow() -> dict[str, object]:
    """Returns a chain of six skills, an approval, a call, a wait that times out, and a value."""
    steps: dict[str, object] = {}
    text = "${{ input.text }}"
    for number in range(SKILL_STEPS):
        steps[f"s{number}"] = {"skill": "rewrite", "with": {"text": text}}
        text = "${{ steps.s" + str(number) + ".output.text }}"

    steps["review"] = {"approval": f"Send {text}?"}
    steps["send"] = {"call": "mail.send", "needs": ["review"], "with": {"text": text}}
    steps["reply"] = {
        "wait": {"event": "replied", "key": "${{ input.text }}"},
        "needs": ["send"],
        "timeout": "3d",
        "on_error": "continue",
    }
    steps["result"] = {"value": {"sent": text, "reply": "${{ steps.reply.status }}"}}
    return {"input_schema": TEXT_SCHEMA, "steps": steps, "output": "${{ steps.result.output }}"}


def make_case(number: int) -> dict[str, object]:
    """Returns a case that shares no fixture with any other."""
    text = f"answer {number}"
    steps: dict[str, object] = {"review": {"approve": True}, "reply": {"timeout": True}}
    for step in range(SKILL_STEPS):
        steps[f"s{step}"] = {"output": {"text": text}}
    return {
        "input": {"text": f"case {number}"},
        "steps": steps,
        "capabilities": {"mail.send": {"text": "sent"}},
        "expect": {"steps": {"send": "succeeded"}, "output": {"sent": text, "reply": "failed"}},
        "assert": ["calls | length == 1"],
    }


def time_tests(stipule: str, root: Path) -> float:
    """Runs the tests once, checks that all have passed, and returns the seconds that it took."""
    command = [stipule, "-C", str(root), "test", "--json"]
    start = time.perf_counter()
    process = subprocess.run(command, check=True, stdout=subprocess.PIPE)
    seconds = time.perf_counter() - start

    report = json.loads(process.stdout)
    assert report["passed"]
    assert len(report["cases"]) == CASES
    assert report["uncovered"] == []
    return seconds


def main() -> None:
    """Prints the median time."""
    stipule = sys.argv[1] if len(sys.argv) > 1 else STIPULE
    cases = [make_case(number) for number in range(CASES)]
    files: dict[str, object] = {
        "stipule.yaml": SETTINGS,
        "workflows/flow.yaml": make_workflow(),
        "tests/flow.test.yaml": {"workflow": "flow", "cases": cases},
    }

    with temporary_folder() as root:
        write_files(root, files)
        write_skill(root)
        times = [time_tests(stipule, root) for _ in range(REPEATS)]
    print(f"{CASES} cases of 10 steps: {statistics.median(times):.2f} s (median of {REPEATS})")


if __name__ == "__main__":
    main()
