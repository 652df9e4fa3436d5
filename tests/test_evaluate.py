import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN
from tasks import BEADS, LOPSIDED, short_tasks

from hetevidence_gym import InputError, Task
from hetevidence_gym.experiments import evaluate
from hetevidence_gym.experiments.evaluation.scoring import trial_regrets
from hetevidence_gym.experiments.trials.table import as_trials
from hetevidence_gym.normative import BoundRule, FixedSamples, solve
from hetevidence_gym.wrappers import SufficientState


@pytest.mark.parametrize(
    "task",
    [
        Task(),
        Task(deadline=4, prior_b=0.7, penalty=1),
        Task(deadline=4, at_deadline="blank", cost=0.05, urgency=0.01),
        Task(evidence="gaussian", strength=[0.5, 1], difficulty=[0, 1], cost=[0.03, 0.02]),
        Task(evidence=LOPSIDED, deadline=6),
    ],
)
def test_regret_is_the_exact_shortfall(task):
    rule = solve(task, temperature=0.08).policy
    result = evaluate(rule, task, 30_000)
    assert result.regret == pytest.approx(
        solve(task).value - rule.behaviour.value, abs=4 * result.regret_se
    )
    assert result.accuracy == pytest.approx(rule.behaviour.accuracy, abs=0.01)
    assert result.mean_samples == pytest.approx(rule.behaviour.mean_samples, rel=0.02)
    assert result.timeouts / 30_000 == pytest.approx(rule.behaviour.timeout_rate, abs=0.002)
    assert (len(result.trials), result.actions) == (30_000, "sampled")


def test_standard_error_is_the_spread_over_seeds():
    task = Task(deadline=6)
    results = [evaluate(FixedSamples(task, 3), task, 500, seed) for seed in range(60)]
    spread = np.std([each.regret for each in results])
    assert spread == pytest.approx(np.mean([each.regret_se for each in results]), rel=0.3)


@given(short_tasks(st.sampled_from([BEADS, "shapes", "gaussian"])))
def test_the_optimum_has_no_regret(task):
    assert evaluate(solve(task).policy, task, 200, greedy=True).regret < 1e-8


@given(short_tasks(st.sampled_from([BEADS, "gaussian"])))
def test_the_table_holds_all_that_scoring_needs(task):
    result = evaluate(lambda _: np.random.choice(3, p=[0.1, 0.1, 0.8]), task, 50)  # noqa: NPY002
    assert list(result.trials) == ["subject", "trial", "target", "stimuli", "samples", "choice"]
    assert (result.trials["stimuli"].str.split().map(len) == result.trials["samples"]).all()
    assert trial_regrets(as_trials(result.trials, task)).mean() == pytest.approx(
        result.regret, abs=1e-6
    )


def test_a_function_may_remember_its_trial():
    seen = []

    def three_beads(observation):
        if not observation.any():
            seen.clear()
            return 2
        seen.append(observation[1])
        return 2 if len(seen) < 3 else int(sum(seen) >= 2)

    result = evaluate(three_beads, Task(evidence=BEADS), 3_000)
    assert (result.mean_samples, result.actions) == (3, "own")
    assert result.value == pytest.approx(0.7**3 + 3 * 0.7**2 * 0.3 - 0.03, abs=4 * result.regret_se)


class Threshold:
    def predict(self, observation, **_):
        return np.where(abs(observation[:, 0]) < 1.45, 2, observation[:, 0] > 0), None


@pytest.mark.parametrize(
    "wrappers", [[SufficientState], [SufficientState, gym.wrappers.RecordEpisodeStatistics]]
)
def test_agents_behind_wrappers(wrappers):
    result = evaluate(Threshold(), Task(), 2_000, wrappers=wrappers)
    assert result.regret < 1e-10
    assert result.mean_samples == pytest.approx(6.79, abs=0.35)


@pytest.mark.parametrize("agent", [lambda _: 2, BoundRule(Task(), 1e5)])
def test_an_agent_that_never_stops_is_reported(agent):
    with pytest.warns(UserWarning, match="never stops"):
        result = evaluate(agent, Task(), 10**7)
    assert result.never_stops
    assert result.unfinished == result.trial_count == 100
    assert set(result.trials["choice"]) == {""}


def test_the_seed_fixes_the_table():
    rule = BoundRule(Task(), 1, 0.3)
    first, again, other = (evaluate(rule, Task(), 300, seed).trials for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first, again)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3, Task()), "agent"),
        ((abs, "shapes"), "task"),
        ((abs, Task(), 0), "trials"),
        ((lambda _: 7, Task()), "action"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(*arguments)


def test_dqn_explores_in_each_trial_on_its_own():
    model = DQN("MlpPolicy", gym.make("HetEvidence-v0"), buffer_size=1, seed=0)
    model.q_net.q_net[-1].bias.data[0] = 100  # greedy is choosing A at once
    model.exploration_rate = 0.6
    for seed in range(3):
        sampled = evaluate(model, Task(), 2_000, seed).trials["samples"] > 0
        assert sampled.mean() == pytest.approx(0.6 / 3, abs=0.035)
    assert evaluate(model, Task(), 200, greedy=True).mean_samples == 0
