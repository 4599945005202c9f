"""Rendering of pages in headless Chromium."""

import os
import re
import shutil
from pathlib import Path

from helpers import run_subprocess

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--user-data-dir=profile",
]
if hasattr(os, "geteuid") and os.geteuid() == 0:
    CHROMIUM_FLAGS.append("--no-sandbox")


def dump_dom(page, probe, width):
    """Return the DOM of the HTML `page`, with the script `probe` in place of its content security policy."""
    path = Path("probed.html").absolute()
    path.write_text(re.sub(r"<meta http-equiv[^>]*>", probe, page))
    return run_subprocess(CHROMIUM, *CHROMIUM_FLAGS, f"--window-size={width},900", "--dump-dom", path.as_uri())
