"""A person's way through the web UI, by keyboard. Usage: browser.py URL TOKEN"""

import shutil
import sys

from playwright.sync_api import expect, sync_playwright

URL, TOKEN = sys.argv[1:3]
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=20_000)
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("request", lambda request: request.url.startswith((URL, "data:")) or faults.append(request.url))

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
    for link, words in [("Skills", "unpublished"), ("echo", "Echo the text."), ("Rollouts", "No rollouts")]:
        press("link", link)
        expect(page.get_by_role("main")).to_contain_text(words)
    assert faults == []
