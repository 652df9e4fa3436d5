import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from active_tasks import GLANCE, STARE, action_values
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO

from hetevidence_gym import ActiveTask, InputError
from hetevidence_gym.agents import HetEvidenceVecEnv, RecurrentA2C, load_agent
from hetevidence_gym.experiments import analyses, evaluate, report
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.core.kinds_of_trials import as_active_trials
from hetevidence_gym.normative import InTurn, solve
from hetevidence_gym.wrappers import PreviousActionReward, SufficientState

ID = "HetEvidenceActive-v0"
# Choosing at once, or asking only one source, loses over 0.04. Its payoffs are all far from 0.
TASK = ActiveTask(
    np.array([[1, 0, 0, 0.6], [0, 1, 0, 0.6], [0, 0, 1, 0.6]]) + 50,
    [
        {"name": "a", "p": [[0.05, 0.95], [0.95, 0.05], [0.95, 0.05]], "cost": 0.02},
        {"name": "b", "p": [[0.95, 0.05], [0.05, 0.95], [0.95, 0.05]], "cost": 0.02},
    ],
    4,
)


def table(*rows):
    return pd.DataFrame(rows, columns=["sources", "stimuli", "choice"]).assign(
        samples=lambda each: each["stimuli"].str.split().str.len()
    )


@pytest.fixture(scope="module")
def agent():
    return RecurrentA2C("GruPolicy", gym.make(ID, task=TASK), seed=0, episodes=200_000).learn()


def test_our_agent_uses_both_sources_and_is_stored_whole(agent, tmp_path):
    for source in TASK.sources:
        assert solve(replace(TASK, sources=[source])).value < solve(TASK).value - 0.04
    played = evaluate(agent, TASK, 5_000)
    assert agent.uses_native_env
    assert (played.regret < 0.01, played.notes) == (True, [])
    agent.save(tmp_path / "agent.zip")
    again = load_agent(tmp_path / "agent.zip", gym.make(ID, task=TASK))
    assert again.task == TASK
    pd.testing.assert_frame_equal(evaluate(again, TASK, 5_000).trials, played.trials)
    again.learn(2_000, reset_num_timesteps=False)
    assert (again.reward_offset, again.reward_scale) == (50, 1)


def test_replay_gives_beliefs_chances_and_values(agent):
    steps = analyses.replay(agent, table(("a b", "0 0", "C"), ("", "", "D")), TASK)
    assert steps["action"].tolist() == [4, 5, 2, 3]
    assert steps["belief_C"].tolist() == pytest.approx([1 / 3, 0.95 / 1.95, 19 / 21, 1 / 3])
    assert steps.filter(regex="^p_").sum(axis=1).tolist() == pytest.approx([1] * 4)
    assert (steps["p_sample_b"][1] > 0.9, steps["p_c"][2] > 10 * steps["p_a"][2]) == (True, True)
    assert steps["value"][0] == pytest.approx(solve(TASK).value, abs=0.05)


def test_behind_a_wrapper_it_trains_and_replays_by_the_general_path():
    wrappers = [PreviousActionReward]
    model = RecurrentA2C("GruPolicy", HetEvidenceVecEnv(16, wrappers, task=TASK), seed=0).learn(600)
    assert not model.uses_native_env
    trials = table(("a b", "1 0", "C"), ("b b", "1 0", "C"))
    states = (
        analyses.replay(model, trials, TASK, wrappers=wrappers).filter(regex=r"^h\d").to_numpy()
    )
    _, state = model.predict(np.zeros(11, np.float32))
    _, state = model.predict(np.float32([0, 0, 0, 1, 0, 0, 0, 0, 0, 1, -0.02]), state)
    assert states[4] == pytest.approx(state[0].ravel(), abs=1e-5)


@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO, RecurrentPPO])
def test_stock_agents_train_and_are_scored(algorithm):
    task, recurrent = replace(TASK, payoffs=TASK.pay - 50), algorithm is RecurrentPPO
    wrappers = [] if recurrent else [SufficientState]
    own = {"policy_kwargs": {"lstm_hidden_size": 16}} if recurrent else {}
    env = HetEvidenceVecEnv(64, wrappers, task=task)
    settings = {"n_steps": 8, "batch_size": 512, "n_epochs": 4, "learning_rate": 0.01, "seed": 0}
    model = algorithm("MlpLstmPolicy" if recurrent else "MlpPolicy", env, **settings, **own)
    before = evaluate(model, task, 1_000, wrappers=wrappers)
    after = evaluate(model.learn(5_000), task, 1_000, wrappers=wrappers)
    assert after.regret < 0.7 * before.regret
    assert algorithm is not MaskablePPO or before.timeouts == 0


def test_a_function_is_scored_by_what_each_action_gave_up():
    values = action_values(TASK, TASK.hidden_priors, 4)
    played = evaluate(lambda _: 3, TASK, 50)
    assert (played.regret, played.accuracy) == (pytest.approx(values.max() - 50.6), 0)
    late = evaluate(lambda _: 4, TASK, 2_000)
    assert (late.timeouts, late.mean_samples) == (2_000, 4)
    assert late.value == pytest.approx(50 - 4 * 0.02, abs=4 * late.regret_se)


def test_regret_is_split_by_its_cause():
    task = ActiveTask(np.eye(2), [GLANCE | {"cost": 0.05}, STARE], 3)

    def at(*stimuli):
        joint = task.hidden_priors * np.array(STARE["p"])[:, list(stimuli)].prod(axis=1)
        return action_values(task, joint, 3 - len(stimuli))

    def lost(*trial):
        return analyses.regret_by_cause(table(trial), task).set_index("cause")["regret"].to_dict()

    none = dict.fromkeys(lost("", "", "A"), 0)
    assert lost("", "", "A") == pytest.approx(none | {"stopping too soon": at().max() - 0.5})
    assert lost("glance", "0", "") == pytest.approx(none | {"wrong source": at()[3] - at()[2]})
    right = 0.85**3 / (0.85**3 + 0.15**3)
    assert lost("stare stare stare", "0 0 0", "B") == pytest.approx(
        none | {"stopping too late": at(0, 0)[0] - at(0, 0)[3], "wrong choice": 2 * right - 1}
    )


def test_analyses_count_what_was_done():
    items = ActiveTask.items(3)
    looks = table(("A A B", "1 0 1", "B"), ("A A", "0 0", "C"))
    # Ranks looked at: a three-way tie, 1, a three-way tie less A's extra look; a tie, 3.
    ranks = analyses.looks_by_rank(looks, items)
    assert ranks["share"].tolist() == pytest.approx([2 / 5, 1 / 5, 2 / 5])
    use = analyses.source_use(looks, items).query("source == 'B' and share > 0")
    assert use[["step", "count", "share"]].to_numpy().tolist() == [[2, 1, 1]]

    sure = ActiveTask.sure_option([0.6, 0.9])
    trials = table(("", "0 1", "sure"), ("", "0 0", "A"), ("", "1 0", "sure"), ("", "1", "B"))
    trials = trials.drop(columns="sources").assign(target=["A:0.6", "B:0.6", "A:0.9", ""])
    use = analyses.sure_option_use(trials, sure)[["difficulty", "samples", "share"]]
    assert use.to_numpy().tolist() == [[0, 1, 0], [1, 2, 1], [2, 2, 0.5]]
    outcomes = analyses.sure_option_outcomes(trials, sure)["leader_right"]
    assert outcomes.tolist() == pytest.approx([0.5, (1.17 / 1.34 + 0.75) / 2])
    stops = analyses.confidence_at_stopping(trials, sure).set_index("step")
    assert stops.loc[1, ["confidence", "excess"]].tolist() == pytest.approx([0.75, 0.25])
    first = analyses.stops_by_belief(trials, sure).query("step == 1").sort_values("belief_B:0.9")
    assert first["p_stop"].tolist() == [0, 0.5]


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        (("a x", "0 0", "A"), "row 1: unknown source 'x'; expected a, b, c"),
        (("a b", "0 2", "A"), "row 1: the source b cannot show the stimulus '2'; it shows 0, 1"),
        (("c", "1", "A"), "the source c cannot show the stimulus '1'; it shows 0, 2"),
        (("a", "0.5", "A"), "cannot show the stimulus '0.5'"),
        (("c c", "0 2", "A"), "row 1: no hidden state of this task could show all"),
        (("a", "0 0", "A"), "samples is 2, but only 1 sources are listed"),
        (("a", "0", "E"), "choice is 'E', but must be A, B, C, D or empty"),
        (("a a a a a", "0 0 0 0 0", "A"), "from 0 to the deadline, 4"),
    ],
)
def test_a_trial_that_the_task_could_not_give_is_refused(trial, message):
    exact = {"name": "c", "p": [[1, 0, 0], [0, 0, 1], [0, 0, 1]], "cost": 0}
    with pytest.raises(InputError, match=message):
        as_active_trials(
            table(("a", "1", "A"), trial), replace(TASK, sources=[*TASK.sources, exact])
        )


@pytest.mark.slow
def test_from_a_design_to_a_sweep_that_resumes_and_its_report(tmp_path, capsys):
    design = tmp_path / "design.toml"
    design.write_text(
        "trials = 300\nseeds = 2\n[agent]\nepisodes = 500\n[task]\ndeadline = 4\n[[conditions]]\n"
        'name = "three"\ntask = {family = "options"}\n[[conditions]]\nname = "sure"\n'
        'task = {family = "sure_option", p = [0.6, 0.8]}\n'
    )

    def run(command):
        return main(command.replace("DESIGN", str(design)).split()), *capsys.readouterr()

    printed = json.loads(run("solve --design DESIGN --condition three --deadline 12 --json")[1])
    assert (printed["value"], printed["states"]) == (pytest.approx(0.666711, abs=1e-6), 455)
    assert run(f"sweep DESIGN --workers 1 --out {tmp_path}/sweep")[0] == 0
    assert "4 runs finished, 0 to do" in run(f"sweep DESIGN --out {tmp_path}/sweep")[2]
    page = report(tmp_path / "sweep").read_text("utf-8")
    regret = pd.read_csv(tmp_path / "sweep/summary.csv")["regret"][0]
    assert f"In “three”: the networks lost {regret:.2g} a trial" in page
    causes = pd.read_csv(tmp_path / "sweep/figures/regret_by_cause.csv")
    assert causes.query("panel == 'three'")["regret"].sum() == pytest.approx(regret)
    assert all(title in page for title in ("Where to stop", "Use of the sure option", "Far from"))

    agent = next(tmp_path.glob("sweep/runs/three-seed0*"))
    assert (
        json.loads(run(f"evaluate {agent} --deadline 2 --trials 50 --json")[1])["task"]["deadline"]
        == 2
    )
    for command, message in (
        (f"power --design DESIGN --out {tmp_path}/p", "try --effect group"),
        ("evaluate constant --design DESIGN --condition sure", "this needs a Task"),
        ("evaluate in-turn", "this rule is for an ActiveTask"),
        (f"train --design DESIGN --out {tmp_path}/t", "different kinds of stimuli"),
        ("solve --design DESIGN", "--condition must be one of three, sure"),
    ):
        status, _, errors = run(command)
        assert (status, message in errors) == (2, True), errors


def test_the_report_of_any_decider_says_where_it_looked(tmp_path):
    task = ActiveTask.items(3, deadline=7)
    played = evaluate(InTurn(task), task, 2_000)
    played.save(tmp_path / "rule")
    page = report(tmp_path / "rule").read_text("utf-8")
    leading = analyses.looks_by_rank(played.trials, task)["share"][:2].sum()
    assert f"{leading:.0%} of looks went to the two leading items" in page
    causes = analyses.regret_by_cause(played.trials, task).set_index("cause")["regret"]
    assert f"{causes.max() / played.regret:.0%}, came from asking the wrong source" in page
    own, best = played.trials["sources"].str.count("B").mean(), solve(task).mean_samples / 3
    assert f"{own:.2f} from B (optimum {best:.2f})" in page
