"""A bound that is read from a policy, and states that are recorded as they happen."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from hetevidence_gym import BlockTask, InputError, Task
from hetevidence_gym.agents import RecurrentA2C
from hetevidence_gym.experiments import analyses, evaluate
from hetevidence_gym.experiments.analyses.effects import verdict_of_policy
from hetevidence_gym.experiments.core.kinds_of_trials import as_trials
from hetevidence_gym.normative import BoundRule

TASK = Task(cost=0.02, deadline=10)


class NoisySum:
    def __init__(self, sticks=False):
        self.rng, self.sticks = np.random.default_rng(0), sticks

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        noise = 0.3 * self.rng.normal(size=len(observation)) * observation.any(axis=1)
        before = 0 if state is None else state * ~episode_start
        total = before + observation @ TASK.source.weights_log10 + noise
        total = total * (1 + 99 * self.sticks * (np.abs(total) > 1.3))
        return np.where(np.abs(total) > 1.3, total > 0, 2), total


def test_a_noisy_deciders_flat_bound_is_read_as_flat():
    bounds = analyses.policy_bound(NoisySum(), TASK, sequences=40_000)
    assert np.isnan(bounds["bound_log10"][0])
    assert bounds["bound_log10"][1:].to_numpy() == pytest.approx(1.3, abs=0.05)
    with pytest.raises(InputError, match="never goes on once it has stopped"):
        analyses.policy_bound(NoisySum(sticks=True), TASK)


@pytest.mark.parametrize("evidence", ["shapes", "gaussian"])
@pytest.mark.parametrize(
    ("bound", "calls"),
    [
        ([0.75] * 10, ["not found", "not found"]),
        ([0.45, 0.45, 0.6, *[0.85] * 7], ["found", "not found"]),
        ([*[0.85] * 6, 0.75, 0.6, 0.45, 0.35], ["not found", "found"]),
    ],
)
def test_a_known_bound_is_read_and_called(bound, calls, evidence):
    task = Task(deadline=10, evidence=evidence)
    rule = BoundRule(task, bound, 0.08)
    found = analyses.policy_bound(rule, task, sequences=20_000)
    assert found["bound_log10"].to_numpy() == pytest.approx(bound[1:], abs=0.04)
    table = verdict_of_policy(found, as_trials(evaluate(rule, task, 20_000).trials, task))
    assert table.query("measure == 'in the bound'")["call"].tolist() == calls


def test_a_hard_bound_is_bracketed():
    found = analyses.policy_bound(BoundRule(TASK, 1.03), TASK)[1:]
    assert found["bracketed"].all()
    assert ((found["low"] < 1.03) & (found["high"] > 1.03)).all()


def network(task=TASK, steps=150_000, **settings):
    env = gym.make("HetEvidence-v0", task=task)
    return RecurrentA2C("GruPolicy", env, seed=0, hidden_size=12, **settings).learn(steps)


@pytest.mark.parametrize(
    ("task", "cell"), [(TASK, "gru"), (TASK, "lstm"), (BlockTask(TASK, trials=3), "relu")]
)
def test_without_noise_the_record_is_the_replay(task, cell):
    model = network(task, 5_000, cell=cell)
    result = evaluate(model, task, 3_000, record=True)
    replayed = analyses.replay(model, result.trials, task)
    pd.testing.assert_frame_equal(result.steps, replayed, atol=1e-4)
    assert evaluate(model, task, 10).steps is None


def test_a_noisy_networks_recorded_states_are_those_that_caused_its_choices():
    model = network(recurrent_noise=0.2)
    result = evaluate(model, TASK, 2_000, greedy=True, record=True)

    def agreement(steps):
        return (
            steps[["p_a", "p_b", "p_sample"]].to_numpy().argmax(axis=1) == steps["action"]
        ).mean()

    assert agreement(result.steps) == 1
    assert agreement(analyses.replay(model, result.trials, TASK)) < 0.95


def test_any_decider_with_a_state_can_be_recorded():
    steps = evaluate(NoisySum(), Task(), 500, record=True).steps
    assert ((steps["h0"].abs() > 1.3) == (steps["action"] != 2)).all()
    with pytest.raises(InputError, match="record needs a network"):
        evaluate(lambda _: 0, TASK, 10, record=True)


def test_activity_converges_if_the_state_is_what_crosses_a_threshold():
    steps = evaluate(NoisySum(), Task(), 4_000, record=True).steps
    table = analyses.aligned_to_decision(steps).set_index(["sample", "trials"])
    at_choice = steps.query("action != 2")["h0"].abs()
    assert table.loc[0, "activity"].to_numpy() == pytest.approx(1, abs=0.05)
    assert table.loc[0, "sd"].mean() == pytest.approx(at_choice.std() / at_choice.mean(), abs=0.02)
    assert table.loc[(-2, "long"), "sd"] > 1.5 * table.loc[(0, "long"), "sd"]
