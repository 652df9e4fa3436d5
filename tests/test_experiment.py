"""From a design to a page in real Chromium, and from there into `fit`."""

import itertools
import json
from collections import Counter
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
from participant import Participant, click, type_code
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

from hetevidence_gym import SAMPLE, Task
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.experiments import analyses
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.core.kinds_of_trials import as_trials
from hetevidence_gym.experiments.people.reading.collected import read_collected
from hetevidence_gym.experiments.people.reading.records import Experiment
from hetevidence_gym.experiments.studies.browser.sequences import balanced_orders
from hetevidence_gym.experiments.studies.browser.server import lab_app


def paid_by_the_env(task, trial):
    """What the env itself pays for these samples and this choice, when the target is this one."""
    env = HetEvidenceEnv(task=task)
    for seed in itertools.count():
        env.reset(seed=seed)
        cost = -sum(env.step(SAMPLE)[1] for _ in range(trial.samples))
        _, reward, *_, info = env.step("AB".index(trial.choice))
        if "AB"[info["target"]] == trial.target:
            return cost, reward - cost


def test_two_participants_from_consent_to_a_fit(page, tmp_path, capsys):
    site = offline(
        tmp_path,
        DESIGN + "blocks = 1\nblock_trials = 20\npractice_trials = 2\nbonus_per_point = 0.001",
    )
    people, names = {}, ["../x", "=1+1", "<b>left early</b>"]
    with serving(site) as address:
        for name in names:
            page.goto(f"{address}?PROLIFIC_PID={quote(name, safe='')}&STUDY_ID=s")
            people[name] = Participant(page, BOUNDS)
            people[name].play(*[5] * (name == names[2]))
            if name != names[2]:
                people[name].score = page.locator(".card b").inner_text()
        page.wait_for_timeout(300)
    assert sorted(each.name for each in site.glob("data/*")) == [
        f"slot-000{n}.jsonl" for n in (1, 2, 3)
    ]

    collected = read_collected(site)
    assert set(collected.trials.groupby("subject")["left"].first()) == {"A", "B"}
    recorded = {
        (r["participant"], r["step"]): r
        for p in site.glob("data/*")
        for r in map(json.loads, p.open())
    }
    for trial in collected.trials.itertuples():
        task, record = (
            collected.tasks[trial.condition],
            recorded[trial.subject, f"trial-{trial.trial}"],
        )
        weights = task.source.weights_log10[list(map(int, trial.stimuli.split()[: trial.samples]))]
        on_screen = people[trial.subject].seen[trial.trial - 1]
        assert weights * (1 if trial.left == "A" else -1) == pytest.approx(on_screen, abs=0.012)
        assert [record["cost"], record["points"]] == pytest.approx(
            100 * np.array(paid_by_the_env(task, trial))
        )
    table = collected.participants.set_index("participant")
    assert table["status"].tolist() == ["finished", "finished", "unfinished"]
    for name in names[:2]:
        assert people[name].score == f"You scored {table['points'][name]:,.0f} points."
        assert table["bonus"][name] == round(table["points"][name] / 1000, 2)

    capsys.readouterr()
    quick = ["--models", "constant", "--flaws", "none", "--workers", "1", "--json"]
    assert main(["fit", str(site), "--design", str(tmp_path / "design.toml"), *quick]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["trial_count"] == 83
    cheap, dearer = (row["estimate"] for row in found["effects"][:2])
    assert [cheap, cheap + dearer] == pytest.approx([1.35, 0.75], abs=0.1)
    assert any("did not finish" in each and "left early" in each for each in found["notes"])
    assert main(["experiment", "status", str(site), "--out", str(tmp_path / "bonus.csv")]) == 0
    assert "\n'=1+1," in (tmp_path / "bonus.csv").read_text()
    assert main(["fit", str(site), "--cost", "0.02", "--deadline", "10"]) == 2
    assert "differs from in cost" in capsys.readouterr().err


def test_nothing_is_lost_to_a_reload_or_a_dead_server(page, tmp_path):
    site = offline(
        tmp_path, DESIGN + "blocks = 1\nblock_trials = 5\npractice_trials = 0\nconfidence = true"
    )
    person = Participant(page, BOUNDS)
    with serving(site) as address:
        page.goto(address)
        type_code(page, " p 1 ")
        person.play(2)
        page.keyboard.press("Space")
        page.reload()
        assert "Spent this round\n1\n" in person.play(0)["text"]
        person.play(1)
        page.evaluate("window.dispatchEvent(new Event('blur'))")
    person.play(3)
    assert page.locator("#saving").is_visible()
    with (site / "data/slot-0001.jsonl").open("a") as file:
        file.write('{"format": "hetevi')
    with serving(site, address.strip("/").rsplit(":")[-1]):
        page.reload()
        assert person.play()["title"] == "All done"
        assert page.evaluate("localStorage.length") == 0
    collected = read_collected(site)
    trials = collected.trials
    assert trials["trial"].tolist() == list(range(1, 11))
    assert trials["samples"].tolist() == list(map(len, person.seen))
    assert trials["trial"][trials["restarted"]].tolist() == [3]
    assert trials["trial"][trials["lost_focus"]].tolist() == [4]
    assert set(trials["confidence"]) == {3}
    assert (site / "data/slot-0001.jsonl").read_text().count('"trial-1"') == 1
    assert collected.participants[["participant", "status"]].to_numpy().tolist() == [
        ["p 1", "finished"]
    ]
    assert any("cut short" in note for note in collected.notes)


def test_with_no_server_the_participant_downloads_the_file(page, tmp_path):
    site = offline(tmp_path, DESIGN + "blocks = 1\nblock_trials = 2\npractice_trials = 0")
    page.goto(f"{(site / 'index.html').as_uri()}?participant=p&slot=4&group=young")
    Participant(page, BOUNDS).play()
    downloaded(page, site, "first.jsonl")
    page.reload()
    assert "already finished" in page.locator(".warning").inner_text()
    trials = downloaded(page, site, "again.jsonl").trials
    assert trials[["slot", "group"]].drop_duplicates().to_numpy().tolist() == [[4, "young"]]
    assert trials["condition"].tolist() == ["dear", "dear", "cheap", "cheap"]


# The calls that the page makes, with JATOS's limits and its way of failing. It is on plain HTTP,
# with no recent functions.
JATOS = """window.session = {}; window.lines = ""; let lost = false;
delete Map.groupBy; delete AbortSignal.timeout; delete Array.prototype.at;
delete Crypto.prototype.subtle;
const fault = new URLSearchParams(location.search).get("fault");
const refusal = (why) => `POST to https://jatos.example/publix/1/resultData failed: ${why}`;
window.jatos = {
  onLoad: (ready) => setTimeout(ready), urlQueryParameters: {PROLIFIC_PID: "abc", sona: "7&8"},
  batchSession: {get: (key) => session[key], async set(key, value) {
    if (fault === "socket") throw "No open batch channel";
    if (JSON.stringify([{op: "add", path: key, value}]).length > 65536) throw "Timeout";
    if (!lost) { lost = true; session[key] = {mark: "someone else"}; throw "version"; }
    session[key] = value; }},
  studySessionData: {}, async setStudySessionData(data) { this.studySessionData = data; },
  async appendResultData(text) {
    if (fault === "full" && lines.includes("trial-1"))
      throw refusal("400, Bad Request, Result data size exceeds allowed 5.0 MB.");
    if (fault === "over" && lines.includes("trial-1")) throw refusal("403, Forbidden");
    lines += text; },
  endStudyAndRedirect: (...given) => { window.went = given; },
  endStudyAjax: (...given) => { window.went = given; },
  endStudy(...given) { window.went = given; if (!given[0]) document.write("JATOS's error page"); },
};"""


@pytest.fixture
def under_jatos(tmp_path):
    more = 'blocks = 1\nblock_trials = 1\ncompletion_url = "https://example.org/done?id={sona}"'
    site = offline(tmp_path, DESIGN + more, "--jatos")
    (site / "jatos.js").write_text(JATOS)
    return site


def test_it_saves_through_a_mock_of_jatos(page, under_jatos):
    page.goto(from_disk(site := under_jatos))
    Participant(page, BOUNDS).play()
    click(page, "#leave")
    assert page.evaluate("went")[:2] == ["https://example.org/done?id=7%268", True]
    (site / "data").mkdir()
    (site / "data/jatos_results.txt").write_text(page.evaluate("lines"))
    person = read_collected(site).participants.iloc[0]
    assert person[["participant", "slot", "status", "link_sona"]].tolist() == [
        "abc",
        2,
        "finished",
        "7&8",
    ]


@pytest.mark.parametrize(
    ("fault", "words", "why"),
    [
        ("socket", "WebSocket", "no_channel"),
        ("full", "no more room", "server_full"),
        ("over", "error 403", "refused"),
        ("", "return the study", "declined"),
    ],
)
@pytest.mark.slow
def test_trouble_under_jatos_is_named_and_ends_the_run(fault, words, why, page, under_jatos):
    page.goto(from_disk(under_jatos, f"fault={fault}"))
    if fault:
        Participant(page, BOUNDS).play()
    else:
        click(page, "#decline", 0)
    page.wait_for_selector(f"text={words}")
    assert page.locator("#download").count() == (fault in ("full", "over"))
    click(page, "#leave")
    assert page.evaluate("went") == [False, why]
    assert "You may close this window" in page.inner_text("body")


@pytest.mark.parametrize("begun_by_0_3", [False, True])
@pytest.mark.slow
def test_jatos_admits_the_thousandth_participant(begun_by_0_3, page, tmp_path):
    site = offline(tmp_path, ONE_BLOCK + "block_trials = 1", "--jatos")
    assert main(["experiment", "add", str(site), "--participants", "1000"]) == 0
    name = Experiment.open(site).record["id"]
    done = {"mark": "1234567890-1234567890", "done": 1, "time": "2027-01-01T00:00:00.000Z"}
    earlier = (
        {name: [done] * 999} if begun_by_0_3 else {f"{name}-{n}": done for n in range(1, 1000)}
    )
    (site / "jatos.js").write_text(JATOS + f"lost = true; session = {json.dumps(earlier)};")
    start_the_first_block(page, from_disk(site))
    page.keyboard.press("f")
    page.wait_for_selector("text=Your answers are saved")
    assert page.evaluate(f"session['{name}-1000'].done") == 1


@pytest.mark.slow
def test_timed_tokens_keep_the_tasks_clock(page, tmp_path):
    site = offline(
        tmp_path,
        '[task]\nevidence = {kind = "tokens", count = 5}\ncost = 0\npenalty = 1\n'
        "timing = {sample = 0.2, between = 0.3, after_error = 0.2, per_unseen = 0.05}\n"
        "[experiment]\nblocks = 1\nblock_seconds = 2\npractice_trials = 0\ncheck_attempts = 0",
    )
    start_the_first_block(page, from_disk(site))
    # The clock runs within a round. Both are asked at once, since the round ends 0.2 s later.
    page.wait_for_function(
        "document.body.innerText.includes('1 s left') && document.querySelector('#left')"
        "?.checkVisibility({visibilityProperty: true})"
    )
    page.wait_for_selector("text=Too late")
    page.wait_for_timeout(300)
    assert page.locator("#feedback").is_visible()
    page.wait_for_selector("#left")
    page.wait_for_timeout(300)
    page.keyboard.press("ArrowLeft")
    collected = downloaded(page, site)
    trials = as_trials(collected.trials, collected.tasks["all"])
    assert trials.timed_out.tolist() == [True, False]
    waits = trials.task.seconds(trials.samples, ~trials.correct) - trials.task.seconds(
        trials.samples
    )
    assert (collected.trials["seconds"] - collected.trials["rt"]).tolist() == pytest.approx(waits)
    record = next(
        r for r in map(json.loads, (site / "data/p.jsonl").open()) if r["step"] == "trial-1"
    )
    assert np.subtract(record["onsets"], record["delays"]) == pytest.approx(
        0.2 * np.arange(1, 6), abs=0.02
    )


def test_running_out_of_samples_is_recorded(page, tmp_path):
    design = '[task]\nevidence = "gaussian"\ncost = 0.1\nhazard = 0.3\n[experiment]\n'
    design += "blocks = 1\nblock_trials = 1\npractice_trials = 0\ncheck_attempts = 0"
    site = offline(tmp_path, design)
    start_the_first_block(page, from_disk(site))
    while page.is_enabled("#more"):
        page.keyboard.press("Space")
    page.keyboard.press("f")
    collected = downloaded(page, site)
    trial, planned = collected.trials.iloc[0], pd.read_csv(site / "sequences.csv").iloc[0]
    assert (trial["samples"], trial["choice"], trial["forced_choice"]) == (60, "", "A")
    assert trial["target"] == planned["targets"][60]
    assert not [note for note in collected.notes if "points differ" in note]


def test_the_plan_is_balanced_seeded_and_drawn_from_the_task(tmp_path):
    site = build(tmp_path, DESIGN + "practice_trials = 0", 32)
    (again := tmp_path / "again").mkdir()
    build(again, DESIGN + "practice_trials = 0", 2)
    planned, fewer = (pd.read_csv(each / "sequences.csv") for each in (site, again / "site"))
    pd.testing.assert_frame_equal(planned[: len(fewer)], fewer)
    assert set(planned.groupby(["subject", "block", "target"]).size()) == {15}
    slots = Experiment.open(site).record["slots"]
    assert set(Counter((s["left"], s["order"][0], s["shapes"][0]) for s in slots).values()) == {1}
    task = Task(deadline=10)
    for_b = as_trials(planned[planned["target"] == "B"], task).stimuli.astype(int)
    assert np.bincount(for_b) / len(for_b) == pytest.approx(task.source.p_b, abs=0.012)
    assert analyses.decision_times(planned, task)["share"][10] == 1
    assert 'integrity="sha384-' in (site / "index.html").read_text()
    assert not list(site.rglob("*jspsych*"))


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_each_condition_follows_each_other_equally_often(count):
    pairs = Counter(
        pair for order in balanced_orders(count).tolist() for pair in itertools.pairwise(order)
    )
    assert len(pairs) == count * (count - 1)
    assert len(set(pairs.values())) == 1


def test_the_server_gives_out_the_site_and_nothing_else(tmp_path):
    site = build(tmp_path, participants=1)
    (site / "assets/link.js").symlink_to(site / "sequences.csv")
    client = lab_app(site).test_client()
    joining = {"experiment": Experiment.open(site).record["id"], "participant": "p"}
    assert client.post("/api/join", json=joining).json["slot"] == 1
    assert client.get("/plans/1.js").status_code == 200
    hidden = "data/slot-0001.jsonl sequences.csv experiment.json ../design.toml assets/link.js"
    hidden += " assets/../data/slot-0001.jsonl"
    assert {client.get(f"/{name}").status_code for name in hidden.split()} == {404}
    own = Experiment.open(site).stamp("p", 1, "x")
    refused = [
        client.post("/api/join", json=joining | {"participant": "q"}),
        client.post("/api/record", json=own | {"format_version": 3}),
        client.post("/api/record", data="[" * 100_000, content_type="application/json"),
        client.post("/api/record", json=own | {"deep": [[[[[1]]]]]}),
        client.post("/api/join", json=joining | {"participant": " \n"}),
        client.post("/api/record", json=own | {"slot": "../1"}),
        client.post("/api/record", json=own | {"padding": "x" * 2**19}),
        client.post("/api/record", data=json.dumps(own), content_type="text/plain"),
        client.get("/", headers={"Host": "elsewhere.example"}),
    ]
    assert [each.status_code for each in refused] == [409, 400, 400, 400, 400, 400, 413, 415, 400]
    assert len((site / "data/slot-0001.jsonl").read_text().splitlines()) == 1


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (DESIGN + "block_trails = 3", "Did you mean 'block_trials'"),
        (DESIGN + "jars = true", "two stimuli"),
        (DESIGN + 'questions = [{name = "rt", kind = "text", text = "?"}]', "one of our columns"),
        (DESIGN + 'questions = [{name = "a", kind = "scale", text = "?"}]', "question 1: options"),
        (DESIGN + 'sequences = "lost.csv"', "lost.csv: there is no such file"),
        (DESIGN + "block_seconds = 60", "needs timing"),
        (DESIGN + 'completion_url = "javascript:alert(1)"', "https://"),
        (
            "[task]\ntiming = {sample = 1, between = 2}\n[experiment]\nblock_trials = 9",
            "fixed time",
        ),
    ],
)
def test_a_protocol_that_would_not_be_the_task_is_refused(design, message, tmp_path, capsys):
    with pytest.raises(AssertionError):
        build(tmp_path, design)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "site").exists()
