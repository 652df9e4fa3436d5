import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hetevidence_gym import InputError, Task
from hetevidence_gym.experiments import analyses, examples, fit
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.observers.reference_subject import ReferenceSubject
from hetevidence_gym.normative import solve

pytestmark = pytest.mark.usefixtures("brief_fits")

TASK = Task(cost=0.01, deadline=10)
DESIGN = {"cheap": TASK, "dear": Task(cost=0.04, deadline=10)}
BOUNDS = np.random.default_rng(0).normal(1.3, 0.25, 12)
QUICK = {"models": ["constant"], "flaws": ["noise"]}


@pytest.fixture(scope="module")
def lab():
    """The bound is 0.3 lower when samples are dear. The second group is only noisier."""
    tables = [
        ReferenceSubject([bound - 0.3 * dear], noise=0.2 + 0.25 * (index % 2))
        .play(task, 50, 2 * index + dear, f"s{index}")
        .assign(condition=name, group="=xy"[: 2 + index % 2], age=20 + index % 5)
        for index, bound in enumerate(BOUNDS)
        for dear, (name, task) in enumerate(DESIGN.items())
    ]
    return pd.concat(tables, ignore_index=True)


def test_effects_and_subjects_are_recovered(lab):
    result = fit(lab, DESIGN, effects={"bound_log10": "condition + group"}, **QUICK)
    effects = result.effects.set_index(["parameter", "term"])
    truth = {
        ("bound_log10", "condition[T.dear]"): -0.3,
        ("bound_log10", "group[T.=xy]"): BOUNDS[1::2].mean() - BOUNDS[::2].mean(),
        ("bound_log10", "Intercept"): BOUNDS[::2].mean(),
        ("noise_log10", "group[T.=xy]"): 0.25,
    }
    assert effects["estimate"][list(truth)].tolist() == pytest.approx(
        list(truth.values()), abs=0.08
    )
    between = effects.loc["bound_log10", "group[T.=xy]"]
    by_t_test = stats.ttest_ind(BOUNDS[1::2], BOUNDS[::2]).confidence_interval()
    assert between["high"] - between["low"] == pytest.approx(np.ptp(by_t_test), rel=0.25)
    own = result.subject_estimates.query("parameter == 'bound_log10'")
    assert own["estimate"].to_numpy() == pytest.approx(BOUNDS - 0.15, abs=0.16)
    assert ((own["low"] < BOUNDS - 0.15) & (own["high"] > BOUNDS - 0.15)).mean() > 0.8

    optima = result.conditions.set_index("condition")["optimal_value"].to_dict()
    assert optima == {name: solve(task).value for name, task in DESIGN.items()}
    again = result.simulate()
    design = ["subject", "condition", "group"]
    assert again[design].to_numpy().tolist() == lab[design].to_numpy().tolist()
    means = [each.groupby("condition")["samples"].mean().tolist() for each in (again, lab)]
    assert means[0] == pytest.approx(means[1], abs=0.4)
    twice = fit(lab, DESIGN, effects={"bound_log10": "condition + group"}, workers=2, **QUICK)
    assert json.dumps(twice.summary(), allow_nan=False) == json.dumps(result.summary())


@pytest.mark.parametrize("trials", [8, 80])
@pytest.mark.long
def test_hasty_and_careful_subjects_are_not_a_rising_bound(trials):
    bounds = [0.7, 1.5] * (480 // trials)
    table = pd.concat(
        ReferenceSubject([b]).play(TASK, trials, n, f"s{n}") for n, b in enumerate(bounds)
    )
    arguments = {"models": ["constant", "rising", "collapsing"], "flaws": False}
    assert (
        fit(table.assign(subject="all"), TASK, held_out=False, **arguments).best_model == "rising"
    )
    result = fit(table, TASK, **arguments)
    assert result.best_model == "constant"
    calls = analyses.verdict(table, TASK).query("measure == 'in the bound'")["call"]
    assert set(calls) == {"not found"}


def test_one_subject_with_two_bounds_is_not_rising():
    table = pd.concat(
        ReferenceSubject([bound]).play(TASK, 500, seed).assign(condition=name)
        for seed, (name, bound) in enumerate({"fast": 0.7, "slow": 1.5}.items())
    )
    result = fit(table, TASK, models=["constant", "rising"], flaws=False)
    assert result.best_model == "constant"
    assert result.effects["estimate"][:2].tolist() == pytest.approx([0.7, 0.8], abs=0.06)
    assert set(analyses.verdict(table, TASK).query("measure == 'in the bound'")["call"]) == {
        "not found"
    }
    times = analyses.decision_times(table, {"fast": TASK, "slow": TASK})
    assert times.groupby("condition")["share"].sum().tolist() == pytest.approx([1, 1])


@pytest.mark.slow
def test_held_out_likelihood_on_request(lab):
    assert fit(lab, DESIGN, **QUICK).models["held_out_log_likelihood"].isna().all()
    result = fit(lab, DESIGN, held_out=True, **QUICK)
    own = result.log_likelihood().sum()
    assert own - 100 < result.models["held_out_log_likelihood"][0] < own - 10


@pytest.mark.parametrize(
    ("task", "effects", "message"),
    [
        ({"cheap": TASK}, None, "row 50: the condition 'dear' is not in the design"),
        (DESIGN, {"bound_log10": "grup"}, "Did you mean 'group'"),
        (DESIGN, {"bound_log10": "group + twin"}, r"twin\[T.True\] is confounded with group"),
        (DESIGN, {"bound": "group"}, "Did you mean 'bound_log10'"),
        (DESIGN, {"bound_log10": "group +"}, "the effect bound_log10 ~ group +"),
        (DESIGN, {"bound_log10": "samples"}, "what the model explains"),
        (DESIGN, {"bound_log10": "0 + group"}, "intercept"),
        (DESIGN, {"leak": "np.log(age - 20)"}, "finite|null"),
        (DESIGN, "group", "must be a dict"),
    ],
)
def test_a_bad_design_or_formula_is_named(task, effects, message, lab):
    with pytest.raises(InputError, match=message):
        fit(lab.assign(twin=lab["group"] == "=xy"), task, effects=effects)


@pytest.mark.slow
def test_one_command_goes_from_a_design_to_a_report(lab, tmp_path, capsys):
    lab.assign(**{"__import__('os')": "<script>"}).to_csv(tmp_path / "lab.csv", index=False)
    (tmp_path / "design.toml").write_text(
        '[task]\ndeadline = 10\n[[conditions]]\nname = "cheap"\ntask = { cost = 0.01 }\n'
        '[[conditions]]\nname = "dear"\ntask = { cost = 0.04 }\n'
    )
    flags = [
        "--design",
        tmp_path / "design.toml",
        "--effect",
        "bound_log10 ~ condition + group + Age",
    ]
    flags += [
        "--models",
        "constant",
        "--flaws",
        "noise",
        "--workers",
        1,
        "--out",
        tmp_path / "out",
    ]
    assert main(["fit", *map(str, [tmp_path / "lab.csv", *flags])]) == 0
    assert "dear: cost 0.04, deadline 10; assumed" in capsys.readouterr().err
    html = (tmp_path / "out/report.html").read_text("utf-8")
    assert "For dear against cheap, the height of the bound is lower by 0." in html
    assert "In 1,200 trials, 12 subjects" in html
    assert "<script>" not in html
    assert "normative thresholds" not in html
    figures = tmp_path / "out/figures"
    assert all(
        each.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for each in figures.glob("*.svg")
    )
    assert pd.read_csv(figures / "each_subject.csv")["subject"].nunique() == 12
    saved = pd.read_csv(tmp_path / "out/trials.csv")
    assert (saved["group"][0], saved["age"].tolist()) == ("'=x", lab["age"].tolist())


def test_the_example_is_simulated_and_its_truth_is_found(capsys):
    assert main(["fit", "example", "--models", "constant", "--flaws", "noise", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    truth = examples.BOUNDS
    effect = printed["effects"][1]
    assert effect["low"] < truth["hasty"] - truth["careful"] < effect["high"] < 0
    assert "SIMULATED" in printed["warnings"][0]


@pytest.mark.long
def test_an_effect_that_changes_with_every_trial():
    practice = np.linspace(0, 1, 60)
    table = pd.concat(
        ReferenceSubject([bound - 0.5 * done])
        .play(TASK, 1, 60 * n + k, f"s{n}")
        .assign(practice=done)
        for n, bound in enumerate(BOUNDS[:5])
        for k, done in enumerate(practice)
    )
    result = fit(
        table,
        TASK,
        effects={"bound_log10": "practice"},
        models=["constant", "optimal"],
        flaws=False,
    )
    effects = result.effects.query("term == 'practice'").set_index("parameter")
    slope = effects.loc["bound_log10"]
    assert slope.low < -0.5 < slope.high < 0
    assert effects["low"]["cost"] > 0


def test_subjects_whose_bounds_move_in_opposite_ways_are_no_collapse():
    table = pd.concat(
        ReferenceSubject(1.2 + slope * np.linspace(-0.5, 0.5, 10)).play(TASK, 60, n, f"s{n}")
        for n, slope in enumerate([0.8, -0.8] * 4)
    )
    result = fit(table, TASK, flaws=False)
    assert set(result.bound["call"]) == {"not found"}
