import json
import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from tasks import BEADS

from hetevidence_gym import InputError, Task
from hetevidence_gym.agents import RecurrentA2C
from hetevidence_gym.experiments import analyses, evaluate, fit, report
from hetevidence_gym.experiments.observers import (
    MODELS,
    Accumulator,
    Bound,
    Model,
    Observer,
    Parameter,
)
from hetevidence_gym.experiments.observers.accumulators import LeakyWithOwnWeights
from hetevidence_gym.experiments.observers.reference_subject import ReferenceSubject
from hetevidence_gym.experiments.studies.recovery import recovery_tables
from hetevidence_gym.normative import BoundRule, solve

pytestmark = pytest.mark.usefixtures("brief_fits")

TASK = Task(deadline=10)


def simulated(bounds, trials=1_500, lapse=0.02):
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


def test_likelihood_is_the_product_over_steps_with_timeouts_in_it(careful_fits):
    table = simulated([1.3] * 11, 3_000)
    result = fit(table, TASK, models=["constant"], flaws=["bias", "lapses"], held_out=True)
    assert (result.best_model, result.timeouts) == ("constant", (table["choice"] == "").sum())
    rows = result.estimates.query("model == 'constant'")
    assert rows["estimate"].to_numpy() == pytest.approx([1.3, 0.2, 0, 0.02, 0.3], abs=0.05)
    total, values = 0, result.observer("subject").values
    for trial in table.itertuples():
        weights = TASK.source.weights_log10[list(map(int, trial.stimuli.split()))]
        for step in range(trial.samples + 1):
            action = 2 if step < trial.samples else ["A", "B", ""].index(trial.choice)
            total += np.log(
                chances(weights[:step].sum(), step, *map(values.get, rows["parameter"]))[action]
            )
    constant = result.models.set_index("model").loc["constant"]
    assert constant["log_likelihood"] == pytest.approx(total, abs=0.05)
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
@pytest.mark.slow
def test_shapes_outside_the_models_own_families_are_named(bounds, shape):
    models = ["constant", "rising", "collapsing", "rise-and-fall"]
    result = fit(simulated(bounds), TASK, models=models, flaws=["lapses"])
    evidence = result.models.set_index("model")["held_out_log_likelihood"]
    # A rise that ends before any trial reaches the bound cannot be ruled out, so this may tie.
    assert evidence[shape] > evidence["rise-and-fall"] - 3
    assert evidence[shape] > evidence.drop([shape, "rise-and-fall"]).max() + 3


@pytest.mark.slow
def test_a_subjects_own_cost_is_found_with_no_deadline():
    subject = solve(Task(cost=0.03, urgency=0.002), temperature=0.01).policy
    table = evaluate(subject, Task(), 4_000).trials
    result = fit(table, Task(), models=["collapsing", "optimal"], flaws=False)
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
    table = pd.concat(tables).drop(columns="target")
    result = fit(table, TASK, models=["constant"], pooled=True, flaws=False)
    own = result.subject_estimates.query("parameter == 'bound_log10'").set_index("subject")
    assert own["estimate"].to_dict() == pytest.approx({"hasty": 0.7, "patient": 1.4}, abs=0.06)
    assert result.accuracy is None
    table = tables[0].assign(subject=np.arange(600) // 4)
    many = fit(table, TASK, pooled=True, models=["constant"], flaws=False)
    assert any("only the pooled fits mean anything" in each for each in many.notes)


def test_a_network_explains_its_own_choices():
    agent = RecurrentA2C(
        "GruPolicy", gym.make("HetEvidence-v0", deadline=10), seed=0, ortho_init=False
    )
    models = fit(evaluate(agent, TASK, 3_000).trials, TASK, agent=agent, flaws=False).models
    assert models.sort_values("gap")["model"].iloc[0] == "network"


@pytest.mark.long
def test_recovery():
    _, coverage = recovery_tables(800, repeats=1, seed=0, workers=1)
    assert coverage["covered"].mean() > 0.85


FLAWED = ReferenceSubject(noise=0.3, leak=0.15, weight_power=0.5, bias=0.3, lag=1, bound_sd=0.3)


@pytest.fixture(scope="module")
def flawed():
    return FLAWED.play(TASK, 2_000, seed=0)


def estimates(result, model=None):
    table = result.estimates
    return table[table["model"] == (model or result.best_model)].set_index("parameter")


@pytest.mark.slow
def test_flaws_are_found_and_not_taken_for_a_moving_bound(flawed):
    result = fit(flawed, TASK, models=["constant", "rising"])
    truth = {"bound_log10": 1.3, "noise_log10": 0.3, "leak": 0.15, "weight_power": 0.5}
    truth |= {"bias_log10": 0.3, "lag_samples": 1, "bound_sd_log10": 0.3}
    assert result.best_model == "constant"
    assert estimates(result)["estimate"][list(truth)].to_dict() == pytest.approx(truth, abs=0.1)
    assert set(result.flaws.query("not supported")["flaw"]) == {"lapses"}
    assert [each[:17] for each in result.warnings] == ["no cost was given"]
    again = result.simulate(seed=1)
    assert all(
        planned.startswith(seen)
        for planned, seen in zip(flawed["stimuli"], again["stimuli"], strict=True)
    )
    assert again["samples"].mean() == pytest.approx(flawed["samples"].mean(), abs=0.2)
    sources = result.regret_sources.drop(columns="subject").iloc[0]
    assert sources.drop("total").sum() == pytest.approx(sources["total"])
    assert sources["total"] == pytest.approx(result.regret, rel=0.15)

    exact = fit(flawed, TASK, models=["constant"], flaws=False)
    assert "fails to reproduce" in exact.warnings[0]


def test_regret_is_put_down_to_the_flaw_that_causes_it():
    table = ReferenceSubject([1.4], 0.05, noise=0.6).play(TASK, 1_000, seed=0)
    sources = fit(table, TASK, models=["constant"]).regret_sources.iloc[0]
    assert sources["noise"] > 0.75 * sources["total"]


class Step(Bound):
    parameters = (Parameter("bound_log10", 1, 0, 10), Parameter("drop", 0.1, -5, 5, absent=0))

    def height(self, values, step):
        return values["bound_log10"] - values["drop"] * (step >= 5)


class FirstCountsMore(Accumulator):
    parameters = (Parameter("first", 1, 0, 5),)

    def weight(self, values, samples):
        return samples.weight_log10 * np.where(samples.step == 0, values["first"], 1)


@pytest.mark.slow
def test_a_users_own_parts_are_fitted_played_and_reported(tmp_path):
    model = Model("mine", Step(), FirstCountsMore())
    truth = {"bound_log10": 1.5, "softness_log10": 0.2, "drop": 0.5, "first": 1.6}
    table = evaluate(Observer(TASK, model, **truth), TASK, 1_500).trials
    result = fit(table, TASK, models=["collapsing", model], flaws=["noise"])
    assert result.best_model == "mine"
    assert estimates(result)["estimate"][list(truth)].to_dict() == pytest.approx(truth, abs=0.1)
    result.save(tmp_path)
    assert "The best model is mine" in report(tmp_path).read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("extrema", {"bound_log10": 0.6, "softness_log10": 0.1}),
        ("fixed-samples", {"samples": 4, "samples_softness": 0.5, "softness_log10": 0.3}),
    ],
)
@pytest.mark.slow
def test_rivals_that_do_not_integrate_to_a_bound_are_told_apart(name, values):
    table = evaluate(Observer(TASK, name, **values, noise_log10=0.1), TASK, 600).trials
    models = ["collapsing", "extrema", "fixed-samples"]
    result = fit(table, TASK, models=models, flaws=["noise", "lapses"])
    assert result.best_model == name


def test_a_weight_for_each_stimulus():
    own = {"weight_0_log10": -0.4, "weight_7_log10": 1.4}
    model = Model("m", MODELS["constant"].stopping, LeakyWithOwnWeights())
    subject = Observer(TASK, model, bound_log10=1.3, softness_log10=0.2, **own)
    table = evaluate(subject, TASK, 2_000).trials
    result = fit(table, TASK, models=["constant"], stimulus_weights=True, flaws=["weights"])
    found = estimates(result)["estimate"][[*own, "weight_5_log10"]]
    assert found.tolist() == pytest.approx([-0.4, 1.4, 0.5], abs=0.12)


@pytest.mark.slow
def test_imposed_stops_inform_the_accumulator_and_no_claim_about_stopping(tmp_path):
    task, rng, rows = Task(evidence="gaussian"), np.random.default_rng(0), []
    for _ in range(3_000):
        seen = rng.normal(rng.choice([-2.2, 2.2]), 5, rng.integers(1, 7))
        weights = seen * 2 * 2.2 / 25 / np.log(10) + rng.normal(0, 0.2, len(seen))
        total = weights @ 0.7 ** np.arange(len(seen))[::-1]
        rows.append((" ".join(map(str, seen.round(4))), len(seen), "AB"[int(total > 0)]))
    table = pd.DataFrame(rows, columns=["stimuli", "samples", "choice"])
    told, unmarked = fit(table, task, stopped="imposed"), fit(table, task)
    assert list(told.models["model"]) == list(unmarked.models["model"]) == ["accumulator"]
    assert "every stop is taken as imposed" in unmarked.warnings[0]
    found = estimates(told)["estimate"]
    assert found[["leak", "noise_log10"]].tolist() == pytest.approx([0.3, 0.2], abs=0.04)
    calls = analyses.verdict(table, task)["call"]
    assert set(calls) <= {"not identified", "prediction"}
    unmarked.save(tmp_path)
    assert "rise early" not in report(tmp_path).read_text("utf-8")


def test_a_first_sample_shown_unasked_is_not_a_decision():
    task = Task(evidence=BEADS, deadline=10, min_samples=1)
    table = ReferenceSubject([0.7], 0.35).play(task, 1_500, seed=0)
    arguments = {"models": ["constant"], "flaws": False}
    found = estimates(fit(table, task, **arguments))["estimate"]
    assert found[["bound_log10", "softness_log10"]].tolist() == pytest.approx([0.7, 0.35], abs=0.05)
    unaware = fit(table, Task(evidence=BEADS, deadline=10), **arguments)
    assert any("--min-samples 1" in each for each in unaware.warnings)


def swapped(column):
    return column.map({"A": "B", "B": "A"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(choice=swapped(t["choice"])), "choices oppose.*probably swapped"),
        (
            lambda t: t.assign(choice=swapped(t["choice"]), target=swapped(t["target"])),
            "opposite order",
        ),
        (lambda t: t.assign(choice=t["choice"].to_numpy()[::-1]), "choices ignore.*another order"),
        (
            lambda t: t.assign(choice=np.where(t["choice"] == t["target"], "B", "A")),
            "right or wrong",
        ),
        (
            lambda t: t.assign(stimuli=t["stimuli"].str.translate(str.maketrans("0347", "3074"))),
            "stimuli are implausible",
        ),
    ],
)
def test_doubts_about_the_data_come_first(change, message):
    table = change(ReferenceSubject().play(TASK, 400, seed=0))
    assert re.search(message, fit(table, TASK, models=["constant"], flaws=False).warnings[0])
    with pytest.warns(UserWarning, match="choices|stimuli") as said:
        calls = analyses.verdict(table, TASK).query("measure == 'in the bound'")["call"]
    assert re.search(message, str(said[0].message))
    assert "stimuli" in message or set(calls) == {"not identified"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": ["constnt"]}, "model must be one of"),
        ({"models": "constant"}, "must be a list"),
        ({"models": ["rising", "rising"]}, "different names"),
        ({"flaws": ["nois"]}, "each of flaws"),
        ({"stopped": "sometimes"}, "stopped must be"),
    ],
)
def test_bad_arguments_are_named(arguments, message, flawed):
    with pytest.raises(InputError, match=message):
        fit(flawed, TASK, **arguments)


def test_predictions_are_cut_off_where_the_records_are():
    """A patient subject, half of whose trials were lost after one sample."""
    table = ReferenceSubject([1.5]).play(TASK, 400, seed=0)
    lost = (np.arange(len(table)) % 2 == 0) & (table["samples"] >= 1)
    table.loc[lost, ["samples", "choice"]] = 1, ""
    result = fit(table, TASK, models=["constant"], flaws=False)
    assert not [each for each in result.warnings if "reproduce" in each]
    shares = result.predictions.query("model == 'constant'").set_index("samples")["share"]
    assert shares[1] == pytest.approx((table["samples"] == 1).mean(), abs=0.02)
