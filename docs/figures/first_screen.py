"""Writes first_screen.png, the README's picture of the demo's report. It needs Chromium.

Usage: python docs/figures/first_screen.py [results/demo/report.html]
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

WINDOW_SIZE = "1320,690"  # pixels
OUTPUT = Path(__file__).with_suffix(".png")


def capture_page(page: Path, output: Path) -> None:
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser or not page.exists():
        sys.exit(f"{page} not found; run the demo first" if browser else "chromium not found")
    with tempfile.TemporaryDirectory() as directory:
        options = ["--headless", "--disable-gpu", "--hide-scrollbars", "--no-first-run"]
        options += ["--disable-background-networking", "--disable-component-update"]
        options += ["--disable-quic", "--disable-sync", f"--user-data-dir={directory}"]
        options += [f"--window-size={WINDOW_SIZE}", f"--screenshot={output}"]
        if os.geteuid() == 0:  # Chromium does not start as root with its sandbox.
            options.append("--no-sandbox")
        subprocess.run([browser, *options, page.resolve().as_uri()], check=True)


if __name__ == "__main__":
    capture_page(Path(sys.argv[1] if sys.argv[1:] else "results/demo/report.html"), OUTPUT)
