"""Slips of real participants: a choice in a blink, a late reload, a typo, a small screen."""

import itertools
import json

import numpy as np
import pytest
from participant import Participant, click, press, type_code
from studies import (
    BOUNDS,
    DESIGN,
    ONE_BLOCK,
    build,
    downloaded,
    from_disk,
    offline,
    records_in,
    serving,
    start_the_first_block,
)

from hetevidence_gym.experiments.people.reading.collected import read_collected
from hetevidence_gym.experiments.people.reading.records import Experiment
from hetevidence_gym.experiments.studies.browser.protocol import ENGLISH

LINKS = 'completion_url = "https://example.org/done"\nreturn_url = "https://example.org/return"\n'
# Watches the screen frame by frame, and chooses in a frame in which the picture is blinked out.
CHOOSE_IN_A_BLINK = """(after) => new Promise((resolve) => {
  const seen = new Set();
  const look = () => {
    const picture = document.querySelector('.stage > svg');
    const isVisible = picture && getComputedStyle(picture).opacity > 0;
    if (isVisible && picture.getAttribute('aria-label') !== 'nothing') seen.add(picture);
    if (!picture || isVisible || seen.size < after) return requestAnimationFrame(look);
    document.dispatchEvent(new KeyboardEvent('keydown', {key: 'f'}));
    resolve(seen.size);
  };
  look();
})"""


@pytest.mark.slow
def test_a_paced_sample_counts_from_its_onset(page, tmp_path):
    site = offline(tmp_path, ONE_BLOCK + "block_trials = 3\nsample_seconds = 0.4")
    start_the_first_block(page, from_disk(site))
    seen = [page.evaluate(CHOOSE_IN_A_BLINK, after) for after in (1, 2, 3)]
    collected = downloaded(page, site)
    assert collected.trials["samples"].tolist() == seen
    assert [each["cost"] for each in records_in(site) if "cost" in each] == pytest.approx(seen)
    assert not [note for note in collected.notes if "appeared" in note]


def test_stored_samples_that_never_appeared_are_taken_back(tmp_path):
    site = build(tmp_path, ONE_BLOCK + "block_trials = 3\nsample_seconds = 0.4", 1)
    study, lines = Experiment.open(site), []
    cases = [(0.9, [0.47, 0.87]), (0.84, [0.47, 0.87]), (0.81, [0.47])]
    for (_, trial), plan, (rt, onsets) in zip(
        study.planned().index, study.planned().itertuples(), cases, strict=True
    ):
        response = "left" if study.record["slots"][0]["left"] == plan.target else "right"
        played = {"trial": trial, "samples": 2, "rt": rt, "onsets": onsets, "response": response}
        played |= {"shown": [float(each) for each in plan.stimuli.split()[:2]], "points": 98}
        lines.append(json.dumps(study.stamp("p", 1, f"trial-{trial}") | played))
    (site / "data").mkdir()
    (site / "data/p.jsonl").write_text("\n".join(lines))
    collected = read_collected(site)
    assert collected.trials["samples"].tolist() == [2, 1, 1]
    assert collected.trials["points"].tolist() == pytest.approx([98, 99, 99])
    assert any("2 trials were answered before their last sample" in n for n in collected.notes)
    assert not any("points differ" in note for note in collected.notes)


@pytest.mark.parametrize("more", ["", "sessions = 2", "sessions = 2\nhours_apart = 5"])
def test_whoever_reloads_after_a_session_is_still_sent_on_as_finished(more, page, tmp_path):
    site = offline(tmp_path, f"{ONE_BLOCK}{LINKS}block_trials = 1\n{more}")
    page.route("https://example.org/*", lambda route: route.fulfill(body="the recruiter"))
    with serving(site) as address:
        start_the_first_block(page, f"{address}?participant=p")
        page.keyboard.press("f")
        page.wait_for_selector("#leave")
        page.reload()
        if more == "sessions = 2":
            press(page, "#leave")
        page.wait_for_selector("text=Your answers are saved")
        assert "return the study" not in page.inner_text("body")
        press(page, "#leave")
        page.wait_for_url("https://example.org/done")


@pytest.mark.parametrize("hours", [0, 5])
def test_with_no_server_a_reload_between_sessions_keeps_the_download(hours, page, tmp_path):
    site = offline(tmp_path, f"{ONE_BLOCK}block_trials = 1\nsessions = 2\nhours_apart = {hours}")
    start_the_first_block(page, from_disk(site, "participant=bob"))
    page.keyboard.press("f")
    page.wait_for_selector("#download")
    page.goto(from_disk(site, "participant=Bob"))
    people = downloaded(page, site).participants
    assert people[["participant", "status"]].to_numpy().tolist() == [["bob", "between sessions"]]


def test_a_code_in_another_case_on_another_computer_is_one_person(tmp_path):
    study = Experiment.open(site := build(tmp_path, ONE_BLOCK + "sessions = 2"))
    second = study.stamp("Bob", 1, "finished-2") | {"session": 2}
    (site / "data").mkdir()
    (site / "data/a.jsonl").write_text(
        "\n".join(map(json.dumps, (study.stamp("bob", 1, "finished"), second)))
    )
    collected = read_collected(site)
    assert collected.participants[["participant", "sessions"]].to_numpy().tolist() == [["bob", 2]]
    assert "the codes 'bob' and 'Bob' are taken as one person's" in collected.notes


@pytest.mark.parametrize(("language", "grouped"), [("de", "1.250"), ("en", "1,250")])
def test_a_number_is_saved_as_it_was_meant(language, grouped, page, tmp_path):
    phrases = ENGLISH.read_text("utf-8").replace('language = "en"', f'language = "{language}"')
    (tmp_path / "own.toml").write_text(phrases, "utf-8")
    asked = ", ".join(f'{{name = "{name}", kind = "number", text = "?"}}' for name in "abc")
    site = offline(
        tmp_path, f'{ONE_BLOCK}block_trials = 1\nphrases = "own.toml"\nquestions = [{asked}]'
    )
    start_the_first_block(page, from_disk(site))
    page.keyboard.press("f")
    page.wait_for_selector("#input-0:focus")
    for text, key in (("7,5", "Tab"), ("-0.25", "Tab"), (f"{grouped}x", "Enter")):
        page.keyboard.type(text)
        page.keyboard.press(key)
    page.wait_for_timeout(100)
    page.keyboard.press("End")
    page.keyboard.press("Backspace")
    page.keyboard.press("Enter")
    answers = downloaded(page, site).answers
    assert answers[["a", "b", "c"]].to_numpy().tolist() == [[7.5, -0.25, 1250]]


def test_a_mistyped_code_can_be_changed_and_is_not_inherited(page, tmp_path):
    with serving(site := offline(tmp_path, ONE_BLOCK + "block_trials = 1")) as address:
        page.goto(address)
        type_code(page, "typo")
        click(page, "#other", 0)
        type_code(page, "left the room")
        page.wait_for_selector("#decline")
        page.reload()
        type_code(page, "p7")
        press(page, "#next")
        page.wait_for_selector("text=How it works")
        page.reload()
        page.wait_for_selector("text=Your participant code is p7")
    assert read_collected(site).participants["participant"].tolist() == ["p7"]


def test_the_rules_can_be_read_again_during_the_check(page, tmp_path):
    page.goto(from_disk(offline(tmp_path, DESIGN)))
    (person := Participant(page, BOUNDS)).play(until="A quick check")
    person.answer_the_check()
    assert "Each clue costs" not in page.inner_text("body")
    click(page, "#reread", 0)
    assert "Each clue costs 1 point" in page.inner_text("body")
    press(page, "#next")
    page.wait_for_selector("text=These rounds do not count")


BOXES = """(all) => all.map((each) => each.getBoundingClientRect())
    .map((b) => [b.x, b.y, b.right, b.bottom])"""


@pytest.mark.parametrize("evidence", ["shapes", "gaussian"])
@pytest.mark.slow
def test_on_a_phone_nothing_hides_moves_or_overlaps(evidence, browser, tmp_path):
    labels = [f"{word} disagree" for word in ("completely", "overwhelmingly", "somewhat")] * 2
    design = f'[task]\nevidence = "{evidence}"\ncost = 0.0925\ndeadline = 40\n{ONE_BLOCK}'
    design += "block_trials = 1\nconfidence = true\nkeep_shown = true\npoints = 1000\n"
    design += (
        f'questions = [{{name="q", kind="scale", text="?", options={[*labels, "undecided"]}}}]'
    )
    site, size = offline(tmp_path, design), {"width": 360, "height": 740}
    with browser.new_context(viewport=size, has_touch=True, is_mobile=True) as phone:
        start_the_first_block(page := phone.new_page(), from_disk(site))
        places = set()
        for _ in range(40):
            places.add(str(box := page.locator("#more").bounding_box()))
            page.touchscreen.tap(box["x"] + 20, box["y"] + 20)
        assert len(places | {str(page.locator("#more").bounding_box())}) == 1
        (frame,), clues = (
            np.array(page.eval_on_selector_all(each, BOXES))
            for each in (".history", ".history svg")
        )
        assert len(clues) == 40
        assert (clues[:, :2] > frame[:2] - 1).all() and (clues[:, 2:] < frame[2:] + 1).all()
        page.tap("#left")
        page.tap("#sure-2")  # at once
        page.wait_for_selector("form.card")
        words = page.eval_on_selector_all(
            "li label",
            """(all) => all.map((label) => { const range = document.createRange();
                range.selectNode(label.lastChild); const b = range.getBoundingClientRect();
                return [b.x, b.y, b.right, b.bottom]; })""",
        )
        assert len(words) == 7
        for one, other in itertools.combinations(words, 2):
            assert one[2] <= other[0] or one[3] <= other[1]
        page.tap("text=undecided")
        page.tap("[type=submit]")
        collected = downloaded(page, site)
    assert (collected.trials["confidence"][0], collected.answers["q"][0]) == (2, 7)


@pytest.mark.slow
def test_a_shrinking_prize_is_shown_and_paid(page, tmp_path):
    design = "[task]\ncost = 0\ndeadline = 5\nreward = [1, 0.9, 0.7]\n" + ONE_BLOCK
    site = offline(tmp_path, design + "block_trials = 6")
    start_the_first_block(page, from_disk(site))
    for trial in range(6):
        for prize in (100, 90, 70, 70)[: trial % 3 + 1]:
            page.wait_for_selector(f".status span:has-text('Prize now') b:has-text('{prize}')")
            click(page, "#more:enabled")
        click(page, "#left:enabled")
    collected = downloaded(page, site)
    trials = collected.trials
    expected = np.where(trials["samples"] == 1, 90, 70) * (trials["choice"] == trials["target"])
    assert [each["points"] for each in records_in(site) if "cost" in each] == pytest.approx(
        expected.tolist()
    )
    assert trials["points"].tolist() == pytest.approx(expected.tolist())
    assert expected.any()
