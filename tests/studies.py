"""Building and serving a study, for the tests of the browser."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from participant import press

from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.people.reading.collected import read_collected

JSPSYCH = Path(__file__).parent.parent / ".venv" / "js"
DESIGN = """
[task]
deadline = 10
[[conditions]]
name = "cheap"
task = { cost = 0.01 }
[[conditions]]
name = "dear"
task = { cost = 0.04, urgency = 0.0 }
[experiment]
feedback_seconds = 0
"""
ONE_BLOCK = (
    "[experiment]\nblocks = 1\npractice_trials = 0\ncheck_attempts = 0\nfeedback_seconds = 0\n"
)
BOUNDS = {"1 point": 1.35, "4 points": 0.75}


def build(folder, design=DESIGN, participants=4, *flags):
    (folder / "design.toml").write_text(design)
    given = ["--design", str(folder / "design.toml"), "--participants", str(participants)]
    assert main(["experiment", *given, "--out", str(folder / "site"), *flags]) == 0
    return folder / "site"


def offline(folder, design, *flags):
    if not JSPSYCH.is_dir():
        pytest.skip("needs jsPsych in .venv/js, which make test installs with npm")
    return build(folder, design, 4, "--jspsych", str(JSPSYCH), *flags)


@contextmanager
def serving(site, port=0):
    command = [
        "-m",
        "hetevidence_gym.experiments.cli",
        "experiment",
        "serve",
        site,
        "--port",
        str(port),
    ]
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def start_the_first_block(page, address):
    """Of a study with no check. It knows no word of the language."""
    page.goto(address)
    for _ in range(4):  # consent, two pages of instructions, and the block's rules
        button = page.wait_for_selector("#next")
        button.press("Enter")
        button.wait_for_element_state("hidden")
    page.wait_for_selector("#left")


def from_disk(site, link="participant=p&slot=1"):
    return f"{(site / 'index.html').as_uri()}?{link}"


def downloaded(page, site, name="p.jsonl"):
    page.wait_for_selector("#download")
    with page.expect_download() as download:
        press(page, "#download")
    download.value.save_as(site / "data" / name)
    return read_collected(site)


def records_in(site):
    return [
        json.loads(line) for path in site.glob("data/*") for line in path.read_text().splitlines()
    ]
