"""Corrects a value in the web UI, and looks at runs that wait for other things than people.

Usage: browser_reviews.py URL TOKEN REVIEW_RUN WAITING_RUN QUEUED_RUN
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

URL, TOKEN, REVIEW_RUN, WAITING_RUN, QUEUED_RUN = sys.argv[1:6]
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


def correct_the_total(page: Page) -> None:
    """Follows the link of a notice, as someone who may only approve."""
    page.goto(f"{URL}/#/runs/{REVIEW_RUN}")
    page.get_by_label("Token").fill("alice")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_text("From the post")).to_be_visible()

    with page.expect_download() as download:
        page.get_by_role("button", name="Download invoice.txt").click()
    assert Path(download.value.path()).read_text() == "total 12"

    total = page.get_by_label("total")
    approve = page.get_by_role("button", name="Approve")
    expect(total).to_have_value("21")
    total.fill("-1")
    approve.click()
    expect(page.locator(".toast.failed")).to_contain_text("/total")

    total.fill("12")
    approve.click()
    expect(page.get_by_text("Approved with your correction.")).to_be_visible()


def read_the_runs(page: Page) -> None:
    """Opens each run as the operator."""
    page.goto(f"{URL}/?token={TOKEN}#/runs/{REVIEW_RUN}?step=review")
    expect(page.get_by_role("heading", name="Proposed", exact=True)).to_be_visible()
    expect(page.get_by_text("alice: corrected")).to_be_visible()

    page.goto(f"{URL}/#/runs/{WAITING_RUN}")
    expect(page.get_by_text("reply waits for the event replied with the key T-1")).to_be_visible()
    expect(page.get_by_text("pause sleeps until")).to_be_visible()
    expect(page.get_by_text("waiting for an event")).to_be_visible()
    expect(page.locator(".question")).to_have_count(0)

    page.goto(f"{URL}/#/runs/{QUEUED_RUN}")
    expect(page.get_by_role("heading", name="Queued")).to_be_visible()
    page.get_by_role("button", name="Cancel run").click()
    page.get_by_role("button", name="Cancel the run").click()
    expect(page.locator(".badge.cancelled")).to_be_visible()


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS
    )
    errors: list[Exception] = []
    for visit in (correct_the_total, read_the_runs):
        tab = browser.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        visit(tab)
    assert not errors, errors
