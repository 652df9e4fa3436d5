"""Each kind of task goes through everything that is written for any task."""

import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

from hetevidence_gym import ActiveTask, BlockTask, Cues, Task
from hetevidence_gym.agents import RecurrentA2C, load_agent
from hetevidence_gym.experiments import Analysis, analyses, demonstrations, evaluate, report
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.core.trials import as_any_trials
from hetevidence_gym.normative import solve

BEADS = {"kind": "table", "p_a": [0.7, 0.3], "p_b": [0.3, 0.7]}
ACTIVE = ActiveTask.items(count=2, deadline=3)
TASKS = {
    "plain": Task(cost=0.02, deadline=4),
    "active": ACTIVE,
    "blocks": BlockTask(Task(cost=0.02, deadline=3, evidence=BEADS), trials=4),
    "cued": Cues.of({"cheap": Task(0.01, 4), "dear": Task(0.1, 3)}, "one-hot"),
    "cued active": Cues.of({"long": ACTIVE, "short": ActiveTask.items(2, deadline=1)}, "one-hot"),
}
every_kind = pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps("none" if value is None else value)


@every_kind
def test_from_the_checker_to_a_report(task, tmp_path, capsys):
    env = gym.make("HetEvidence-v0", task=task)
    check_env(env.unwrapped)

    optimum = solve(task)
    best = evaluate(optimum.policy, task, 4_000)
    assert best.regret == pytest.approx(0, abs=1e-9)
    shown = demonstrations(task, 4_000)
    assert shown.beliefs[shown.mask].sum(axis=1) == pytest.approx(1, abs=1e-5)
    earned = as_any_trials(best.trials, task).returns
    assert earned.mean() == pytest.approx(optimum.value, abs=4 * earned.std() / 4_000**0.5)

    model = RecurrentA2C("GruPolicy", env, seed=0, hidden_size=16)
    untrained = evaluate(model, task, 2_000).regret
    trained = evaluate(model.learn(100_000), task, 2_000)
    assert trained.regret < untrained / 2
    steps = analyses.replay(model, trained.trials, task)
    assert len(steps) == trained.trials["samples"].sum() + 2_000
    assert analyses.linear_readout(steps)["r2"].median() > 0.5
    assert evaluate(model, task, 2_000, intervene=lambda states: 0 * states).regret > trained.regret
    controlled = analyses.with_controls(analyses.critic_values, [model], trials=200, draws=1)
    assert set(controlled["network"]) == {"trained", "untrained", "shuffled labels"}

    (file := tmp_path / "sweep.toml").write_text(
        f"trials = 500\ntask = {toml(task.stated())}\n[agent]\nepisodes = 2000\nhidden_size = 8\n"
    )
    assert main(["solve", "--design", str(file), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["value"] == pytest.approx(optimum.value)
    assert main(["sweep", str(file), "--out", str(tmp_path / "out"), "--workers", "1"]) == 0
    assert load_agent(next(tmp_path.glob("out/runs/*"))).task == task

    def lengths(trials, task):
        return trials["samples"].value_counts().reset_index()

    page = report(tmp_path / "out", analyses=[Analysis("Mine", "", lengths, "samples", "count")])
    assert "Mine" in page.read_text("utf-8")
    assert pd.read_csv(tmp_path / "out/figures/own_mine.csv")["count"].sum() == 500


@every_kind
def test_info_has_the_same_keys_at_every_step_and_hides_the_target(task):
    env, rng = gym.make("HetEvidence-v0", task=task), np.random.default_rng(0)
    keys = env.reset(seed=0)[1].keys()
    for _ in range(200):
        action = int(rng.integers(env.action_space.n))
        assert env.unwrapped.state() in env.unwrapped.state_space
        *_, terminated, _, info = env.step(action)
        assert info.keys() == keys
        if action >= task.actions.first_source and info["samples"] and not terminated:
            assert info["target"] == -1
        if terminated:
            assert info["target"] >= 0
            assert env.reset()[1].keys() == keys


@every_kind
def test_without_autoreset_only_the_masked_envs_start_again(task):
    envs = gym.make_vec("HetEvidence-v0", 6, autoreset_mode="Disabled", task=task)
    envs.reset(seed=0)
    before = envs.step(np.full(6, task.actions.first_source))[0]
    mask = np.arange(6) < 2
    after, info = envs.reset(options={"reset_mask": mask})
    assert np.array_equal(after[~mask], before[~mask])
    assert info["samples"].tolist() == [0, 0, 1, 1, 1, 1]
