"""The system's Chromium, kept from calling its makers."""

import shutil

import pytest

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


def start_chromium(playwright):
    return playwright.chromium.launch(
        executable_path=shutil.which("chromium") or pytest.skip("chromium is not installed"), args=_QUIET
    )


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Sign in").click()
