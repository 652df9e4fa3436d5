import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from hetevidence_gym import InputError, Task
from hetevidence_gym.agents import RecurrentA2C
from hetevidence_gym.experiments import evaluate, fit
from hetevidence_gym.experiments.fitting.recovery import recovery_tables
from hetevidence_gym.experiments.reading import sheets
from hetevidence_gym.experiments.reading.layouts import read_trial_table
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes
from hetevidence_gym.experiments.trials.table import as_trials
from hetevidence_gym.normative import BoundRule, solve

TASK = Task(deadline=10)
SHORT = Task(deadline=3)
CLEAN = (
    "subject,trial,target,stimuli,samples,choice\ns1,1,A,0 3 1,2,A\ns1,2,B,7 4 5,3,\ns2,1,B,6,1,B\n"
)


def read(source, task=SHORT, columns=None, names=None, labels=("A", "B"), sheet=None):
    table, _ = read_trial_table(source, task, columns, names, labels, sheet)
    seen = [
        " ".join(s.split()[:n]) for s, n in zip(table["stimuli"], table["samples"], strict=True)
    ]
    return table.assign(stimuli=seen).to_numpy().tolist()


EXPECTED = [
    ["s1", "1", "A", "0 3", 2, "A"],
    ["s1", "2", "B", "7 4 5", 3, ""],
    ["s2", "1", "B", "6", 1, "B"],
]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "trials.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n").replace(";2;A", ";2,0;A"),
        "Pilot, week 1,,,,\n\n" + CLEAN.replace("\ns2", "\n,,,,,\n\ns2") + "\n\n",
        CLEAN.replace(",", " , ").replace("A", "a").replace("choice", "CHOICE"),
        CLEAN.replace("0 3 1", '"[0, 3, 1]"').replace("3,\n", "3,NA\n"),
        "subject,trial,target,S1,S2,S3,samples,choice\ns1,1,A,0,3,1,2,A\ns1,2,B,7,4,5.0,3,\ns2,1,B,6,,,1,B",
        "subject,trial,target,stimulus,choice\ns1,1,A,0,\ns1,1,A,3,A\ns1,2,B,7,\ns1,2,,4,\ns1,2,,5,\ns2,1,B,6,B",
        "subject,trial,step,target,stimulus,choice\ns1,1,2,A,3,A\ns1,2,1,B,7,\ns1,2,3,B,5,\ns1,1,1,A,0,A\ns1,2,2,B,4,\ns2,1,1,B,6,B",
    ],
)
def test_every_way_of_saving_reads_the_same(text, saved):
    assert read(saved(text)) == EXPECTED


def test_workbooks_parquet_and_frames(saved, tmp_path):
    frame = pd.read_csv(saved(CLEAN))
    assert read(frame) == read(frame.set_index(["subject", "trial"])) == EXPECTED
    frame.assign(stimuli=[[0, 3, 1], [7, 4, 5], [6]]).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == EXPECTED
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        frame.to_excel(book, sheet_name="day 1", startrow=2, startcol=1, index=False)
    assert read(tmp_path / "t.xlsx") == EXPECTED
    with pd.ExcelWriter(tmp_path / "t.xlsx", mode="a") as book:
        frame[:1].to_excel(book, sheet_name="day 2")
    with pytest.raises(InputError, match="day 1, day 2"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", sheet="Day 2") == EXPECTED[:1]


def test_a_labs_own_names_and_decimal_commas(saved):
    columns = {"subject": "Rat", "stimuli": "cue", "choice": "Side Poked"}
    text = "rat,cue_1,cue_2,side poked\nr,Red,blue,LEFT\n"
    names = ["red", "blue", *"cdefgh"]
    assert read(saved(text), SHORT, columns, names, ["left", "right"]) == [
        ["r", 1, "", "0 1", 2, "A"]
    ]
    gaussian = saved("stimuli;samples;choice\n1,5 -2,25;2;B\n")
    assert read(gaussian, Task(evidence="gaussian"))[0][3] == "1.5 -2.25"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("7 4", "7 9"), "row 3: unknown stimulus '9'"),
        ("title\n\n" + CLEAN.replace("6,1", "6,2"), "row 6: samples is 2, but only 1"),
        (CLEAN.replace("4 5,3", "4 5 5,4"), "row 3: .*the deadline, 3"),
        (CLEAN.replace("6,1", "6,0.5"), "row 4: samples is '0.5'"),
        (CLEAN.replace("1,B\n", "1,C\n"), "row 4: choice is 'C'"),
        (CLEAN.replace("choice", "answer"), "no column 'choice'.*answer"),
        (CLEAN.replace("target", "choice"), "'choice' twice"),
        (CLEAN.replace("0 3 1", "0,3,1"), "row 2: .*beyond the last column"),
        (CLEAN.replace(",1,B\n", ",1"), "row 4: it ends before its choice"),
        (CLEAN.replace("s2", ""), "row 4: subject is empty"),
        ("trial,s1,s2,choice\n1,,3,A", "row 2: stimulus 1 is empty"),
        ("trial,stimulus,choice\n1,0,A\n1,3,B", "row 3: choice is 'B', unlike"),
        ("trial,stimulus,choice\n1,0,A\n2,3,B\n1,1,A", "row 4: trial 1 resumes"),
        ("trial,step,stimulus,choice\n1,1,0,A\n1,1,3,A", "row 3: position 1"),
        ('stimuli,samples,choice,note\n0,1,A,"late\n7,1,B,\n', "row 2: .*quote left open"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.splitlines()[0], "no trials"),
        ("", "no column"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, message, saved):
    with pytest.raises(InputError, match=f"trials.csv: .*{message}"):
        read(saved(text))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("[3,5,-2,4]", "3.0 5.0 -2.0 4.0"),
        ("[1.5,2.5]", "1.5 2.5"),
        ("[3,5]", "3.0 5.0"),
        ("3,5,-2,4", "3.0 5.0 -2.0 4.0"),
        ("1.5,2.5", "1.5 2.5"),
        ("[ 1.5 -2. ]", "1.5 -2.0"),
        ("3,5 -2,4", "3.5 -2.4"),
        ("3,5, -2,4", "3.5 -2.4"),
    ],
)
def test_commas_among_gaussian_samples(cell, expected):
    frame = pd.DataFrame({"stimuli": [cell], "samples": len(expected.split()), "choice": "A"})
    assert read(frame, Task(evidence="gaussian"))[0][3] == expected


def test_a_formula_with_no_stored_value_is_named(saved, tmp_path):
    frame = pd.read_csv(saved(CLEAN)).assign(note="=1+1")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    assert read(tmp_path / "t.xlsx") == EXPECTED
    frame.loc[2, "choice"] = "=C4"
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match="cell Sheet1!F4 is a formula"):
        read(tmp_path / "t.xlsx")


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_and_missing_choices_however_pandas_holds_them(dtype):
    table = pd.DataFrame({"subject": ["=1+1", "x"], "stimuli": "0 1 2", "choice": ["A", None]})
    table = table.astype(dtype).assign(samples=3)
    assert as_trials(table, SHORT).choice.tolist() == [0, -1]
    assert [row[-1] for row in read(table)] == ["A", ""]
    assert csv_bytes(table).splitlines()[1:] == [b"'=1+1,0 1 2,A,3", b"x,0 1 2,,3"]


def test_size_limit(saved, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="limit of 2"):
        read(saved(CLEAN))


def simulated(bounds, trials=3_000, lapse=0.02):
    """A subject written apart from the product, with the log likelihood of what it did."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(trials):
        target = rng.integers(2)
        stimuli = rng.choice(8, 10, p=(TASK.source.p_a, TASK.source.p_b)[target])
        sums = np.append(0, TASK.source.weights_log10[stimuli].cumsum())
        for step, evidence in enumerate(sums):
            action = rng.choice(3, p=chances(evidence, step, bounds[step], 0.2, 0, lapse, 0.3))
            if action != 2:
                break
        rows.append(["AB"[target], " ".join(map(str, stimuli)), step, ["A", "B", ""][action]])
    return pd.DataFrame(rows, columns=["target", "stimuli", "samples", "choice"])


def chances(evidence, step, bound, softness, bias, lapse, overrun):
    stop, side = (
        expit((abs(evidence + bias) - bound) / softness),
        expit(2 * (evidence + bias) / softness),
    )
    if step == 10:
        side = side * (1 - 2 * lapse / 3) + lapse / 3
        return [(1 - overrun) * (1 - side), (1 - overrun) * side, overrun]
    return (1 - lapse) * np.array([stop * (1 - side), stop * side, 1 - stop]) + lapse / 3


def test_likelihood_is_the_product_over_steps_with_timeouts_in_it():
    table = simulated([1.3] * 11)
    result = fit(table, TASK)
    assert (result.best_model, result.timeouts) == ("constant", (table["choice"] == "").sum())
    rows = result.estimates.query("model == 'constant'")
    assert rows["estimate"].to_numpy() == pytest.approx([1.3, 0.2, 0, 0.02, 0.3], abs=0.05)
    total = 0
    for trial in table.itertuples():
        weights = TASK.source.weights_log10[list(map(int, trial.stimuli.split()))]
        for step in range(trial.samples + 1):
            action = 2 if step < trial.samples else ["A", "B", ""].index(trial.choice)
            total += np.log(chances(weights[:step].sum(), step, *rows["estimate"])[action])
    constant = result.models.set_index("model").loc["constant"]
    assert constant["log_likelihood"] == pytest.approx(total, abs=0.01)
    assert constant["bic"] == pytest.approx(5 * np.log(3_000) - 2 * total, abs=0.02)
    assert total - 30 < constant["held_out_log_likelihood"] < total
    json.dumps(result.summary(), allow_nan=False)


@pytest.mark.parametrize(
    ("bounds", "shape"),
    [
        (np.linspace(0.8, 1.4, 11), "rising"),
        (np.linspace(1.5, 0.7, 11), "collapsing"),
        ([1.4] * 6 + [1.3, 1.15, 0.95, 0.7, 0], "collapsing"),
        ([0.8, 0.8, 1.1, 1.3, 1.3, 1.3, 1.2, 1.1, 0.9, 0.7, 0], "rise-and-fall"),
    ],
)
def test_shapes_outside_the_models_own_families_are_named(bounds, shape):
    models = fit(simulated(bounds), TASK).models.query("model != 'optimal'")
    assert models.sort_values("bic")["model"].iloc[0] == shape


def test_a_subjects_own_cost_is_found_with_no_deadline():
    subject = solve(Task(cost=0.03, urgency=0.002), temperature=0.01).policy
    result = fit(evaluate(subject, Task(), 4_000).trials, Task())
    found = result.estimates.query("model == 'optimal'").set_index("parameter")["estimate"]
    assert result.best_model == "optimal"
    assert found[["cost", "urgency", "temperature"]].to_numpy() == pytest.approx(
        [0.03, 0.002, 0.01], rel=0.25
    )


def test_subjects_get_their_own_fits_when_they_have_the_trials():
    sizes = {"hasty": (0.7, 600), "patient": (1.4, 600), "brief": (1.0, 4)}
    tables = [
        evaluate(BoundRule(TASK, b, 0.15), TASK, n, name=name).trials
        for name, (b, n) in sizes.items()
    ]
    result = fit(pd.concat(tables).drop(columns="target"), TASK)
    hasty, patient, brief = result.summary()["subjects"]
    for subject, bound in ((hasty, 0.7), (patient, 1.4)):
        assert subject["models"]["constant"]["estimates"]["bound_log10"][
            "estimate"
        ] == pytest.approx(bound, abs=0.06)
    assert (brief["best_model"], result.accuracy) == (None, None)
    many = fit(tables[0].assign(subject=np.arange(600) // 4), TASK)
    assert any("only the pooled fits mean anything" in each for each in many.warnings)
    assert any("cannot identify" in each for each in many.warnings)


def test_a_network_explains_its_own_choices():
    agent = RecurrentA2C(
        "GruPolicy", gym.make("HetEvidence-v0", deadline=10), seed=0, ortho_init=False
    )
    models = fit(evaluate(agent, TASK, 3_000).trials, TASK, agent=agent).models
    assert models.sort_values("bic")["model"].iloc[0] == "network"


def test_recovery():
    winners, coverage = recovery_tables(2_000, repeats=3, seed=0, workers=1)
    assert np.diag(winners.set_index("generated_by")).mean() > 0.8
    assert coverage["covered"].mean() > 0.85
    profiled = coverage.query("generated_by == 'rise-and-fall' and parameter.str.endswith('log10')")
    assert profiled["covered"].mean() > 0.8
