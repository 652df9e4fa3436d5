import itertools
import random
from collections import Counter
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tasks import BEADS, LOPSIDED

from hetevidence_gym import InputError, Task
from hetevidence_gym.experiments import evaluate
from hetevidence_gym.experiments.core.kinds_of_trials import as_trials
from hetevidence_gym.experiments.observers import Observer
from hetevidence_gym.experiments.observers.builtin import TwoSidedBound
from hetevidence_gym.experiments.observers.parts import Context
from hetevidence_gym.experiments.observers.reference_subject import ReferenceSubject
from hetevidence_gym.experiments.observers.sequences import Sequences
from hetevidence_gym.experiments.observers.stages.lag import lag_distribution
from hetevidence_gym.experiments.observers.steps import step_table
from hetevidence_gym.normative import BoundRule, best_constant_bound, best_fixed_samples, solve

FLAWS = {"noise_log10": 0.3, "leak": 0.1, "bias_log10": 0.2, "bound_sd_log10": 0.25, "lapse": 0.03}
BOUND = {"bound_log10": 0.9, "softness_log10": 0.15}


def every_ending(stimuli, fewest=0):
    steps = range(fewest, len(stimuli.split()) + 1)
    return pd.DataFrame(
        itertools.product([stimuli], steps, "AB"), columns=["stimuli", "samples", "choice"]
    )


def agrees(counts, chances):
    expected = np.asarray(chances) * sum(counts)
    return stats.chi2.sf(((counts - expected) ** 2 / expected).sum(), len(counts) - 1) > 0.001


@pytest.mark.parametrize("evidence", ["shapes", "gaussian"])
@pytest.mark.parametrize("leak", [0.2, -0.1])
def test_likelihood_matches_the_frequencies_of_an_independent_subject(evidence, leak):
    task = Task(evidence=evidence, deadline=6, min_samples=1)
    stimuli = "4 2 6 5 1 7" if evidence == "shapes" else "3.1 -6 9.5 4 -8.2 11"
    weights = task.source.weight_log10(np.array(stimuli.split(), float)).tolist()
    subject = ReferenceSubject([0.9], 0.15, 0.3, leak, bias=0.2, bound_sd=0.25, lapse=0.03)
    chance = random.Random(0)
    seen = Counter(subject._trial(weights, 1, 1, chance)[:2] for _ in range(60_000))
    observer, table = (
        Observer(task, **BOUND, **FLAWS | {"leak": leak}, lag_samples=1),
        every_ending(stimuli, 1),
    )
    counts = [seen[row.samples, "AB".index(row.choice)] for row in table.itertuples()]
    assert agrees(counts, np.exp(observer.log_likelihood(table)))


@pytest.mark.parametrize(
    ("model", "values"),
    [
        ("rise-and-fall", BOUND | {"rise_log10": 0.3, "fall_log10": 0.4}),
        ("optimal", {"cost": 0.03, "temperature": 0.02}),
        ("extrema", BOUND),
    ],
)
def test_the_decider_acts_as_its_likelihood_says(model, values):
    task, stimuli, count = Task(deadline=5, prior_b=0.6, strength=[0.5, 1]), [4, 7, 1, 6, 5], 60_000
    flaws = {name: each for name, each in FLAWS.items() if (model, name) != ("extrema", "leak")}
    observer = Observer(
        task, model, **values, **flaws, weight_power=0.6, lag_samples=0.7, lag_spread=0.8
    )
    state, running, counts = None, np.ones(count, bool), []
    for observation in (np.zeros(8), *np.eye(8)[stimuli]):
        actions, state = observer.predict(np.tile(observation, (count, 1)), state)
        counts += [np.sum(running & (actions == side)) for side in (0, 1)]
        running &= actions == 2
    table = every_ending(" ".join(map(str, stimuli)))
    assert agrees(counts, np.exp(observer.log_likelihood(table)))


@given(
    st.lists(st.integers(0, 7), min_size=1, max_size=30),
    st.floats(0, 1),
    st.floats(-0.2, 0.9),
    st.floats(0, 8),
    st.floats(0, 0.5),
)
def test_the_chances_of_all_endings_sum_to_one(stimuli, noise, leak, lag, bound_sd):
    task = Task(deadline=len(stimuli))
    flaws = {"noise_log10": noise, "leak": leak, "lag_samples": lag, "bound_sd_log10": bound_sd}
    observer = Observer(task, **BOUND, **flaws, lapse=0.01, lag_spread=1)
    chances = np.exp(observer.log_likelihood(every_ending(" ".join(map(str, stimuli)))))
    assert chances.sum() == pytest.approx(1, abs=1e-4)  # the kernel has single precision


@pytest.mark.parametrize(
    "task",
    [
        Task(deadline=6),
        Task(evidence=LOPSIDED, prior_b=0.6, min_samples=2),
        Task(evidence="gaussian", difficulty=[0.5, 2]),
    ],
)
def test_the_optimal_model_is_the_solvers_soft_policy(task):
    own = replace(task, cost=0.02, urgency=0.002)
    policy = solve(own, temperature=0.02).policy
    trials = as_trials(evaluate(policy, own, 300).trials, task)
    decisions = trials.decisions
    chances = policy.probabilities(decisions.evidence_log10, decisions.step)
    observer = Observer(task, "optimal", cost=0.02, urgency=0.002, temperature=0.02)
    expected = np.bincount(
        decisions.trial, np.log(chances[np.arange(len(chances)), decisions.action])
    )
    assert observer.log_likelihood(trials).to_numpy() == pytest.approx(expected, abs=0.06)


@given(st.floats(0, 8), st.floats(0.25, 4))
def test_a_lag_has_the_mean_that_is_asked_for(mean, spread):
    (chances,) = lag_distribution(np.array([mean]), np.array([spread]))
    assert chances @ np.arange(len(chances)) == pytest.approx(mean, rel=0.01, abs=1e-8)


def test_a_flawless_observer_is_the_bound_rule():
    task = Task(deadline=8, prior_b=0.6)
    result = evaluate(Observer(task, **BOUND), task, 20_000)
    assert result.value == pytest.approx(
        BoundRule(task, 0.9, 0.15).behaviour.value, abs=4 * result.regret_se
    )
    with pytest.raises(InputError, match="needs a value for bound_log10"):
        Observer(task)


@pytest.mark.parametrize("deadline", [None, 3, 5])
def test_min_samples_in_the_solver_is_a_forced_start(deadline):
    task, free = (Task(evidence=BEADS, cost=0.06, deadline=deadline, min_samples=n) for n in (3, 0))
    blue, weight = np.arange(4), np.log10(7 / 3)
    chances = (stats.binom.pmf(blue, 3, 0.7) + stats.binom.pmf(blue, 3, 0.3)) / 2
    expected = chances @ solve(free).values((2 * blue - 3) * weight, 3) - 3 * 0.06
    assert solve(task).value == pytest.approx(expected) == solve(task).policy.behaviour.value
    assert best_fixed_samples(task).samples >= 3
    assert best_constant_bound(task).behaviour.decision_times[:3].sum() == 0
    hasty = evaluate(lambda _: 0, task, 200)
    assert (hasty.mean_samples, hasty.value) == (
        3,
        pytest.approx(0.5 - 0.18, abs=4 * hasty.regret_se),
    )


def test_min_samples_in_the_env_masks_choices_and_takes_them_as_samples():
    env = gym.make("HetEvidence-v0", min_samples=1, cost=0.1)
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [0, 0, 1]
    observation, reward, terminated, _, info = env.step(0)
    assert (observation.sum(), reward, terminated, info["samples"]) == (1, -0.1, False, 1)
    assert (info["action_mask"].tolist(), env.step(0)[2]) == ([1, 1, 1], True)
    with pytest.raises(InputError, match="min_samples"):
        Task(min_samples=4, deadline=3)


@given(
    st.lists(st.integers(0, 7), min_size=2, max_size=15), st.floats(0, 0.6), st.floats(-0.1, 0.5)
)
def test_the_kernel_matches_the_plain_filter(stimuli, noise, leak):
    task = Task(deadline=len(stimuli))
    observer = Observer(
        task, **BOUND, **FLAWS | {"noise_log10": noise, "leak": leak}, lag_samples=0.7
    )
    table = every_ending(" ".join(map(str, stimuli)))
    by_step = np.exp(observer.log_likelihood(table)).groupby(table["samples"]).sum()
    values = {name: np.array([value]) for name, value in observer.values.items()}
    stops = step_table(observer.model, Sequences.of(as_trials(table[-1:], task)), values)["p_stop"]
    plain = stops * (1 - stops).cumprod().shift(fill_value=1)
    assert by_step.tolist() == pytest.approx(plain.tolist(), abs=2e-3)


def test_a_two_sided_bound_stops_half_the_time_at_each_sides_own_height():
    bound = TwoSidedBound().within(Context(Task(), 9, 9, stops=(1, 4, 9)))
    given = {"bound_log10": 1, "fall_log10": 0.3, "shift_fall_log10": 0.2, "softness_log10": 0.1}
    values = {
        each.name: np.full((1, 1, 1), given.get(each.name, 0)) for each in bound.all_parameters
    }
    steps, leads = np.array([4, 4, 9, 9]), np.array([-1, 1, -0.9, 0.5])
    stop, side = bound.table(values, 10).at(np.zeros(4, int), steps, leads)
    assert stop == pytest.approx(0, abs=1e-5)
    assert np.sign(side).tolist() == [-1, 1, -1, 1]
