"""Boxes and cards in real Chromium, on a phone and by the keyboard."""

import json
import re

import pytest
from active_tasks import board
from participant import click, press
from studies import ONE_BLOCK, build, downloaded, from_disk, offline, serving

from hetevidence_gym.experiments import describe, fit
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.people.reading.collected import read_collected

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
CARDS = """
[task]
payoffs = [[1, 0, 0.7], [0, 1, 0.7]]
choices = ["rain", "sun", "sure"]
deadline = 4
given = 1
sources = [
    { name = "window", p = [[0.6, 0.4], [0.4, 0.6]], cost = [0, 0.01, 0.03] },
    { name = "forecast", p = [[0.85, 0.15], [0.15, 0.85]], cost = 0.04, uses = 1 },
]
"""
TOKENS = "[task]\nevidence = { kind = 'tokens', count = 25 }\ncost = 0.01\n"


def design_of(task):
    sources = ", ".join(
        "{" + ", ".join(f"{key} = {json.dumps(each)}" for key, each in source.items()) + "}"
        for source in task.sources
    )
    return f"[task]\npayoffs = {json.dumps(task.payoffs)}\nsources = [{sources}]\n"


def go_on_until(page, selector):
    while not page.wait_for_selector(f"#next, {selector}").evaluate(
        f"e => e.matches('{selector}')"
    ):
        (button := page.query_selector("#next")).press("Enter")
        button.wait_for_element_state("hidden")


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_a_box_task_from_its_design_through_a_phone_to_describe_and_fit(
    browser, tmp_path, brief_fits
):
    own = 'block_trials = 12\nlabels = ["red", "blue"]\ninstructions = "Which is in more boxes?"'
    site, opened = offline(tmp_path, design_of(board(5)) + ONE_BLOCK + own), []
    with serving(site) as address, browser.new_context(**PHONE) as phone:
        (page := phone.new_page()).goto(f"{address}?participant=p")
        for trial in range(12):
            go_on_until(page, ".board")
            page.wait_for_selector(f"text=Round {trial + 1} of")
            boxes, seen = [(trial + n) % 5 + 1 for n in range(5)], []
            while abs(seen.count("red") - seen.count("blue")) < 2 and len(seen) < 5:
                click(page, box := f"#source-{boxes[len(seen)]}", pause=0 if seen else 420)
                seen.append(page.inner_text(f"{box} .face"))
            click(page, box, pause=0)  # it is open already
            assert fits_the_screen(page)
            opened.append((boxes[: len(seen)], seen))
            click(page, f"#choice-{1 + (seen.count('blue') > seen.count('red'))}", pause=0)
        page.wait_for_selector("text=Your answers are saved")

    collected = read_collected(site)
    assert collected.notes == []  # so the page's points are the task's
    for trial, (boxes, seen) in zip(collected.trials.itertuples(), opened, strict=True):
        assert trial.sources.split() == [f"box{each}" for each in boxes]
        assert [("red", "blue")[int(each)] for each in trial.stimuli.split()] == seen
        assert [f"{int(trial.target):05b}"[each - 1] for each in boxes] == trial.stimuli.split()
    mean = sum(len(seen) for _, seen in opened) / 12
    assert describe(site)["mean_samples"].tolist() == [pytest.approx(mean)]
    assert fit(site).mean_samples == pytest.approx(mean)


def test_cards_by_the_keyboard_with_a_check_a_given_sample_and_a_reload(page, tmp_path):
    own = ONE_BLOCK.replace("check_attempts = 0", "block_trials = 2\nconfidence = true")
    page.goto(from_disk(site := offline(tmp_path, CARDS + own), "participant=p&slot=2"))
    go_on_until(page, "form")
    for index, answer in enumerate(("1 point", "4")):
        page.check(f'input[name="q{index}"][value="{answer}"]')
    go_on_until(page, ".board")
    assert page.locator(".face svg").count() == 1
    for key in "221":  # the forecast can be asked only once
        page.keyboard.press(key)
    before = page.inner_text(".status")
    page.reload()
    go_on_until(page, ".board")
    assert page.inner_text(".status") == before
    for number, key in enumerate("eq", 1):  # in this slot the choices are reversed
        page.wait_for_selector(f"text=Round {number} of")
        page.keyboard.press(key)
        page.wait_for_selector("#sure-1")
        page.keyboard.press("2")
    collected = downloaded(page, site)
    trials = collected.trials
    assert (trials["choice"].tolist(), trials["samples"][1]) == (["rain", "sure"], 1)
    assert trials["sources"][0].count("forecast") == 1
    assert trials["confidence"].tolist() == [2, 2]
    assert not [note for note in collected.notes if "differ" in note or "damaged" in note]


def test_tokens_as_a_grid_of_boxes_in_full_screen(page, tmp_path):
    own = "block_trials = 1\nboxes = true\nfull_screen = true"
    page.goto(from_disk(site := offline(tmp_path, TOKENS + ONE_BLOCK + own)))
    go_on_until(page, ".board")
    assert page.evaluate("Boolean(document.fullscreenElement)")
    for box in (13, 13, 7):
        click(page, f"#source-{box}", pause=0)
    page.keyboard.press("Space")
    press(page, "#source-25")
    sides = [page.get_attribute(f"#source-{n} svg", "aria-label") for n in (13, 7, 1, 25)]
    page.keyboard.press("f")
    trial = downloaded(page, site).trials.iloc[0]
    assert (trial["boxes"], trial["samples"], trial["choice"]) == ("13 7 1 25", 4, "A")
    assert [("left", "right")[int(each)] for each in trial["stimuli"].split()[:4]] == sides


def test_a_phone_is_turned_away_before_consent_and_a_computer_is_not(browser, page, tmp_path):
    address = from_disk(offline(tmp_path, ONE_BLOCK + "phones = false"))
    with browser.new_context(**PHONE) as phone:
        (small := phone.new_page()).goto(address)
        assert "needs a larger screen" in small.inner_text(".warning")
    page.goto(address)
    assert page.inner_text("#next") == "I agree to take part"


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (design_of(board(5)) + ONE_BLOCK, "Give instructions that explain the task"),
        (CARDS + ONE_BLOCK + "sample_seconds = 1", "sample_seconds is not for an active task"),
        (CARDS + ONE_BLOCK + "labels = ['a']", "labels must name the 2 stimuli"),
        (ONE_BLOCK + "boxes = true", "boxes need tokens"),
    ],
    ids=range(4),
)
def test_what_the_page_cannot_show_is_refused(design, message, tmp_path, capsys):
    (tmp_path / "d.toml").write_text(design)
    assert main(
        f"experiment --design {tmp_path}/d.toml --participants 2 --out {tmp_path}/s".split()
    )
    assert message in capsys.readouterr().err


def test_a_translation_needs_only_the_phrases_that_the_study_uses(tmp_path, capsys):
    assert main(["experiment", "phrases", str(tmp_path / "all.toml")]) == 0
    text = (tmp_path / "all.toml").read_text()
    (tmp_path / "own.toml").write_text(re.sub(r"(?s)# Only for.*# For screen readers", "", text))
    build(tmp_path, ONE_BLOCK + "phrases = 'own.toml'")
    (tmp_path / "d.toml").write_text(CARDS + ONE_BLOCK + "phrases = 'own.toml'")
    assert main(
        f"experiment --design {tmp_path}/d.toml --participants 2 --out {tmp_path}/s".split()
    )
    assert "phrases are missing: board_" in capsys.readouterr().err
