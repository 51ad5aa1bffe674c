"""Gives a run a file in the web UI, and saves it again. Usage: browser_files.py URL TOKEN"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

URL, TOKEN = sys.argv[1:3]
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS
    )
    page = browser.new_page()
    page.goto(f"{URL}/?token={TOKEN}")
    page.goto(f"{URL}/#/new/flow")

    page.get_by_label("document").set_input_files("note.txt")
    expect(page.locator("input[type=file]:valid")).to_have_count(1)
    page.get_by_role("button", name="Start run").click()

    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "note.txt"
    assert Path(download.value.path()).read_text() == "total 41"
