"""Confidence, response times, head starts and the trace of the lead, against plain simulation."""

import itertools
import math
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from tasks import BEADS

from hetevidence_gym import InputError, Task
from hetevidence_gym.experiments import fit, report
from hetevidence_gym.experiments.core.kinds_of_trials import as_trials
from hetevidence_gym.experiments.core.scoring import trial_regrets
from hetevidence_gym.experiments.observers import MODELS, Observer
from hetevidence_gym.experiments.observers.reference_subject import ReferenceSubject
from hetevidence_gym.experiments.observers.sequences import Sequences
from hetevidence_gym.experiments.observers.stages import Confidence, ResponseTime
from hetevidence_gym.experiments.observers.steps import step_table
from hetevidence_gym.normative import solve

pytestmark = pytest.mark.usefixtures("brief_fits")

TASK, STIMULI = Task(deadline=5), "4 2 6 5 1"
WEIGHTS = TASK.source.weight_log10(np.array(STIMULI.split(), float)).tolist()
SUBJECT = ReferenceSubject([0.7], 0.15, 0.4, 0.1, bias=0.2, bound_sd=0.25, lapse=0.06)
VALUES = {"bound_log10": 0.7, "softness_log10": 0.15, "noise_log10": 0.4, "leak": 0.1}
VALUES |= {"bias_log10": 0.2, "bound_sd_log10": 0.25, "lapse": 0.06}
RATED = {"confidence_noise_log10": 0.3, "criterion_log10": 0.5, "criterion_gap_1_log10": 0.6}
TIMED = {"delay_seconds": 0.3, "delay_spread": 0.4}
CONFIDENCE, CLOCK = Confidence([1, 2, 3], [2, 3]), ResponseTime(0.25)


def observer(*responses, **values):
    return Observer(TASK, replace(MODELS["constant"], responses=responses), **VALUES | values)


def agrees(counts, chances):
    expected = np.asarray(chances) * sum(counts)
    return stats.chi2.sf(((counts - expected) ** 2 / expected).sum(), len(counts) - 1) > 0.001


def endings(**columns):
    columns = {"stimuli": [STIMULI], "samples": range(6), "choice": "AB"} | columns
    return pd.DataFrame(itertools.product(*columns.values()), columns=list(columns))


def test_a_rating_comes_from_the_lead_at_the_answer():
    chance, seen = random.Random(0), Counter()
    for _ in range(100_000):
        samples, choice, lead, _ = SUBJECT._trial(WEIGHTS, 2, 0, chance)
        felt = lead * (2 * choice - 1) + chance.gauss(0, 0.3)
        seen[samples, "AB"[choice], 1 + (felt > 0.5) + (felt > 1.1)] += 1
    table = endings(confidence=[1, 2, 3])
    chances = np.exp(observer(CONFIDENCE, lag_samples=2, **RATED).log_likelihood(table))
    assert chances.sum() == pytest.approx(1)
    assert agrees([seen[r.samples, r.choice, r.confidence] for r in table.itertuples()], chances)


def test_a_rating_after_an_imposed_stop():
    rng = np.random.default_rng(0)
    kept = 0.9 ** np.arange(2, -1, -1)
    lead = 0.2 + (WEIGHTS[:3] + rng.normal(0, 0.4, (100_000, 3))) @ kept
    felt = np.abs(lead) + rng.normal(0, 0.3, len(lead))
    counts = np.bincount(3 * (lead > 0) + (felt > 0.5) + (felt > 1.1))
    table = endings(samples=[3], confidence=[1, 2, 3], stopped=["imposed"])
    chances = np.exp(observer(CONFIDENCE, **RATED, lapse=0).log_likelihood(table))
    assert chances.tolist() == pytest.approx(counts / counts.sum(), abs=0.005)


def test_rt_has_the_density_of_a_decision_plus_a_delay():
    chance, seen = random.Random(1), Counter()
    for _ in range(100_000):
        delay = chance.lognormvariate(math.log(0.3 / 0.25), 0.4)
        samples, choice, _, guessed = SUBJECT._trial(WEIGHTS, int(delay), 0, chance)
        into = chance.random() if guessed else delay % 1
        seen[samples, "AB"[choice], int(2 * into) if samples < 5 else 0] += 1
    table = endings(into=(np.arange(40) + 0.5) / 40)
    table["rt"] = (table["samples"] + table["into"]) * 0.25
    density = np.exp(observer(CLOCK, **TIMED).log_likelihood(table))
    half = (2 * table["into"]).astype(int) * (table["samples"] < 5)
    mass = density * np.where(table["samples"] < 5, 0.25, 1) / 40
    chances = mass.groupby([table["samples"], table["choice"], half]).sum()
    assert chances.sum() == pytest.approx(1, abs=1e-3)
    assert agrees([seen[key] for key in chances.index], chances)


def simulated_leads(count, start, lag):
    """Every step's lead, and each trial's end, for the subject of `VALUES` on `STIMULI`."""
    rng, total = np.random.default_rng(2), np.full(count, start)
    leads, offset = [total + 0.2], rng.normal(0, 0.25, count)
    for weight in WEIGHTS:
        total = 0.9 * total + weight + rng.normal(0, 0.4, count)
        leads.append(total + 0.2)
    end, choice, due, side = np.full((4, count), 99)
    for step, lead in enumerate(leads):
        slip = rng.random(count)
        passes = (rng.random(count) < expit((np.abs(lead) - 0.7 - offset) / 0.15)) & (slip > 0.06)
        decides = (due == 99) & (passes | (step == 5))
        due[decides], side[decides] = step + lag, (rng.random(count) < expit(lead / 0.075))[decides]
        answers = (end == 99) & ((slip < 0.04) | (due <= step) | (step == 5))
        end[answers], choice[answers] = step, np.where(slip < 0.04, slip < 0.02, side)[answers]
    return np.column_stack(leads), end, choice


@pytest.mark.parametrize(("samples", "choice", "lag"), [(4, "B", 1), (3, "A", 0), (5, "A", 2)])
def test_steps_agree_with_rejection_sampling(samples, choice, lag):
    leads, end, side = simulated_leads(1_000_000, -0.3, lag)
    own = observer(lag_samples=lag)
    table = endings(samples=[samples], choice=[choice], start_log10=[-0.3])
    values = {name: np.array([value]) for name, value in own.values.items()}
    found = step_table(own.model, Sequences.of(as_trials(table, TASK)), values)
    kept = leads[(end == samples) & (side == "AB".index(choice)), : samples + 1]
    assert np.exp(own.log_likelihood(table)[0]) == pytest.approx(len(kept) / len(end), rel=0.05)
    assert found["lead_mean_log10"].tolist() == pytest.approx(kept.mean(axis=0), abs=0.03)
    assert found["lead_sd_log10"].tolist() == pytest.approx(kept.std(axis=0), abs=0.03)
    hazard = [np.mean(end[end >= step] == step) for step in range(samples + 1)]
    assert found["p_stop"].tolist() == pytest.approx(hazard, abs=0.01)
    assert found["bound_log10"][:4].tolist() == pytest.approx([0.7] * 4)


def test_steps_of_an_imposed_trial_are_given_its_choice():
    leads, _, _ = simulated_leads(400_000, 0.0, 0)
    own, table = observer(lapse=0), endings(samples=[3], choice=["A"], stopped=["imposed"])
    values = {name: np.array([value]) for name, value in own.values.items()}
    found = step_table(own.model, Sequences.of(as_trials(table, TASK)), values)
    kept = leads[leads[:, 3] < 0, :4]
    assert found["lead_mean_log10"].tolist() == pytest.approx(kept.mean(axis=0), abs=0.03)
    assert found[["p_stop", "bound_log10"]].isna().all(axis=None)


@pytest.mark.slow
def test_a_fit_recovers_confidence_and_delay_and_simulates_them(tmp_path):
    task = Task(deadline=10)
    subject = ReferenceSubject(
        noise=0.3, criteria=[1.0, 1.5], confidence_noise=0.4, delay=(1.2, 0.3)
    )
    table = subject.play(task, 500, 0)
    table["rt"] *= 0.25
    options = {
        "models": ["constant"],
        "flaws": ["noise"],
        "sample_seconds": 0.25,
    }
    result = fit(table, task, responses=["confidence", "rt"], **options)
    found = result.estimates.set_index("parameter")
    truth = {"noise_log10": 0.3, "confidence_noise_log10": 0.4, "criterion_log10": 1.0}
    truth |= {"criterion_gap_1_log10": 0.5, "delay_seconds": 0.3, "delay_spread": 0.3}
    for name, value in truth.items():
        width = found["high"][name] - found["low"][name]
        assert abs(found["estimate"][name] - value) < 0.8 * width < 0.4, name
    assert not [each for each in result.warnings if "fails to reproduce" in each]
    played = result.simulate()
    assert 0.3 < np.mean(played["confidence"] == table["confidence"]) < 0.7
    assert played["confidence"].mean() == pytest.approx(table["confidence"].mean(), abs=0.15)
    timed = played.dropna(subset="rt")
    assert (timed["rt"] // 0.25 == timed["samples"]).all()
    result.save(tmp_path / "fit")
    assert "Observed and fitted: confidence" in report(tmp_path / "fit").read_text("utf-8")
    unrated = fit(table[:60], task, models=["constant"], flaws=False)
    assert "confidence" not in unrated.simulate()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"confidence": "high"}, {"responses": ["confidence"]}, "must be a number"),
        ({"confidence": lambda t: 5 - t["confidence"]}, {"responses": ["confidence"]}, "reverse"),
        ({}, {"responses": ["rt"]}, "paced task"),
        (
            {"rt": lambda t: 250 * t["rt"]},
            {"responses": ["rt"], "sample_seconds": 0.25},
            "in seconds",
        ),
        ({}, {"responses": ["pupil"]}, "one of confidence, rt"),
        ({"start_log10": "x"}, {}, "row 0: start_log10"),
    ],
)
def test_responses_that_cannot_be_fitted_are_refused(change, options, message):
    subject = ReferenceSubject([0.8], criteria=[0.8, 1.2], confidence_noise=0.1, delay=(1, 0.2))
    with pytest.raises(InputError, match=message):
        fit(subject.play(TASK, 200, 0).assign(**change), TASK, **options)


def test_a_head_start_is_the_same_as_a_prior():
    """With no leak, both for regret and for the likelihood."""
    table, start = endings(stimuli=["1 0 0 1 1"]), 2 * np.log10(7 / 3)
    given, known = (
        Task(evidence=BEADS, deadline=5),
        Task(evidence=BEADS, deadline=5, prior_b=49 / 58),
    )
    started = table.assign(start_log10=start)
    regrets = trial_regrets(as_trials(started, given))
    assert regrets == pytest.approx(trial_regrets(as_trials(table, known)), abs=1e-9)
    values = VALUES | {"leak": 0}
    chances = Observer(given, **values).log_likelihood(started)
    assert chances.tolist() == pytest.approx(
        Observer(known, **values).log_likelihood(table).tolist()
    )
    result = fit(started, given, models=["constant"], flaws=["lapses"])
    assert result.optimal_value == pytest.approx(solve(known).value)


def test_pay_for_an_error_only_adds_a_constant():
    plain = solve(Task(cost=0.1, reward={"a": 10, "b": 70}, deadline=20))
    shifted = solve(Task(cost=0.1, reward={"a": 45, "b": 105}, penalty=-35, deadline=20))
    assert shifted.value == pytest.approx(plain.value + 35)
    assert shifted.bounds().evidence_log10 == pytest.approx(plain.bounds().evidence_log10, abs=1e-6)
    with pytest.raises(InputError, match="pay less than the reward"):
        Task(reward=1, penalty=-1)


def test_primacy_stops_growing_in_a_very_long_trial():
    own = Observer(Task(), late_step=20, **VALUES | {"leak": -0.12})
    table = pd.DataFrame({"stimuli": ["3 4 " * 45], "samples": 90, "choice": "A"})
    values = {name: np.array([value]) for name, value in own.values.items()}
    found = step_table(own.model, Sequences.of(as_trials(table, Task())), values)
    assert found["lead_sd_log10"].max() < 50  # it would pass 10,000
