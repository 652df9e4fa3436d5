"""One network, many conditions."""

import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from hetevidence_gym import SAMPLE, InputError, Task
from hetevidence_gym.agents import Cell, HetEvidenceVecEnv, RecurrentA2C, load_agent
from hetevidence_gym.experiments import evaluate, fit, report
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.normative import BoundRule

ID = "HetEvidenceCued-v0"
COSTS = {"cheap": Task(cost=0.01, deadline=10), "dear": {"cost": 0.06, "deadline": 10}}
UNLIKE = {
    "plain": Task(deadline=3),
    "changing": Task(hazard=0.2, strength=2, reward=2, deadline=6, at_deadline="blank"),
    "timed": Task(cost=0, prior_b=0.3, deadline=8, timing={"sample": 1, "between": 4}),
}


@pytest.mark.parametrize(("conditions", "cue"), [(UNLIKE, "one-hot"), (COSTS, ["cost"])])
def test_it_passes_both_checkers_and_pickles(conditions, cue):
    env = gym.make(ID, conditions=conditions, cue=cue).unwrapped
    check_env(env, skip_render_check=True)
    sb3_check_env(env, skip_render_check=True)
    many = pickle.loads(pickle.dumps(gym.make_vec(ID, 5, conditions=conditions, cue=cue)))
    assert many.single_observation_space == env.observation_space
    assert many.reset(seed=0)[0] in many.observation_space


@pytest.mark.parametrize("mode", ["native", "sync"])
def test_each_condition_keeps_its_own_rules(mode):
    count = 30_000 if mode == "native" else 1_500
    options = {} if mode == "native" else {"vectorization_mode": mode}
    envs = gym.make_vec(ID, count, conditions=UNLIKE, **options)
    observation, info = envs.reset(seed=0)
    condition, rules = info["condition"], [BoundRule(task, 0.8) for task in UNLIKE.values()]
    states, running, totals = [None] * 3, np.ones(count, bool), np.zeros((2, count))
    while running.any():
        assert (observation[running, 8:].argmax(axis=1) == condition[running]).all()
        acts = [r.predict(observation[:, :8], s) for r, s in zip(rules, states, strict=True)]
        states = [state for _, state in acts]
        observation, reward, ended, _, info = envs.step(np.choose(condition, [a for a, _ in acts]))
        totals += running * np.stack([reward, info["seconds"]])
        running &= ~ended
    for index, rule in enumerate(rules):
        reward, seconds = totals[:, condition == index]
        assert len(reward) / count == pytest.approx(1 / 3, abs=0.04)
        assert reward.mean() == pytest.approx(
            rule.behaviour.value, abs=4 * reward.std() / len(reward) ** 0.5
        )
        assert seconds.mean() == pytest.approx(rule.behaviour.mean_seconds or 0, rel=0.05)


def test_a_same_step_reset_shows_the_new_trials_cue():
    envs = gym.make_vec(ID, 200, conditions=COSTS, autoreset_mode="SameStep")
    _, before = envs.reset(seed=0)
    observation, *_, info = envs.step(np.zeros(200, int))
    assert (info["final_obs"][:, 8:].argmax(axis=1) == before["condition"]).all()
    assert (observation[:, 8:].argmax(axis=1) == info["condition"]).all()
    assert (info["condition"] != before["condition"]).any()


@pytest.fixture(scope="module")
def agent():
    env = gym.make(ID, conditions=COSTS, cue="cost")
    return RecurrentA2C("GruPolicy", env, seed=0, hidden_size=32).learn()


@pytest.mark.slow
def test_one_network_learns_both_and_a_cost_between(agent, tmp_path):
    assert agent.uses_native_env
    agent.save(tmp_path / "cued")
    loaded, between = load_agent(tmp_path / "cued"), Task(cost=0.025, deadline=10)
    deciders = [loaded.for_condition(each) for each in ("cheap", between, "dear")]
    scores = [evaluate(each, each.task, 5_000, greedy=True) for each in deciders]
    assert max(each.regret for each in scores) < 0.005
    assert scores[0].mean_samples > scores[1].mean_samples + 0.5 > scores[2].mean_samples + 1


def test_the_built_in_cue_is_the_cue(agent):
    env = gym.make(ID, conditions=COSTS, cue="cost")
    seen = [env.reset(seed=0, options={"condition": "dear"})[0], env.step(SAMPLE)[0]]
    cued, plain, states = Cell(agent), Cell(agent.for_condition("dear")), np.zeros((2, 1, 32))
    for each in seen:
        states = cued.step(states[0], each[None]), plain.step(states[1], each[None, :8])
    assert states[0] == pytest.approx(states[1], abs=1e-5)


def test_a_wrapped_cued_env_takes_the_general_path():
    env = HetEvidenceVecEnv(8, max_episode_steps=30, conditions=UNLIKE)
    model = RecurrentA2C("GruPolicy", env, seed=0, hidden_size=4).learn(300)
    assert not model.uses_native_env
    assert model.for_condition("timed").task == UNLIKE["timed"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: gym.make(ID), "conditions must be"),
        (lambda _: gym.make(ID, conditions=COSTS, cue="deadline"), "same deadline"),
        (lambda _: gym.make(ID, conditions=COSTS | {"x": {}}, cue="cost"), "tell them apart"),
        (
            lambda _: gym.make(ID, conditions=COSTS | {"x": {"evidence": "gaussian"}}),
            "different kinds",
        ),
        (lambda agent: agent.for_condition("deer"), "Did you mean 'dear'"),
        (lambda agent: agent.for_condition(Task(cost=0.02)), "does not give"),
        (lambda agent: evaluate(agent, COSTS["cheap"]), "for_condition"),
    ],
)
def test_mistakes_are_named(call, message, agent):
    with pytest.raises(InputError, match=message):
        call(agent)


@pytest.mark.slow
def test_from_a_design_to_a_report_and_a_fit(tmp_path, capsys):
    design, out = tmp_path / "design.toml", tmp_path / "out"
    design.write_text(
        "[task]\ndeadline = 5\n"
        + "".join(f'[[conditions]]\nname = "c{n}"\ntask = {{ cost = 0.0{n} }}\n' for n in (1, 4))
    )
    small = ["--steps", "150000", "--set", "hidden_size=6", "--trials", "600"]
    assert main(["train", "--design", str(design), "--cue", "cost", "--out", str(out), *small]) == 0
    capsys.readouterr()
    asked = ["--condition", "c1", "--cost", "0.02", "--trials", "100", "--json"]
    assert main(["evaluate", str(out), *asked]) == 0
    assert json.loads(capsys.readouterr().out)["task"]["cost"] == 0.02
    page = report(out, everything=True).with_name("inside.html").read_text("utf-8")
    for title in ("Where the state is slow", "Without each unit", "As a subject"):
        assert title in page

    task = Task(cost=0.04, deadline=5)
    trials = evaluate(BoundRule(task, 0.8, 0.2), task, 300).trials
    found = fit(trials, {"c4": task}, agent=out, models=["constant"], flaws=False, held_out=False)
    assert "network" in set(found.models["model"])
    assert not [each for each in found.warnings if "trained on a task that differs" in each]
