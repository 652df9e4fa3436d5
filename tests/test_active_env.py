import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from active_tasks import GLANCE, STARE, random_task
from gymnasium.utils.env_checker import check_env

from hetevidence_gym import ActiveTask, InputError
from hetevidence_gym.wrappers import (
    PreviousActionReward,
    SufficientState,
    VectorPreviousActionReward,
    VectorSufficientState,
)

ID = "HetEvidenceActive-v0"
TASK = ActiveTask([[1, -1, 0.7], [0, 2, 0.7]], [GLANCE, STARE], 2, [0.3, 0.7])


def test_a_given_trial_pays_and_shows_what_the_task_says():
    env = gym.make(ID, task=TASK, render_mode="ansi")
    observation, info = env.reset(options={"target": "A", "stimuli": [1, 0]})
    assert (observation.tolist(), info["action_mask"].tolist()) == ([0] * 4, [1] * 5)
    observation, reward, *_ = env.step(3)
    assert (observation.tolist(), reward) == ([0, 1, 0, 0], -0.002)
    observation, reward, over, _, info = env.step(4)
    assert (observation.tolist(), reward, over) == ([0, 0, 1, 0], -0.04, False)
    assert (info["stimulus"], info["action_mask"].tolist()) == (2, [1, 1, 1, 0, 0])
    observation, reward, over, _, info = env.step(1)
    assert (observation.any(), reward, over) == (False, -1, True)
    assert [info[key] for key in ("target", "choice", "is_success", "samples")] == [0, 1, False, 2]
    a = 0.3 * 0.4 * 0.85 / (0.3 * 0.4 * 0.85 + 0.7 * 0.6 * 0.15)
    assert env.render() == (
        f"samples 2 | seen glance:1 stare:0 | expected pay A {a:.3g} B {2 - 3 * a:.3g} C 0.7 "
        "| chose B, hidden state A\n"
    )


@pytest.mark.parametrize(
    ("action", "pay", "choice", "right"), [(3, -1, -1, 0), (1, 2, 1, 1), (2, 0.7, 2, 0)]
)
def test_at_the_deadline_a_sample_pays_the_least_payoff(action, pay, choice, right):
    env, many = gym.make(ID, task=TASK, deadline=0), gym.make_vec(ID, 1, task=TASK, deadline=0)
    for each in (env, many):
        each.reset(options={"target": 1})
        _, reward, over, cut, info = each.step(action if each is env else np.array([action]))
        found = reward, over, cut, info["choice"], info["is_success"], info["samples"]
        assert np.ravel(found).tolist() == [pay, 1, 0, choice, right, 0]


def test_the_picture_shows_what_each_choice_is_worth():
    env = gym.make(ID, task=TASK, render_mode="rgb_array")
    env.reset(seed=0)
    heights = [(env.render()[:, x] != 255).any(axis=1).sum() - 1 for x in (30, 130, 230)]
    assert heights == [round(128 * (pay + 1) / 3) for pay in (0.3, 1.1, 0.7)]


@pytest.mark.parametrize("seed", range(8))
def test_draws_follow_the_prior_and_each_sources_p(seed):
    task, count = replace(random_task(seed), deadline=1), 40_000
    env = gym.make_vec(ID, count, task=task)
    env.reset(seed=seed)
    source = np.arange(count) % len(task.sources)
    seen = env.step(task.actions.first_source + source)[0]
    target = env.step(np.zeros(count, int))[4]["target"]
    found = np.eye(len(task.payoffs))[target].T @ seen / count * len(task.sources)
    expected = np.array(task.prior)[:, None] * np.hstack([each["p"] for each in task.sources])
    assert found == pytest.approx(expected, abs=0.015)
    assert not found[expected == 0].any()


@pytest.mark.parametrize("wrapper", [None, SufficientState, PreviousActionReward])
@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_gymnasiums_and_sb3s_checkers_pass(wrapper):
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    env = gym.make(ID, task=TASK, render_mode="rgb_array").unwrapped
    env = wrapper(env) if wrapper else env
    check_env(env)
    check_for_sb3(env)
    assert env.action_space == gym.spaces.Discrete(5)


def test_wrappers_give_the_belief_and_the_last_action_in_both_forms():
    options, a = {"target": 0, "stimuli": [1, 0]}, 0.3 * 0.4 * 0.85
    expected = [a / (a + 0.063), 0.063 / (a + 0.063), 0.2, 0, 0, 0, 0, 1, -0.04]
    env = PreviousActionReward(SufficientState(gym.make(ID, task=TASK)))
    many = VectorPreviousActionReward(VectorSufficientState(gym.make_vec(ID, 2, task=TASK)))
    assert env.reset(options=options)[0][:3] == pytest.approx([0.3, 0.7, 0])
    many.reset(options=options)
    for action in (3, 4):
        one, both = env.step(action)[0], many.step(np.full(2, action))[0]
    assert [*one, *both.ravel()] == pytest.approx(expected * 3)


def test_a_task_survives_storing_and_a_family_gives_the_same():
    task = ActiveTask.items(2, [0.1, 0.9], 0.01, 5)
    described = {"family": "items", "count": 2, "worth": [0.1, 0.9], "cost": 0.01, "deadline": 5}
    copies = pickle.loads(pickle.dumps(task)), ActiveTask.from_dict(task.to_dict())
    assert {*copies, gym.make(ID, **described).unwrapped.task} == {task}
    assert task.state_names == (".1/.1", ".1/.9", ".9/.1", ".9/.9")
    assert task.sources[1]["p"] == ((0.9, 0.1), (0.1, 0.9)) * 2
    assert ActiveTask([[0, 1], [1, 0]], [GLANCE], 1).state_names == ("B", "A")
    assert ActiveTask([[1, 1], [0, 1]], [GLANCE], 1).state_names == ("0", "1")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sources": [GLANCE | {"p": [[0.6, 0.4], [0.4, 0.5]]}]}, r"glance: p\[1\] must sum to 1"),
        ({"sources": [GLANCE | {"p": [[1], [1], [1]]}]}, "p has 3 rows, but payoffs has 2"),
        ({"sources": [GLANCE | {"p": [[0.5, 0.5], [1]]}]}, r"p\[1\] has 1 entries"),
        ({"sources": [GLANCE, STARE | {"name": "Glance"}]}, "'glance' is used 2 times"),
        ({"sources": [GLANCE | {"name": "a b"}]}, "one word"),
        ({"sources": [{"name": "x", "p": GLANCE["p"]}]}, r"sources\[0\] has no cost"),
        ({"sources": [GLANCE | {"cost": -1}]}, "glance: cost must be"),
        ({"sources": []}, "sources must be a list"),
        ({"payoffs": [[1, 0], [0]]}, r"payoffs\[1\] has 1 entries"),
        ({"payoffs": [[1, 1], [1, 1]]}, "no difference"),
        ({"payoffs": [[1, 0]]}, "at least 2 rows"),
        ({"deadline": None}, "deadline is required"),
        ({"prior": [0.5, 0.6]}, "prior must sum to 1"),
        ({"prior": [1]}, "prior has 1 entries"),
        ({"choices": ["x", "y"]}, "list of 3 names"),
        ({"choices": ["x", "y", "NA"]}, "empty cell"),
        ({"choices": ["x", "y", "sample"]}, "other kind of action"),
        ({"cost": 0.1}, "unknown argument of an active task 'cost'"),
        ({"family": "item"}, "family must be one of"),
    ],
)
def test_a_bad_task_is_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        ActiveTask.from_dict(TASK.to_dict() | changes)


def test_bad_actions_and_options_are_refused():
    env = gym.make(ID, task=TASK).unwrapped
    env.reset(options={"target": 0, "stimuli": [2]})
    with pytest.raises(InputError, match=r"3 \(sample glance\) or 4 \(sample stare\), got 5"):
        env.step(5)
    with pytest.raises(InputError, match="is 2, which the source stare cannot show"):
        env.step(4)
    for options, message in (({"stimuli": [0]}, "need a target"), ({"target": 2}, "from 0 to 1")):
        with pytest.raises(InputError, match=message):
            env.reset(options=options)
