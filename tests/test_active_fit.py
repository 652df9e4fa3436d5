import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from active_tasks import soft_subject

from hetevidence_gym import ActiveTask, InputError
from hetevidence_gym.experiments import Fit, evaluate, fit
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.core.dataset import as_any_dataset
from hetevidence_gym.experiments.core.scoring import CAUSES
from hetevidence_gym.experiments.people.fitting import active as model
from hetevidence_gym.experiments.people.fitting.data import PreparedData
from hetevidence_gym.experiments.people.fitting.likelihood import DataLikelihood
from hetevidence_gym.experiments.people.reading.layouts import Options, read_trial_table
from hetevidence_gym.normative import InTurn

pytestmark = pytest.mark.usefixtures("brief_fits")

TASK = ActiveTask.items(2, [0.2, 0.8], cost=0.01, deadline=4)
TRUTH = {"extra_cost": 0.01, "temperature": 0.02, "lapse": 0.03, "stay": 1.0}


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    return pd.concat(
        [
            soft_subject(
                TASK,
                100,
                rng,
                **TRUTH | {"stay": 1 + (index % 2 - 0.5) * 1.5 + 0.2 * rng.normal()},
                subject=f"p{index}",
                group="ab"[index % 2],
            )
            for index in range(8)
        ],
        ignore_index=True,
    )


def test_the_likelihood_equals_enumeration(monkeypatch):
    rng, other = np.random.default_rng(1), TRUTH | {"extra_cost": -0.02, "stay": -2.0}
    parts = [soft_subject(TASK, 30, rng, **v, subject=s) for s, v in (("x", TRUTH), ("y", other))]
    table = pd.concat(parts).assign(x=lambda each: each["trial"] % 2)
    formulas = {"extra_cost": "x", "lapse": "x"}
    layout = model.ActiveProblem(
        PreparedData(as_any_dataset(table, TASK), formulas, population=True)
    )
    monkeypatch.setattr(
        model, "_NUMBERS_AT_ONCE", 3 * 35 * 4 * 16
    )  # three cells of the four at once
    likelihood, point = DataLikelihood(layout), np.zeros((2, 6, 16))
    for free in layout.free:
        own = np.array([each[free.parameter.name] for each in (TRUTH, other)])
        point[:, free.dimensions.start] = free.scaled(own)[:, None]
    expected = [each["log_chance"].sum() for each in parts]
    assert likelihood.if_careful(point)[:, 0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_the_command_recovers_a_population_and_reports_it(people, tmp_path, capsys, careful_fits):
    people.drop(columns="log_chance").to_csv(tmp_path / "trials.csv", index=False)
    (tmp_path / "design.toml").write_text(
        '[task]\nfamily = "items"\ncount = 2\nworth = [0.2, 0.8]\ncost = 0.01\ndeadline = 4\n'
        '[effects]\nstay = "group"'
    )
    command = f"fit {tmp_path}/trials.csv --design {tmp_path}/design.toml --out {tmp_path}/fit"
    assert main([*command.split(), "--json", "--contrast", "stay ~ -group[T.b]"]) == 0
    printed, result = json.loads(capsys.readouterr().out), Fit.load(tmp_path / "fit")
    assert (result.warnings, result.task) == ([], TASK)
    widths = {"extra_cost": 0.015, "temperature": 0.01, "lapse": 0.06, "stay": 0.9}
    for row in result.estimates.itertuples():
        draws = result.draws().query("parameter == @row.parameter and term == 'mean'")["value"]
        assert 0.05 / 8 < (draws < TRUTH[row.parameter]).mean() < 1 - 0.05 / 8  # 95% for all four
        assert row.high - row.low < widths[row.parameter]
    effect = result.contrast("stay", "group[T.b]")
    assert 0.5 < effect["low"] < 1.5 < effect["high"] < effect["low"] + 1.6
    assert printed["contrasts"][0]["low"] == pytest.approx(-effect["high"])
    stays = result.subject_estimates.query("parameter == 'stay'")["estimate"].to_numpy()
    assert stays[::2].max() < stays[1::2].min()
    assert result.regret_sources["regret"].sum() == pytest.approx(result.regret)
    assert result.subjects[list(CAUSES)].sum(axis=1).tolist() == pytest.approx(
        result.subjects["regret"]
    )
    page = (tmp_path / "fit/report.html").read_text("utf-8")
    assert f"lost {result.regret:.2g} a trial" in page
    assert "For b against a" in page


def test_a_subject_that_the_model_does_not_describe_is_said_to_be():
    fixed = {"stay": 0, "lapse": 0.01}
    result = fit(evaluate(InTurn(TASK), TASK, 400).trials, TASK, fixed=fixed)
    assert "does not describe these subjects" in " ".join(result.warnings)
    stays = result.predictions.set_index("event").loc["stays with a source"]
    assert (stays["observed"], stays["z"] < -4) == (0, True)


@pytest.mark.slow
def test_swapped_labels_are_noticed_and_conditions_keep_their_tasks(people, tmp_path):
    tasks = {"short": TASK, "long": replace(TASK, deadline=5)}
    table = people[:200].assign(condition=["short", "long"] * 100)
    table.loc[table.query("samples == 4 and condition == 'short'").index[:3], "choice"] = ""
    fixed = {"stay": 0, "lapse": 0.01, "temperature": 0.1}
    result = fit(table, tasks, choice_labels=["B", "A"], fixed=fixed, pooled=True)
    assert "do not follow the evidence" in result.warnings[0]
    assert any(each.startswith("3 trials reached the deadline") for each in result.notes)
    assert result.effects["term"].tolist() == ["Intercept", "condition[T.short]"]
    result.save(tmp_path / "fit")
    assert main(["report", str(tmp_path / "fit")]) == 0
    page = (tmp_path / "fit/report.html").read_text("utf-8")
    assert "Nothing more is concluded" in page


def test_files_as_labs_keep_them_read_as_the_clean_one(people, tmp_path):
    clean = people[:40].drop(columns=["log_chance", "group"])

    def read(source, **options):
        table, _ = read_trial_table(source, TASK, Options(**options))
        return table[list(clean)].astype(str).to_numpy().tolist()

    packed = clean.assign(sources=clean["sources"].str.replace(" ", "").str.lower())
    packed["stimuli"] = packed["stimuli"].str.replace("0", "bad").str.replace("1", "good")
    packed = packed.replace({"choice": {"A": "left", "B": "right"}}).rename(
        columns={"sources": "Gaze"}
    )
    (tmp_path / "a.csv").write_text("Study 1\n\n" + packed.to_csv(sep=";", index=False))
    options = {"stimulus_names": ["bad", "good"], "choice_labels": ["left", "right"]}
    assert read(tmp_path / "a.csv", columns={"sources": "gaze"}, **options) == read(clean)
    long = clean.assign(source=clean["sources"].str.split(), stimulus=clean["stimuli"].str.split())
    long = long.drop(columns=["sources", "stimuli", "samples"]).explode(["source", "stimulus"])
    assert read(long) == read(clean) == clean.astype(str).to_numpy().tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": ["constant"]}, "models does not apply to an active task"),
        ({"responses": ["rt"]}, "responses does not apply"),
        ({"fixed": {"leak": 0}}, "unknown parameter in fixed 'leak'"),
        ({"effects": {"leak": "group"}}, "unknown .*'leak'"),
        ({"task": replace(TASK, deadline=60)}, "a fit's limit is 300,000"),
        (
            {"task": replace(TASK, deadline=40), "effects": {"temperature": "trial"}},
            "which each plan anew",
        ),
        ({"task": {"a": TASK, "b": ActiveTask.options()}}, "the same names"),
    ],
)
def test_what_does_not_apply_is_refused(people, arguments, message):
    with pytest.raises(InputError, match=message):
        fit(people, **{"task": TASK} | arguments)
