"""Anyone's agent on the cued env, with a cue and without."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

from hetevidence_gym import SAMPLE, InputError, Task
from hetevidence_gym.agents import HetEvidenceVecEnv, RecurrentA2C, load_agent
from hetevidence_gym.experiments import analyses, evaluate, evaluate_by_condition
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.normative import solve
from hetevidence_gym.wrappers import (
    ChargeForTime,
    PreviousActionReward,
    SufficientState,
    VectorChargeForTime,
    VectorSufficientState,
)

CONDITIONS = {
    "cheap": Task(cost=0.01, deadline=6),
    "dear": Task(cost=0.05, deadline=6, strength=0.5),
}
COSTS = {"cheap": Task(cost=0.01), "dear": Task(cost=0.05)}


def test_an_agent_that_reads_the_cue_has_no_regret_and_one_that_misreads_it_has():
    cues = gym.make("HetEvidenceCued-v0", conditions=CONDITIONS).unwrapped.cues
    policies = [solve(task).policy for task in CONDITIONS.values()]

    def reading(order):
        def act(seen):
            policy = policies[::order][seen[2:].argmax()]
            return policy.probabilities(round(float(seen[0]), 4), round(seen[1] * 10)).argmax()

        return evaluate_by_condition(act, cues, 100, wrappers=[SufficientState])

    right, wrong = reading(1), reading(-1)
    for name, task in CONDITIONS.items():
        assert right[name].task == task
        assert right[name].regret < 1e-9 and wrong[name].regret > 0.01
        assert right[name].notes == []


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("kind", ["vector_entry_point", "sync"])
def test_the_sufficient_state_sums_by_each_trials_own_condition(mode, kind):
    resets = {"autoreset_mode": mode}
    resets = {"vector_kwargs": resets} if kind == "sync" else resets
    env = VectorSufficientState(
        gym.make_vec("HetEvidenceCued-v0", 40, kind, conditions=CONDITIONS, **resets)
    )
    env.reset(seed=0)
    seen, *_, info = env.step(np.full(40, SAMPLE))
    weights = np.array([-0.9, -0.7, -0.5, -0.3, 0.3, 0.5, 0.7, 0.9])[info["stimulus"].astype(int)]
    assert seen[:, 0] == pytest.approx(weights * np.where(info["condition"], 0.5, 1))
    assert seen[:, 2:].tolist() == np.eye(2)[info["condition"]].tolist()
    *_, last = env.step(np.zeros(40, int))
    if mode == "SameStep":
        assert np.stack(last["final_obs"]) == pytest.approx(seen)


def test_time_is_charged_at_each_conditions_own_rate():
    timed = {name: Task(timing={"between": wait}) for name, wait in (("quick", 1), ("slow", 10))}
    many = VectorChargeForTime(
        gym.make_vec("HetEvidenceCued-v0", 2_000, conditions=timed, autoreset_mode="SameStep")
    )
    many.reset(seed=0)
    for _ in range(5):
        _, net, *_, info = many.step(np.zeros(2_000, int))
    for condition in (0, 1):  # at one shared rate, these would be +0.4 and -0.4
        assert abs(net[info["final_info"]["condition"] == condition].mean()) < 0.06
    one = ChargeForTime(gym.make("HetEvidenceCued-v0", conditions=timed))
    for name in timed:
        one.reset(options={"condition": name, "target": 0})
        assert one.step(0)[1] == 1
    assert one.rate == pytest.approx((1 + 0.1) / 2)


def test_a_stock_agent_is_scored_by_condition():
    env = HetEvidenceVecEnv(4, [PreviousActionReward], conditions=CONDITIONS)
    model = PPO("MlpPolicy", env, seed=0)
    with pytest.raises(InputError, match="HetEvidenceCued-v0, use evaluate_by_condition"):
        evaluate(model, CONDITIONS["dear"])
    with pytest.raises(InputError, match="use evaluate_by_condition"):
        evaluate(model, env.native.cues)
    scores = evaluate_by_condition(model, env.native.cues, 4_000, wrappers=[PreviousActionReward])
    for name, task in CONDITIONS.items():
        # Untrained, it takes each action a third of the time: a guess, after half a sample.
        assert scores[name].value == pytest.approx(0.5 - task.cost / 2, abs=0.015)


def test_an_empty_cue_is_no_cue(tmp_path):
    env = gym.make("HetEvidenceCued-v0", conditions=COSTS, cue=[])
    assert env.observation_space == gym.make("HetEvidence-v0").observation_space
    assert not env.reset(seed=0, options={"condition": "dear"})[0].any()
    assert env.step(SAMPLE)[1] == -0.05
    RecurrentA2C("GruPolicy", env, seed=0, hidden_size=8).learn(3_000).save(tmp_path / "agent")
    model = load_agent(tmp_path / "agent.zip")
    scores = evaluate_by_condition(model, model.cues, 300)
    assert scores["cheap"].trials.equals(scores["dear"].trials)
    assert scores["dear"].optimal_value == solve(COSTS["dear"]).value
    for score in (*scores.values(), evaluate(model, COSTS["dear"], 100)):
        assert "optimum of a decider who knows the condition" in score.notes[-1]
    assert model.for_condition(Task(cost=0.3)).policy.gru.weight_ih_l0.equal(
        model.policy.gru.weight_ih_l0
    )
    with pytest.raises(InputError, match="would give away the condition"):
        SufficientState(gym.make("HetEvidenceCued-v0", conditions=CONDITIONS, cue=[]))


def test_the_command_trains_without_a_cue_and_says_against_what(tmp_path, capsys):
    arguments = "train --design examples/design.toml --cue none --steps 2000 --trials 100 --out"
    assert main([*arguments.split(), str(tmp_path / "out")]) == 0
    said = capsys.readouterr().err
    assert "knows the condition" in said and "train for longer" not in said
    assert load_agent(tmp_path / "out").observation_space.shape == (8,)


def test_an_agent_with_other_actions_is_refused():
    task, env = Task(), gym.make("HetEvidence-v0")
    env = gym.wrappers.TransformAction(env, lambda action: min(action, 2), gym.spaces.Discrete(4))
    model = RecurrentA2C("GruPolicy", env, hidden_size=4)
    trials = evaluate(solve(task).policy, task, 5).trials
    for use in (lambda: analyses.replay(model, trials, task), lambda: evaluate(model, task)):
        with pytest.raises(InputError, match=r"actions are Discrete\(4\), but .* Discrete\(3\)"):
            use()
