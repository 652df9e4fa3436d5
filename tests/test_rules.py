import gymnasium as gym
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom
from tasks import BEADS, CONCLUSIVE, LOPSIDED

from hetevidence_gym import InputError, Task
from hetevidence_gym.normative import (
    BoundRule,
    FixedSamples,
    Sprt,
    best_constant_bound,
    best_fixed_samples,
    solve,
)

TRIALS = 60_000


def first_trials(rule):
    """Rewards summed in the real env, with no part of the evaluator."""
    env = gym.make_vec("HetEvidence-v0", num_envs=TRIALS, **rule.task.to_dict())
    observation, _ = env.reset(seed=0)
    state, running = None, np.ones(TRIALS, bool)
    returns, correct, samples = np.zeros((3, TRIALS))
    while running.any():
        action, state = rule.predict(observation, state)
        observation, reward, ended, _, info = env.step(action)
        returns += reward * running
        if (now := running & ended).any():
            correct[now], samples[now] = info["is_success"][now], info["samples"][now]
        running &= ~ended
    return returns, correct, samples


@pytest.mark.parametrize(
    "make",
    [
        lambda: solve(Task(cost=0.02, prior_b=0.7, penalty=1, urgency=0.003)).policy,
        lambda: solve(Task(evidence=LOPSIDED, deadline=8, difficulty=[0.5, 2])).policy,
        lambda: solve(Task(evidence=CONCLUSIVE, deadline=6)).policy,
        lambda: (
            solve(
                Task(
                    evidence="gaussian", strength=[0, 0.5, 2], difficulty=[0, 1], cost=[0.02, 0.01]
                )
            ).policy
        ),
        lambda: solve(Task(deadline=3), temperature=0.2).policy,
        lambda: solve(Task(deadline=3, at_deadline="blank", cost=0.05), temperature=0.05).policy,
        lambda: BoundRule(Task(evidence="gaussian", deadline=9), [0.5, 0.8, 1.0], 0.2),
        lambda: Sprt(Task(prior_b=0.3), alpha=0.2, beta=0.05),
    ],
)
def test_exact_behaviour_matches_play_in_the_env(make):
    rule = make()
    exact = rule.behaviour
    played = first_trials(rule)
    for values, expected in zip(
        played, (exact.value, exact.accuracy, exact.mean_samples), strict=True
    ):
        assert values.mean() == pytest.approx(expected, abs=4 * values.std() / TRIALS**0.5)
    times = np.bincount(played[2].astype(int), minlength=len(exact.decision_times)) / TRIALS
    assert times == pytest.approx(exact.decision_times, abs=0.008)


def test_sprt_without_overshoot_is_the_gamblers_ruin():
    error = 1 / (1 + (7 / 3) ** 3)
    test = Sprt(Task(evidence=BEADS), error, error)
    assert (test.behaviour.p_b_given_a, test.behaviour.p_a_given_b) == pytest.approx((error, error))
    assert test.behaviour.mean_samples == pytest.approx(3 * (1 - 2 * error) / 0.4)
    assert test.nominal_mean_samples == pytest.approx(test.behaviour.mean_samples)


def test_overshoot_lowers_the_true_error_rates():
    test = Sprt(Task(), alpha=0.05, beta=0.1)
    assert test.behaviour.p_b_given_a < 0.05 < test.behaviour.p_a_given_b < 0.1
    assert test.behaviour.mean_samples > test.nominal_mean_samples
    with pytest.raises(InputError, match="alpha"):
        Sprt(Task(), 0.6, 0.6)


def test_constant_soft_bound_gives_the_published_rise():
    task = Task()
    exact = BoundRule(task, 1.45, 0.15).behaviour.evidence_mean_log10
    sums, mass = np.zeros(1), np.ones(1)  # every sequence, given that the target is B
    for samples, over_all_trials in enumerate([0.73, 1.32, 1.58, 1.67], start=1):
        mass = np.outer(mass * expit((1.45 - abs(sums)) / 0.15), task.source.p_b).ravel()
        sums = np.add.outer(sums, task.source.weights_log10).ravel()
        stopping = mass * expit((abs(sums) - 1.45) / 0.15)
        assert np.average(abs(sums), weights=stopping) == pytest.approx(over_all_trials, abs=0.01)
        correct = stopping * expit(2 * sums / 0.15)
        assert exact[samples] == pytest.approx(np.average(sums, weights=correct))


def test_best_constant_bound():
    for task in (Task(cost=0.03), Task(cost=0.05, evidence="gaussian")):
        assert best_constant_bound(task).behaviour.value == pytest.approx(
            solve(task).value, abs=1e-5
        )
    task = Task(deadline=10, cost=[0.05, 0.01])
    every = max(BoundRule(task, tenths / 10).behaviour.value for tenths in range(40))
    assert best_constant_bound(task).behaviour.value == pytest.approx(every)
    assert every < solve(task).value


def test_best_fixed_samples_is_a_majority_vote():
    task = Task(evidence=BEADS)
    values = {n: binom.sf(n // 2, n, 0.7) - 0.01 * n for n in range(1, 40, 2)}
    assert best_fixed_samples(task).samples == max(values, key=values.get)
    assert FixedSamples(task, 5).behaviour.value == pytest.approx(values[5])


def test_one_of_walds_error_rates_can_be_above_its_nominal_value():
    task = Task(evidence={"kind": "table", "p_a": [0.05, 0.95], "p_b": [0.002, 0.998]})
    exact = Sprt(task, 0.05, 0.05).behaviour
    assert max(exact.p_b_given_a, exact.p_a_given_b) == pytest.approx(0.0508, abs=1e-4)
    assert exact.p_b_given_a + exact.p_a_given_b < 0.1
