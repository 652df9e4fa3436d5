import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import VecNormalize
from tasks import BEADS, LOPSIDED, short_tasks

from hetevidence_gym import InputError, Task
from hetevidence_gym.agents import HetEvidenceVecEnv, RecurrentA2C, load_agent
from hetevidence_gym.experiments import analyses, evaluate, fit, report
from hetevidence_gym.experiments.core.kinds_of_trials import as_trials
from hetevidence_gym.experiments.core.play import Arena, play
from hetevidence_gym.experiments.core.scoring import trial_regrets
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
    result = evaluate(solve(task).policy, task, 4_000, greedy=True)
    assert abs(result.regret) < 1e-8
    # Regret of 0 only says that the policy follows the solver. This says that it earns the value.
    trials = result.trials
    paid = [task.cost_at(np.arange(count)).sum() for count in trials["samples"]]
    earned = np.where(trials["choice"] == trials["target"], task.reward, -task.penalty) - paid
    assert earned.mean() == pytest.approx(result.optimal_value, abs=4 * earned.std() / 63 + 1e-3)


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


def test_an_agents_normalisation_is_applied_once(tmp_path):
    task = Task(deadline=6)
    env = VecNormalize(HetEvidenceVecEnv(64, [SufficientState], task=task))
    model = PPO("MlpPolicy", env, 1e-2, n_steps=16, batch_size=512, seed=0).learn(4_000)

    class ByHand:
        def predict(self, observation, **arguments):
            return model.predict(env.normalize_obs(observation), **arguments)

    def played(agent, *more):
        return evaluate(agent, task, 100, wrappers=[SufficientState, *more]).trials

    pd.testing.assert_frame_equal(played(model), played(ByHand()))

    def by_wrapper(inner):
        return gym.wrappers.TransformObservation(inner, env.normalize_obs, None)

    pd.testing.assert_frame_equal(played(model, by_wrapper), played(ByHand(), gym.Wrapper))
    model.save(tmp_path / "ppo")
    with pytest.warns(UserWarning, match="loaded without it"):
        assert not played(PPO.load(tmp_path / "ppo")).equals(played(model))


def test_our_agent_keeps_its_normalisation_when_saved(tmp_path):
    task = Task(deadline=3)
    env = VecNormalize(HetEvidenceVecEnv(32, task=task))
    model = RecurrentA2C("GruPolicy", env, seed=0, hidden_size=4, batch_episodes=64).learn(2_000)
    model.save(tmp_path / "agent")
    trials = evaluate(model, task, 200).trials
    pd.testing.assert_frame_equal(
        evaluate(load_agent(tmp_path / "agent"), task, 200).trials, trials
    )
    _, state = model.predict(env.normalize_obs(np.zeros(8, np.float32)))
    first = analyses.replay(load_agent(tmp_path / "agent"), trials, task).filter(regex=r"^h\d")
    assert first.iloc[0].to_numpy() == pytest.approx(state[0].ravel(), abs=1e-5)


class Telltale(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gym.spaces.Discrete(2)

    def observation(self, _):
        return self.unwrapped._hidden & 1


def blurred(env):
    return gym.wrappers.TransformObservation(env, lambda seen: seen[::-1].copy(), None)


@pytest.mark.parametrize(
    ("agent", "wrapper", "message"),
    [
        (lambda target: target, Telltale, r"earned 1\.0000 on average.*should earn 0\.5000"),
        (FixedSamples(Task(), 0), lambda env: gym.wrappers.ClipReward(env, 0, 0.5), "paid 0.2"),
        (FixedSamples(Task(), 3), blurred, "change what the samples show"),
    ],
)
def test_a_wrapper_that_changes_the_task_is_noticed(agent, wrapper, message):
    with pytest.warns(UserWarning, match=message):
        result = evaluate(agent, Task(), 1_000, wrappers=[wrapper])
    assert len(result.notes) == 2
    assert "optimum of the plain task" in result.notes[-1]


@pytest.mark.parametrize(
    "call",
    [
        lambda: fit(None, Task()),
        lambda: fit("trials.csv", None),
        lambda: fit("trials.csv", Task(), columns=["choice"]),
        lambda: report(None),
        lambda: load_agent(None),
        lambda: evaluate(abs, Task(), wrappers=SufficientState),
        lambda: evaluate(FixedSamples(Task(), 1), Task(), 5).save(None),
        lambda: BoundRule(None, 1),
        lambda: Task.from_dict(None),
        lambda: gym.make("HetEvidence-v0", task="shapes"),
        lambda: analyses.verdict(None, Task()),
        lambda: analyses.optimal_bound(None, 3),
        lambda: analyses.linear_readout(None),
        lambda: analyses.replay(None, evaluate(FixedSamples(Task(), 1), Task(), 5).trials, Task()),
    ],
)
def test_an_argument_of_the_wrong_kind_is_an_input_error(call):
    with pytest.raises(InputError):
        call()


@pytest.mark.parametrize("task", [Task(min_samples=2, cost=0.05), Task(hazard=0.1, deadline=6)])
def test_playing_a_rule_all_at_once_gives_its_exact_behaviour(task):
    optimum = solve(task)
    trials = play(optimum.policy, Arena(optimum.policy.task, (), 10_000), 40_000, 0, True).trials
    assert trial_regrets(trials).max() < 1e-9
    assert trials.samples.mean() == pytest.approx(optimum.mean_samples, rel=0.015)
    assert trials.correct.mean() == pytest.approx(optimum.accuracy, abs=0.006)
