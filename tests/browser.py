"""Walks through the web UI by keyboard, as a user would. Usage: browser.py URL TOKEN STIPULE"""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

URL, TOKEN, STIPULE = sys.argv[1:]
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


def stipule(arguments, stdin=""):
    subprocess.run([STIPULE, *arguments.split()], input=stdin, text=True, check=True)


def press(scope, role, name):
    scope.get_by_role(role, name=name).first.press("Enter")


def graph_node(page, index):
    return page.locator("button.node").nth(index)


def watch_for_faults(page):
    """Returns a list that collects script errors, alerts and requests to other servers."""
    faults = []

    def check_request(request):
        if not request.url.startswith((URL, "data:")):
            faults.append(request.url)

    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("request", check_request)
    return faults


def sign_in(page):
    page.goto(URL)
    page.get_by_label("Token").fill("wrong")
    press(page, "button", "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("does not accept that token")

    page.goto(f"{URL}/?token={TOKEN}")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert TOKEN not in page.url


def start_a_run(page):
    press(page, "link", "New run")
    page.get_by_role("heading", name="New run").wait_for()
    page.get_by_label("Workflow").select_option("gated")
    expect(page.get_by_role("group", name="Steps")).to_contain_text("approval")

    page.get_by_label("text").fill(MARKUP)
    press(page, "button", "Start run")
    expect(graph_node(page, 0)).to_contain_text("running")
    expect(graph_node(page, 1)).to_contain_text("waiting")
    expect(graph_node(page, 0)).to_contain_text("succeeded")


def approve_in_the_inbox(page):
    press(page, "link", "Inbox")
    page.get_by_role("heading", name="Inbox").wait_for()
    page.get_by_label("Note").fill("Looks right.")
    card = page.get_by_role("region", name="approval: ok")
    box_before = card.bounding_box()

    press(page, "button", "Approve")
    expect(page.get_by_text("This step is no longer waiting")).to_be_visible()
    assert card.bounding_box() == box_before
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()

    page.go_back()
    expect(graph_node(page, 1)).to_contain_text("succeeded")


def score_a_decision(page):
    graph_node(page, 0).press("Enter")
    decision = page.get_by_role("complementary", name="Decision")
    expect(decision).to_contain_text("echo@1.0.0")
    expect(decision).to_contain_text(MARKUP)
    assert page.locator("img, b").count() == 0

    press(page, "button", "Good")
    expect(decision).to_contain_text("correct = 1")

    press(page, "button", "Bad")
    expect(decision.locator("p", has_text="correct = 1")).to_contain_text("(replaced)")
    expect(decision.locator("p", has_text="correct = 0")).not_to_contain_text("(replaced)")

    page.keyboard.press("Escape")
    expect(graph_node(page, 0)).to_be_focused()


def browse_after_a_reload(page):
    page.reload()
    content = page.get_by_role("main")

    press(page, "link", "Skills")
    expect(content).to_contain_text("unpublished")

    press(page, "link", "echo")
    expect(content).to_contain_text("Echo the text.")

    press(page, "link", "Rollouts")
    expect(content).to_contain_text("No rollouts")


def start_a_rollout_from_the_command_line():
    stipule("skills publish echo")

    descriptor = Path("skills/echo/skill.yaml")
    descriptor.write_text(descriptor.read_text().replace("1.0.0", "1.0.1"))
    Path("skills/echo/instructions.md").write_text("Echo it well.")
    stipule("skills publish echo")

    stipule("rollout start echo@1.0.1 --skip-eval")
    stipule("run flow --batch -", stdin='{"text": "hi"}\n' * 4)


def press_and_confirm(page, name):
    press(page, "button", name)
    page.get_by_role("dialog").get_by_role("button", name=name).press("Enter")


def steer_the_rollout(page):
    press(page, "link", "echo")
    expect(page.get_by_role("img", name="Failures: stable 0%, candidate 0%")).to_be_visible()
    state = page.locator(".heading .badge")

    press_and_confirm(page, "Pause")
    expect(state).to_have_text("paused")

    press_and_confirm(page, "Promote")
    expect(state).to_have_text("promoted")

    press_and_confirm(page, "Roll back")
    expect(state).to_have_text("rolled back")


def read_the_diff(page):
    press(page, "link", "echo@1.0.1")
    expect(page.locator("ins")).to_have_text("+ Echo it well.")


def steer_a_rollout_of_a_model(page):
    config = Path("stipule.yaml")
    lines = config.read_text().splitlines()
    cheap = lines[1].replace("default:", "cheap:").replace("model: stub", "model: small")
    config.write_text("\n".join([*lines[:2], cheap, *lines[2:]]))
    stipule("rollout start echo --model cheap --skip-eval")

    press(page, "link", "Rollouts")
    expect(page.get_by_role("main")).to_contain_text("default → cheap")

    press(page, "link", "echo")
    expect(page.locator(".heading")).to_contain_text("on cheap")
    press_and_confirm(page, "Roll back")
    expect(page.locator(".heading .badge")).to_have_text("rolled back")


def main():
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)
        page = browser.new_page()
        faults = watch_for_faults(page)

        sign_in(page)
        start_a_run(page)
        approve_in_the_inbox(page)
        score_a_decision(page)
        browse_after_a_reload(page)
        start_a_rollout_from_the_command_line()
        steer_the_rollout(page)
        read_the_diff(page)
        steer_a_rollout_of_a_model(page)

        assert faults == []


main()
