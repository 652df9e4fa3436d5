"""What happens to a study in real hands: mice, fingers, mistakes, other languages and sessions."""

import http.client
import json
import re
import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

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
    serving,
    start_the_first_block,
)

from hetevidence_gym.experiments import fit, report
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.people.reading.collected import read_collected
from hetevidence_gym.experiments.people.reading.records import Experiment
from hetevidence_gym.experiments.studies.browser import server
from hetevidence_gym.experiments.studies.browser.protocol import ENGLISH

pytestmark = pytest.mark.usefixtures("brief_fits")

SHORT = DESIGN + "blocks = 1\nblock_trials = 2\npractice_trials = 0\n"


@pytest.mark.slow
def test_no_click_is_lost_in_a_paced_trial_and_shortcuts_are_not_answers(page, tmp_path):
    site = offline(tmp_path, ONE_BLOCK + "block_trials = 8\nsample_seconds = 0.08")
    start_the_first_block(page, from_disk(site))
    page.keyboard.press("Control+f")
    for _ in range(8):
        click(page, "#right")
    assert downloaded(page, site).trials["choice"].tolist() == ["B"] * 8


@pytest.mark.slow
def test_on_a_phone_a_double_tap_answers_once(browser, tmp_path):
    site = offline(tmp_path, ONE_BLOCK + "block_trials = 2\nconfidence = true\nkeep_shown = true")
    with browser.new_context(
        viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True
    ) as phone:
        start_the_first_block(page := phone.new_page(), from_disk(site))
        for rating in (4, 1):
            page.wait_for_timeout(450)
            for button in ("#more", "#more", "#left"):
                box = page.locator(button).bounding_box()
                page.touchscreen.tap(*(spot := (box["x"] + 20, box["y"] + 20)))
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            page.touchscreen.tap(*spot)
            page.wait_for_timeout(450)
            box = page.locator(f"#sure-{rating}").bounding_box()
            for _ in range(2):
                page.touchscreen.tap(box["x"] + 20, box["y"] + 20)
        trials = downloaded(page, site).trials
    assert trials[["samples", "confidence"]].to_numpy().tolist() == [[2, 4], [2, 1]]


@pytest.mark.slow
def test_a_pilot_a_refusal_and_a_failure_spend_no_slot_and_leave_no_code_behind(
    page, tmp_path, capsys
):
    site, person = offline(tmp_path, SHORT + "check_attempts = 2"), Participant(page, BOUNDS)
    assert main(["experiment", "status", str(site)]) == 0
    assert "Nobody has taken part yet. 4 of 4 slots are free." in capsys.readouterr().out
    with serving(site) as address:
        page.goto(f"{address}?pilot&participant=2")
        assert "PILOT" in person.play()["text"]
        page.goto(address)
        type_code(page, "no")
        click(page, "#decline", 0)
        page.wait_for_selector("#again")
        page.reload()
        type_code(page, "wrong")
        for _ in range(2):
            person.play(until="A quick check")
            person.answer_the_check(can_mislead="no")
            press(page, "#next")
            page.wait_for_selector(".warning")
            page.wait_for_timeout(200)
            page.reload()
        type_code(page, "WRONG")
        page.wait_for_selector("text=used all your attempts")
        click(page, "#again")
        type_code(page, "2")
        ending = person.play()
    assert "Your answers are saved" in ending["text"]
    assert "PILOT" not in ending["text"]
    people = read_collected(site).participants[["participant", "slot", "status", "trials"]]
    expected = [
        ["no", 0, "declined", 0],
        ["2", 1, "finished", 4],
        ["wrong", 1, "failed the check", 0],
    ]
    assert people.to_numpy().tolist() == expected
    assert read_collected(site, pilot=True).participants["trials"].tolist() == [4]
    assert main(["experiment", "status", str(site)]) == 0
    assert re.search(
        r"3 of 4 slots are free.*A +cheap, dear +1 +1 +1", capsys.readouterr().out, re.S
    )


@pytest.mark.slow
def test_deleting_the_data_really_starts_again(page, tmp_path):
    site, person = offline(tmp_path, SHORT), Participant(page, BOUNDS)
    with serving(site) as address:
        page.goto(f"{address}?participant=2")
        person.play(1)
    person.play(1)  # this one stays in the browser
    shutil.rmtree(site / "data")
    with serving(site, urlsplit(address).port):
        page.wait_for_selector("text=no longer knows")
        page.reload()
        page.wait_for_selector("#decline")
        assert person.play()["title"] == "All done"
    assert read_collected(site).trials["samples"].tolist() == list(map(len, person.seen[2:]))
    assert '"trial-2"' in (site / "strays.jsonl").read_text()


def test_with_no_server_a_stale_tab_overwrites_nothing(page, tmp_path):
    site = offline(tmp_path, ONE_BLOCK + 'block_trials = 2\ncompletion_url = "https://example.org"')
    start_the_first_block(page, from_disk(site))
    (stale := page.context.new_page()).goto(from_disk(site))
    press(stale, "#next")
    stale.wait_for_selector("#left")
    page.keyboard.press("f")
    page.wait_for_selector("text=Round 2 of 2")
    stale.wait_for_timeout(300)
    stale.keyboard.press("j")
    stale.wait_for_selector("text=another window")
    page.keyboard.press("f")
    page.wait_for_selector("#download")
    assert not page.locator("#leave").count()
    assert downloaded(page, site).trials["choice"].tolist() == ["A", "A"]
    assert page.locator("#leave").count()


QUESTIONS = """sessions = 2
questions = [
  { name = "age", kind = "number", text = "Age?", low = 16, high = 99, when = "before" },
  { name = "worry", kind = "scale", text = "I <b>worry</b>", options = ["never", "often"] },
  { name = "hand", kind = "choice", text = "Hand?", options = ['"left"', "right"] },
  { name = "remarks", kind = "text", text = "Anything else?" },
]"""
REMARK = "=1+1 <script>alert(1)</script>"


@pytest.mark.slow
def test_sessions_and_questions_reach_the_fit_and_stay_text(page, tmp_path, capsys):
    site, person = offline(tmp_path, SHORT + QUESTIONS), Participant(page, BOUNDS)
    with serving(site) as address:
        page.goto(f"{address}?site=north")
        type_code(page, "p1")
        person.play()
        for age in ("7", "Backspace", "3", "4"):  # 7 is refused
            page.keyboard.press(age)
            if age in "74":
                page.keyboard.press("Enter")
        assert "for session 2" in person.play()["text"]
        assert read_collected(site).participants["status"].tolist() == ["between sessions"]
        page.goto(address)
        type_code(page, "P1")
        assert "session 2 of 2" in person.play(until="Welcome back")["text"]
        changed = person.play(until="Block 2 of 2")["text"]
        assert "New Each clue costs 1 point" in changed
        assert "I <b>worry</b>" in person.play()["text"]
        for answer in ("text=often", """label:has-text('"left"')"""):
            click(page, answer, 0)
            click(page, "[type=submit]", 0)
        page.wait_for_selector("textarea:focus")
        page.keyboard.type(REMARK)
        click(page, "[type=submit]", 0)
        assert person.play()["title"] == "All done"
    result = fit(site, models=["constant"], flaws=["lapses"], held_out=False)
    trials = result.trials
    assert trials["session"].tolist() == [1] * 4 + [2] * 4
    assert trials["condition"][::2].tolist() == ["cheap", "dear", "dear", "cheap"]
    assert trials["stimuli"].nunique() == 8
    assert trials.loc[0, ["age", "worry", "hand", "remarks"]].tolist() == [34, 2, '"left"', REMARK]
    assert result.participants.loc[0, ["status", "link_site"]].tolist() == ["finished", "north"]
    assert main(["experiment", "status", str(site), "--out", str(tmp_path / "people.csv")]) == 0
    assert REMARK in capsys.readouterr().out
    assert f"'{REMARK}" in (tmp_path / "people.csv").read_text()
    result.save(tmp_path / "fit")
    inside = report(tmp_path / "fit", inside=True).with_name("inside.html")
    assert ">=1+1 &lt;script&gt;" in inside.read_text("utf-8")


def translation(leave_out=()):
    """Every Latin letter outside braces becomes a Greek one."""

    def greek(text):
        parts = re.split(r"(\{\w+\})", text)
        return json.dumps(
            "".join(p if p.startswith("{") else re.sub("[A-Za-z]", "λ", p) for p in parts)
        )

    lines = ['language = "el"', 'direction = "rtl"']
    for key, text in list(tomllib.loads(ENGLISH.read_text("utf-8")).items())[2:]:
        if key not in leave_out:
            lines.append(
                f"{key} = "
                + (
                    f"{{ other = {greek(text['other'])} }}"
                    if isinstance(text, dict)
                    else greek(text)
                )
            )
    return "\n".join(lines)


BEADS = """[task]
evidence = { kind = "table", p_a = [0.85, 0.15], p_b = [0.15, 0.85] }
deadline = 4
[experiment]
sequences = "beads.csv"
stimulus_names = ["R", "B"]
jars = true
phrases = "el.toml"
practice_trials = 0
check_attempts = 0
confidence = true
feedback_seconds = 0.3
bonus_per_point = 0.001
currency = "EUR"
"""
WORDS = """() => document.title + document.body.innerText
    + [...document.querySelectorAll('[aria-label]')].map((e) => e.getAttribute('aria-label'))"""


def test_a_labs_own_beads_in_its_own_language(page, tmp_path, capsys):
    (tmp_path / "beads.csv").write_text("Our sequences\nStimuli;Target\nRRBR;A\nB B R B;b\n")
    (tmp_path / "el.toml").write_text(translation(leave_out=["too_late"]))
    with pytest.raises(AssertionError):
        offline(tmp_path, BEADS)
    assert "1 phrases are missing: too_late" in capsys.readouterr().err
    (tmp_path / "el.toml").write_text(translation())
    page.goto(from_disk(site := offline(tmp_path, BEADS), "participant=1&slot=2"))
    shown = []
    for key in ["Enter"] * 4 + ["Space", "f", "2", "", "j", "3"]:
        page.wait_for_selector(
            {"Enter": "#next", "": "#feedback"}.get(key, "#sure-1" if key.isdigit() else "#left")
        )
        shown.append(page.evaluate(WORDS))
        if key == "Enter":
            press(page, "#next")
        elif key:
            page.keyboard.press(key)
        page.wait_for_timeout(60)
    trials = downloaded(page, site).trials
    assert not re.findall("[A-Za-z]+", " ".join([*shown, page.evaluate(WORDS)]))
    assert "85%" in shown[1]
    assert "0,10\xa0€" in shown[2]
    expected = [["0 0 1 0", "A", 1, "B"], ["1 1 0 1", "B", 0, "A"]]
    assert trials[["stimuli", "target", "samples", "choice"]].to_numpy().tolist() == expected


def test_every_phrase_is_used_and_every_one_that_is_used_exists():
    site, phrases = Path(server.__file__).parent / "site", tomllib.loads(ENGLISH.read_text("utf-8"))
    source = "".join(path.read_text("utf-8") for path in site.iterdir())
    assert set(re.findall(r'(?:say|paragraph|Refusal)\("(\w+)"', source)) <= phrases.keys()
    built = r"board_instructions|clues_\w+|sure_\d|was_\w+|\w+_(keys|jar|likelier)"
    assert [
        key
        for key in phrases
        if not re.search(rf'["\.]{key}\b| {key}: ', source) and not re.fullmatch(built, key)
    ] == []


def test_slots_can_be_added_and_a_rebuilt_study_is_the_same_one(tmp_path):
    site = build(tmp_path, SHORT, 1)
    client = server.lab_app(site).test_client()
    who = {"experiment": Experiment.open(site).record["id"], "participant": "a"}
    assert "slot" not in client.post("/api/state", json=who).json
    assert client.post("/api/join", json=who).json["slot"] == 1
    assert client.post("/api/state", json=who | {"participant": "b"}).json["full"]
    assert main(["experiment", "add", str(site), "--participants", "2"]) == 0
    assert (
        server.lab_app(site)
        .test_client()
        .post("/api/join", json=who | {"participant": "b"})
        .json["slot"]
        == 2
    )
    (other := tmp_path / "other").mkdir()
    rebuilt = build(other, SHORT + 'consent = "Ours"', 3)
    for name in ("sequences.csv", "plans/3.js", "assets/settings.js"):
        assert (rebuilt / name).read_bytes() == (site / name).read_bytes()


def test_odd_records_cost_only_themselves(tmp_path):
    study = Experiment.open(site := build(tmp_path, SHORT))

    def run(code, slot, trials, finished=True, **odd):
        played = {"samples": 0, "shown": [], "response": "left", "rt": 1, "points": 0, "seconds": 1}
        steps = [
            study.stamp(code, slot, f"trial-{n}") | played | {"trial": n} | odd for n in trials
        ]
        return steps + [study.stamp(code, slot, "finished")] * finished

    records = (
        run("twice", 1, [1], False) + run("twice", 2, [1, 2, 3, 4]) + run("p1", 3, [1, 2], False)
    )
    records += (
        run("p1 ", 3, [3, 4]) + run(" ", 4, [1, 2, 3, 4], rt=1e300) + run("\ud800\x1b", 4, [1, 4])
    )
    (site / "data").mkdir()
    (site / "data/all.jsonl").write_text("\n".join(map(json.dumps, records)))
    result = fit(site, models=["constant"], flaws=["lapses"], pooled=True, held_out=False)
    people = result.participants.set_index("participant")
    assert people["trials"].to_dict() == {"twice": 4, "p1": 4, "no code, slot 4": 4, "\ufffd": 2}
    assert people.loc["\ufffd", ["status", "gaps"]].tolist() == ["finished, with gaps", 2]
    assert set(result.subjects["subject"]) == set(people.index)
    notes = " ".join(result.notes)
    assert "4 trials have an rt that cannot be right" in notes
    assert "left out: 'twice' (1 trials)" in notes


def test_sixty_browsers_hold_their_connections_and_all_are_answered(tmp_path):
    """With too few connections allowed, the later ones would get no answer before the timeout."""
    study = Experiment.open(site := build(tmp_path, SHORT, 60))
    with serving(site) as address:

        def visit(number):
            own = [
                http.client.HTTPConnection(urlsplit(address).netloc, timeout=8) for _ in range(6)
            ]
            for each in own:
                each.request("GET", "/assets/study.js")
                each.getresponse().read()
            body = json.dumps({"experiment": study.record["id"], "participant": f"p{number}"})
            own[0].request("POST", "/api/join", body, {"Content-Type": "application/json"})
            return own, json.load(own[0].getresponse())["slot"]

        with ThreadPoolExecutor(60) as pool:
            held, slots = zip(*pool.map(visit, range(60)), strict=True)
        for each in (each for own in held for each in own):
            each.close()
    assert sorted(slots) == list(range(1, 61))


def test_a_study_that_version_0_2_half_collected_is_fitted_but_not_served(tmp_path, capsys):
    site = shutil.copytree(
        Path(__file__).parent / "stored/version-3/half-collected", tmp_path / "site"
    )
    assert main(["experiment", "add", str(site), "--participants", "1"]) == 2
    assert main(["experiment", "serve", str(site)]) == 2
    assert capsys.readouterr().err.count("version 0.2 built the page") == 2
    result = fit(site, models=["constant"], flaws=["lapses"])
    assert result.participants["trials"].sum() == len(read_collected(site).trials) == 6
