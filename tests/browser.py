"""A person's way through the web UI, by keyboard. Usage: browser.py URL TOKEN STIPULE"""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

URL, TOKEN, STIPULE = sys.argv[1:]
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


def stipule(arguments, lines=""):
    subprocess.run([STIPULE, *arguments.split()], input=lines, text=True, check=True)


expect.set_options(timeout=20_000)
with sync_playwright() as playwright:
    page = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=QUIET
    ).new_page()
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on(
        "request",
        lambda request: request.url.startswith((URL, "data:")) or faults.append(request.url),
    )

    def press(role, name):
        page.get_by_role(role, name=name).first.press("Enter")

    page.goto(URL)
    page.get_by_label("Token").fill("wrong")
    press("button", "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("does not know that token")
    page.goto(f"{URL}/?token={TOKEN}")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert TOKEN not in page.url

    press("link", "New run")
    page.get_by_role("heading", name="New run").wait_for()
    page.get_by_label("Workflow").select_option("gated")
    expect(page.get_by_role("group", name="Steps")).to_contain_text("approval")
    page.get_by_label("text").fill(MARKUP)
    press("button", "Start run")

    first, gate = page.locator("button.node").nth(0), page.locator("button.node").nth(1)
    expect(first).to_contain_text("running")
    expect(gate).to_contain_text("waiting")
    expect(first).to_contain_text("succeeded")

    press("link", "Inbox")
    page.get_by_role("heading", name="Inbox").wait_for()
    page.get_by_label("Note").fill("Looks right.")
    place = page.get_by_role("region", name="approval: ok").bounding_box()
    press("button", "Approve")
    expect(page.get_by_text("This no longer waits")).to_be_visible()
    assert page.get_by_role("region", name="approval: ok").bounding_box() == place
    expect(page.get_by_text("Nothing waits")).to_be_visible()

    page.go_back()
    expect(gate).to_contain_text("succeeded")
    first.press("Enter")
    decision = page.get_by_role("complementary", name="Decision")
    expect(decision).to_contain_text("echo@1.0.0")
    expect(decision).to_contain_text(MARKUP)
    assert page.locator("img, b").count() == 0
    press("button", "Good")
    expect(decision).to_contain_text("correct = 1")
    page.keyboard.press("Escape")
    expect(first).to_be_focused()

    page.reload()
    for link, words in [
        ("Skills", "unpublished"),
        ("echo", "Echo the text."),
        ("Rollouts", "No rollouts"),
    ]:
        press("link", link)
        expect(page.get_by_role("main")).to_contain_text(words)

    stipule("skills publish echo")
    descriptor = Path("skills/echo/skill.yaml")
    descriptor.write_text(descriptor.read_text().replace("1.0.0", "1.0.1"))
    Path("skills/echo/instructions.md").write_text("Echo it well.")
    stipule("skills publish echo")
    stipule("rollout start echo@1.0.1 --skip-eval")
    stipule("run flow --batch -", '{"text": "hi"}\n' * 4)
    press("link", "echo")
    expect(page.get_by_role("img", name="Failures: stable 0%, candidate 0%")).to_be_visible()
    for order, state in [
        ("Pause", "paused"),
        ("Promote", "promoted"),
        ("Roll back", "rolled back"),
    ]:
        press("button", order)
        page.get_by_role("dialog").get_by_role("button", name=order).press("Enter")
        expect(page.locator(".heading .badge")).to_have_text(state)
    press("link", "echo@1.0.1")
    expect(page.locator("ins")).to_have_text("+ Echo it well.")
    assert faults == []
