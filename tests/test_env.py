import pickle
import subprocess
import sys
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from stable_baselines3.common.env_checker import check_env as sb3_check_env
from tasks import CONCLUSIVE, DEADLINES, EVIDENCE, LOPSIDED, short_tasks, tables

from hetevidence_gym import InputError, Task
from hetevidence_gym.agents import HetEvidenceVecEnv
from hetevidence_gym.wrappers import PreviousActionReward, SufficientState

ID = "HetEvidence-v0"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("deadline", DEADLINES)
@pytest.mark.parametrize("evidence", EVIDENCE)
def test_checkers_pass_without_warnings(evidence, deadline):
    env = gym.make(ID, evidence=evidence, **deadline)
    check_env(env.unwrapped)
    sb3_check_env(env)
    assert gym.make(env.spec.from_json(env.spec.to_json())).unwrapped.task == env.unwrapped.task


def test_import_leaves_torch_out():
    code = (
        "import sys, gymnasium; gymnasium.make('hetevidence_gym:HetEvidence-v0').reset();"
        "import hetevidence_gym.normative, hetevidence_gym.wrappers; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_costs_rise_then_a_sample_past_the_deadline_times_out():
    env = gym.make(ID, cost=[0.1, 0.2], urgency=0.01, deadline=3, penalty=2)
    observation, info = env.reset(seed=0)
    assert not observation.any()
    for expected in (-0.1, -0.21, -0.22):
        assert info["action_mask"].tolist() == [1, 1, 1]
        observation, reward, terminated, _, info = env.step(2)
        assert (reward, terminated, observation.sum()) == (pytest.approx(expected), False, 1)
        assert info["target"] == -1
    assert env.unwrapped.action_masks().tolist() == [True, True, False]
    _, reward, terminated, truncated, info = env.step(2)
    assert (reward, terminated, truncated) == (-2, True, False)
    assert (info["choice"], info["samples"], info["is_success"]) == (-1, 3, False)


def test_blank_deadline_charges_and_shows_nothing_until_the_cap():
    env = gym.make(ID, evidence="gaussian", deadline=1, at_deadline="blank")
    env.reset(seed=0)
    assert env.step(2)[0][0] == 1
    steps = [env.step(2) for _ in range(1999)]
    assert all(not seen.any() and pay == -0.01 and not ended for seen, pay, ended, _, _ in steps)
    assert [truncated for *_, truncated, _ in steps] == [False] * 1998 + [True]


def test_choices_pay_by_the_target():
    env = gym.make(ID, reward=3, penalty=2, prior_b=0.8)
    env.reset(seed=0)
    targets = []
    for _ in range(2000):
        _, reward, terminated, _, info = env.step(1)
        assert terminated
        assert reward == (3 if info["target"] == 1 else -2)
        targets.append(info["target"])
        env.reset()
    assert np.mean(targets) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("action", [3, -1, 1.5, 2.0, "sample", None, [2]])
def test_unknown_action_is_refused(action):
    env = gym.make(ID).unwrapped
    env.reset(seed=0)
    with pytest.raises(InputError, match="action"):
        env.step(action)
    vector = gym.make_vec(ID)
    vector.reset(seed=0)
    with pytest.raises(InputError, match="action"):
        vector.step(np.array([action]))


def test_step_after_the_end_is_refused():
    env = gym.make(ID)
    env.reset(seed=0)
    env.step(np.array(0))
    with pytest.raises(gym.error.ResetNeeded):
        env.step(2)


def first_samples(steps, **arguments):
    env = gym.make_vec(ID, num_envs=100_000, **arguments)
    env.reset(seed=1)
    stimuli = [env.step(np.full(100_000, 2))[4]["stimulus"] for _ in range(steps)]
    return np.array(stimuli), env.step(np.zeros(100_000, int))[4]["target"]


@pytest.mark.parametrize(("table", "scale"), [(LOPSIDED, 1), (LOPSIDED, 0.4), (CONCLUSIVE, 1)])
def test_table_frequencies(table, scale):
    stimuli, target = first_samples(2, evidence=table, strength=[1, scale])
    p_a, p_b = np.array(table["p_a"]), np.array(table["p_b"])
    for side, sign in enumerate((-1, 1)):
        expected = (p_a, p_b)[side]
        if scale != 1:
            expected = np.sqrt(p_a * p_b) * (p_b / p_a) ** (sign * scale / 2)
        counts = np.bincount(stimuli[1, target == side].astype(int), minlength=3)
        assert not counts[expected == 0].any()
        counts, expected = counts[expected > 0], expected[expected > 0]
        assert stats.chisquare(counts, expected / expected.sum() * counts.sum()).pvalue > 1e-3


def test_difficulty_is_drawn_once_a_trial():
    stimuli, target = first_samples(2, evidence="gaussian", difficulty=[0, 2])
    for_b = stimuli[:, target == 1]
    assert for_b.mean() == pytest.approx(2.2, abs=0.06)
    assert np.cov(for_b) == pytest.approx(25 * np.eye(2) + 2.2**2, abs=0.5)


@given(
    short_tasks(tables | st.just("gaussian")),
    st.lists(st.sampled_from([0, 1, 2, 2, 2]), max_size=20),
    st.sampled_from([(), (SufficientState,), (SufficientState, PreviousActionReward)]),
)
def test_vector_env_of_one_replays_the_scalar_env(task, actions, wrappers):
    scalar = gym.make(ID, **task.to_dict())
    vector = gym.make_vec(ID, autoreset_mode="SameStep", **task.to_dict())
    for wrapper in wrappers:
        scalar, vector = wrapper(scalar), wrapper.vector_form(vector)
    assert np.array_equal(scalar.reset(seed=3)[0], vector.reset(seed=3)[0][0])
    for action in actions:
        observation, reward, terminated, _, info = scalar.step(action)
        observations, rewards, terminations, _, infos = vector.step(np.array([action]))
        assert (reward, terminated) == (rewards[0], terminations[0])
        assert observation in scalar.observation_space
        if terminated:
            assert np.array_equal(observation, infos["final_obs"][0])
            assert all(np.array_equal(infos["final_info"][key][0], info[key]) for key in info)
            observation, info = scalar.reset()
        assert np.array_equal(observation, observations[0])
        assert all(np.array_equal(infos[key][0], info[key]) for key in info)


def test_next_step_reset_ignores_the_action_and_hides_running_targets():
    env = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(ID, num_envs=2))
    env.reset(seed=0)
    *_, info = env.step(np.array([0, 2]))
    assert info["target"][0] in (0, 1)
    assert info["target"][1] == -1
    observation, reward, terminated, _, info = env.step(np.array([1, 1]))
    assert (observation[0].any(), reward[0], terminated.tolist()) == (False, 0, [False, True])
    assert info["episode"]["l"][1] == 2


def test_sufficient_state_is_the_weighted_sum_and_the_step():
    env = SufficientState(gym.make(ID, strength=[0.5, 2]))
    env.reset(seed=0)
    weights = [-0.9, -0.7, -0.5, -0.3, 0.3, 0.5, 0.7, 0.9]
    total = 0
    for step, strength in enumerate((0.5, 2, 2), start=1):
        observation, *_, info = env.step(2)
        total += strength * weights[int(info["stimulus"])]
        assert observation == pytest.approx([total, step / 10], abs=1e-6)


def test_rendering_shows_the_target_only_at_the_end():
    text, picture = (gym.make(ID, render_mode=mode) for mode in ("ansi", "rgb_array"))
    for env in (text, picture):
        env.reset(seed=0)
    blank = picture.render()
    for env in (text, picture):
        env.step(2)
    assert "samples 1" in text.render()
    assert "target" not in text.render()
    assert (picture.render() != blank).any()
    text.step(0)
    assert "chose A, target" in text.render()


@pytest.mark.parametrize("evidence", ["shapes", "gaussian"])
def test_envs_pickle_in_mid_trial(evidence):
    makers = (
        (lambda: SufficientState(gym.make(ID, evidence=evidence)), 2),
        (lambda: gym.make_vec(ID, 3, evidence=evidence), np.full(3, 2)),
    )
    for make, action in makers:
        env = make()
        env.reset(seed=0)
        env.step(action)
        twin = pickle.loads(pickle.dumps(env))
        for _ in range(5):
            np.testing.assert_array_equal(twin.step(action)[0], env.step(action)[0])


def test_envs_take_a_whole_task():
    task = Task(cost=[0.02, 0.01], deadline=4, evidence=LOPSIDED)
    env = gym.make(ID, task=task)
    assert gym.make(env.spec.from_json(env.spec.to_json())).unwrapped.task == task
    assert gym.make_vec(ID, 2, task=task).task == env.unwrapped.task == task
    assert gym.make(ID, task=task, deadline=5).unwrapped.task == replace(task, deadline=5)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("wrapper", [SufficientState, PreviousActionReward])
def test_vector_wrappers_on_gymnasiums_own_vector_env(wrapper, mode):
    arguments = {"vector_kwargs": {"autoreset_mode": gym.vector.AutoresetMode(mode)}, "deadline": 3}
    outside = wrapper.vector_form(gym.make_vec(ID, 4, "sync", **arguments))
    inside = gym.make_vec(ID, 4, "sync", wrappers=[wrapper], **arguments)
    np.testing.assert_array_equal(outside.reset(seed=0)[0], inside.reset(seed=0)[0])
    for actions in np.random.default_rng(0).choice(3, (40, 4), p=[0.1, 0.1, 0.8]):
        (found, *_, info), (expected, *_, wanted) = outside.step(actions), inside.step(actions)
        np.testing.assert_allclose(found, expected, atol=1e-6)
        for row in np.flatnonzero(wanted.get("_final_obs", ())):
            np.testing.assert_allclose(info["final_obs"][row], wanted["final_obs"][row], atol=1e-6)


def test_the_sb3_env_takes_gymnasiums_vector_wrappers():
    vector = gym.wrappers.vector
    wrappers = [
        SufficientState,
        partial(vector.TransformObservation, func=lambda seen: seen + 5),
        vector.FlattenObservation,
        vector.RecordEpisodeStatistics,
    ]
    wrapped, plain = (HetEvidenceVecEnv(2, each, deadline=2) for each in (wrappers, wrappers[:1]))
    normalised = HetEvidenceVecEnv(2, [vector.NormalizeObservation], deadline=2)
    for env in (wrapped, plain, normalised):
        env.seed(0)
        env.reset()
    for _ in range(3):
        (found, *_, infos), (expected, *_, wanted), _ = (
            env.step(np.array([2, 2])) for env in (wrapped, plain, normalised)
        )
        np.testing.assert_allclose(found, expected + 5)
    np.testing.assert_allclose(
        infos[0]["terminal_observation"], wanted[0]["terminal_observation"] + 5
    )
    assert (infos[0]["episode"]["r"], infos[0]["episode"]["l"]) == (pytest.approx(-0.02), 3)
    assert normalised.outer.env.obs_rms.count == pytest.approx(8, abs=0.01)
