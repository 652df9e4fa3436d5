"""The options of `reset`."""

import gymnasium as gym
import numpy as np
import pytest
from tasks import BEADS

from hetevidence_gym import CHOOSE_B, SAMPLE, InputError, Task
from hetevidence_gym.agents import HetEvidenceVecEnv
from hetevidence_gym.experiments import evaluate
from hetevidence_gym.normative import solve

CONDITIONS = {"cheap": Task(cost=0.01), "dear": Task(cost=0.04, strength=2)}
MODES = ["vector_entry_point", "sync"]


@pytest.mark.parametrize(
    "task",
    [Task(deadline=6), Task(evidence="gaussian"), Task(evidence="tokens"), Task(hazard=0.3)],
)
def test_a_trial_table_can_be_played_again(task):
    env = gym.make("HetEvidence-v0", task=task)
    for row in evaluate(solve(task).policy, task, trials=30).trials.itertuples():
        env.reset(seed=row.trial, options={"target": row.target, "stimuli": row.stimuli})
        shown = [env.step(SAMPLE)[4]["stimulus"] for _ in range(row.samples)]
        assert shown == [float(word) for word in row.stimuli.split()]
        assert env.step(CHOOSE_B)[1] == (row.target == "B")


def drawn(options, steps, **task):
    env = gym.make_vec("HetEvidence-v0", 20_000, **task)
    env.reset(seed=0, options=options)
    shown = [env.step(np.full(20_000, SAMPLE))[4]["stimulus"] for _ in range(steps)]
    return np.array(shown), env.step(np.full(20_000, CHOOSE_B))[4]["target"]


def test_what_is_not_given_follows_by_bayes_rule():
    shown, target = drawn({"stimuli": [1, 1]}, 3, evidence=BEADS, prior_b=0.2)
    p_b = 0.2 * 0.49 / (0.2 * 0.49 + 0.8 * 0.09)
    assert (shown[:2] == 1).all()
    assert target.mean() == pytest.approx(p_b, abs=0.012)
    assert shown[2].mean() == pytest.approx(0.3 + 0.4 * p_b, abs=0.012)

    shown, target = drawn({"stimuli": [1, 1], "target": 0}, 3, evidence=BEADS, difficulty=[0, 1])
    informative = 0.09 / (0.09 + 0.25)
    assert not target.any()
    assert shown[2].mean() == pytest.approx(0.5 - 0.2 * informative, abs=0.012)


def test_tokens_follow_a_given_target():
    shown, target = drawn({"target": "A"}, 3, evidence={"kind": "tokens", "count": 3})
    assert not target.any()
    assert np.bincount(shown.sum(axis=0).astype(int)) / 20_000 == pytest.approx(
        [0.25, 0.75], abs=0.01
    )
    with pytest.raises(InputError, match="2 stimuli given to reset have run out"):
        drawn({"stimuli": [0, 1]}, 3, evidence="tokens")


@pytest.mark.parametrize("mode", MODES)
def test_options_hold_for_the_first_trial_of_every_cued_env(mode):
    env = gym.make_vec("HetEvidenceCued-v0", 60, mode, conditions=CONDITIONS)
    options = {"condition": "dear", "target": 0, "stimuli": [7]}
    observations, _ = env.reset(seed=0, options=options)
    assert (observations[:, -2:] == (0, 1)).all()
    _, rewards, *_, info = env.step(np.full(60, SAMPLE))
    assert (rewards == -0.04).all() and (info["stimulus"] == 7).all()
    assert not env.step(np.full(60, CHOOSE_B))[1].any()
    env.step(np.full(60, SAMPLE))
    info = env.step(np.full(60, SAMPLE))[4]
    assert len(set(info["condition"])) == 2 and len(set(info["stimulus"])) > 4
    assert options == {"condition": "dear", "target": 0, "stimuli": [7]}


def test_sb3s_options_reach_the_env():
    env = HetEvidenceVecEnv(50)
    env.set_options({"target": 1})
    env.reset()
    assert env.step(np.full(50, CHOOSE_B))[1].all()
    env.reset()
    assert not env.step(np.full(50, CHOOSE_B))[1].all()
    env.set_options([{"target": slot % 2} for slot in range(50)])
    with pytest.raises(InputError, match="one dict"):
        env.reset()


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targte": 0}, "unknown option of reset 'targte'. Did you mean 'target'"),
        ({"condition": "dear"}, "unknown option of reset 'condition'"),
        ({"target": 2}, "target must be 0 or 'A'"),
        ({"target": [0]}, "target must be 0 or 'A'"),
        ({"stimuli": [0, 8]}, r"stimuli\[1\] is 8, which this task cannot show"),
        ({"stimuli": [0] * 4}, "stimuli has 4 entries, but the deadline is 3"),
        ({"stimuli": "1 red"}, "stimuli: .*'red'"),
        ({"stimuli": 3}, "stimuli must be a list"),
        ([0], "options must be a dict"),
    ],
)
def test_other_options_are_refused(make, options, message):
    with pytest.raises(InputError, match=message):
        make("HetEvidence-v0", deadline=3).unwrapped.reset(options=options)
