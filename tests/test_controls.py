"""Claims about networks: the known answer on one built by hand, and none on untrained ones."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

from hetevidence_gym import InputError, Task
from hetevidence_gym.agents import Cell, RecurrentA2C
from hetevidence_gym.agents.surgery import with_units_held
from hetevidence_gym.experiments import analyses, evaluate
from hetevidence_gym.experiments.analyses import controls
from hetevidence_gym.experiments.analyses import interventions as pushes
from hetevidence_gym.experiments.analyses.interventions import random_turns
from hetevidence_gym.experiments.reports.controlled import Claim
from hetevidence_gym.normative import FixedSamples

TASK = Task(cost=0.01, deadline=12)
SCALE, BOUND, SHARPNESS = 0.01, 1.45, 4.0
MADE_UP = np.array([0.5, -0.9, 0.3, 0.7, -0.5, 0.9, -0.7, -0.3])


def network(seed=0, **settings):
    env = gym.make("HetEvidence-v0", task=TASK)
    return RecurrentA2C("GruPolicy", env, seed=seed, **{"hidden_size": 8} | settings)


def hand_built(weights=TASK.source.weights_log10, fall=0.0):
    """Unit 0 adds up `weights`, and unit 1 counts samples. Its soft bound falls at each."""
    model = network(cell="rnn")
    with torch.no_grad():
        cell = Cell(model).module
        for each in cell.parameters():
            each.zero_()
        cell.weight_hh_l0[:2, :2] = torch.eye(2)
        cell.weight_ih_l0[0], cell.weight_ih_l0[1] = SCALE * torch.tensor(weights), SCALE / 10

    def logits(hidden):
        lead, bound = hidden[:, 0] / SCALE, BOUND - fall * hidden[:, 1] * 10 / SCALE
        return SHARPNESS * torch.stack([-lead - bound, lead - bound, 0 * lead], dim=1)

    model.policy.logits = logits
    return model


@pytest.fixture(scope="module")
def trials():
    return evaluate(FixedSamples(TASK, 6), TASK, 600).trials


def moves_of(agent, trials):
    points = analyses.slow_points(agent, analyses.replay(agent, trials, TASK), TASK, 3)
    return analyses.stimulus_moves(agent, points, TASK)


@pytest.mark.parametrize(
    "weights", [TASK.source.weights_log10, -TASK.source.weights_log10, MADE_UP]
)
def test_moves_are_the_weights_that_the_policy_uses_whatever_the_truth(weights, trials):
    centred = weights - weights @ (TASK.source.p_a + TASK.source.p_b) / 2
    moves = moves_of(hand_built(weights), trials)
    assert moves["policy_move_log10"].to_numpy() == pytest.approx(
        2 * SHARPNESS * centred / np.log(10), abs=0.02
    )
    assert np.corrcoef(moves["move_log10"], weights)[0, 1] > 0.999
    assert moves["move_log10"].abs().max() == pytest.approx(0.9, abs=0.2)


def test_untrained_networks_show_no_weights_and_no_push(trials):
    agents = [network(seed, hidden_size=32) for seed in range(12)]
    tables = [moves_of(each, trials) for each in agents]
    r = np.array([each["move_log10"].corr(each["true_log10"]) for each in tables])
    assert abs(r.mean()) < 0.35
    assert r.max() < 0.95
    pushed = analyses.causal_push(agents[0], analyses.replay(agents[0], trials, TASK), TASK)
    assert pushed["change_in_p_stop"].abs().max() < 0.005


def test_a_push_does_what_more_evidence_would_and_an_unread_clock_does_nothing(trials):
    steps = analyses.replay(agent := hand_built(), trials, TASK)
    table = analyses.causal_push(agent, steps, TASK).set_index(["axis", "push"])
    lead = steps["evidence_log10"][steps["step"] >= 2].round(9).to_numpy()

    def p_stop(lead):
        return expit(np.logaddexp(SHARPNESS * (lead - BOUND), SHARPNESS * (-lead - BOUND)))

    for push in (-1, 0.5, 1):
        expected = (p_stop(lead + 0.4 * push * np.sign(lead)) - p_stop(lead)).mean()
        assert table["change_in_p_stop"]["evidence", push] == pytest.approx(expected, abs=0.002)
    assert table.loc["time", "change_in_p_stop"].abs().max() < 0.002
    assert table["high"]["random", 1] < table["change_in_p_stop"]["evidence", 1]


def test_a_turn_keeps_lengths_and_is_shared():
    rng = np.random.default_rng(0)
    states, moves = rng.normal(size=(50, 3)) * [1, 1, 0], rng.normal(size=(4, 3))[[0, 0, 1, 2]]
    for as_states_vary in (True, False):
        turned = random_turns(states, rng, 1, as_states_vary)[0](moves)
        assert np.linalg.norm(turned, axis=1) == pytest.approx(np.linalg.norm(moves, axis=1))
        assert turned[0] == pytest.approx(turned[1])
        assert (np.abs(turned[:, 2]).max() < 1e-6) == as_states_vary


def test_an_intervention_carries_on_to_later_steps():
    def add_at_the_start(states, step):
        return states + np.outer(step == 0, np.eye(8)[0]) * SCALE * 0.6

    def sum_afresh(states, evidence_log10, previous, observation):
        assert states[:, 0] == pytest.approx(SCALE * evidence_log10, abs=1e-4)
        assert states == pytest.approx(Cell(agent).step(previous, observation))
        return states

    agent = hand_built()
    assert evaluate(agent, TASK, 200, greedy=True, intervene=sum_afresh).mean_samples > 3
    table = evaluate(agent, TASK, 2_000, greedy=True, intervene=add_at_the_start).trials
    sums = table["stimuli"].map(
        lambda text: TASK.source.weights_log10[[*map(int, text.split())]].sum()
    )
    assert sums[table["choice"] == "B"].min() == pytest.approx(0.9)
    assert sums[table["choice"] == "A"].max() == pytest.approx(-2.1)
    with pytest.raises(InputError, match="argument of intervene"):
        evaluate(agent, TASK, 10, intervene=lambda states, time: states)
    with pytest.raises(InputError, match="finite states"):
        evaluate(agent, TASK, 10, intervene=lambda states: states[:, :2])


def test_controls_beside_the_networks():
    def weights(agent, points, task, turn):
        moves = analyses.stimulus_moves(agent, points, task, turn)
        return moves["move_log10"].corr(moves["true_log10"])

    agents = [hand_built(), hand_built(0.9 * TASK.source.weights_log10 + 0.2 * MADE_UP)]
    own = [
        np.corrcoef(each.policy.cell.weight_ih_l0[0].detach(), TASK.source.weights_log10)[0, 1]
        for each in agents
    ]
    table = analyses.with_controls(weights, agents, trials=200, draws=3).set_index("network")
    assert table["value"]["trained"] == pytest.approx(np.mean(own), abs=1e-3)
    assert table["high"]["trained"] - np.mean(own) == pytest.approx(
        12.706 * np.ptp(own) / 2, rel=0.05
    )
    assert table["share_as_large"]["untrained"] == 0
    assert table["seeds"].tolist() == [2] * 4

    table = analyses.with_controls(analyses.linear_readout, agents[:1], trials=500, draws=2)
    r2 = table[table["quantity"] == "log odds"].set_index("network")["r2"]
    assert (r2["trained"] > 0.999, abs(r2["shuffled labels"]) < 0.02) == (True, True)
    with pytest.raises(InputError, match="argument of the analysis"):
        analyses.with_controls(lambda model: 0, agents)


def test_a_control_that_always_does_as_well_is_said_to():
    table = analyses.with_controls(
        lambda task: {"cost": -task.cost}, [hand_built()], trials=20, draws=1
    )
    assert table[["network", "value"]].to_numpy().tolist() == [
        ["trained", -0.01],
        ["untrained", -0.01],
    ]
    assert table["share_as_large"][1] == 1


@pytest.mark.parametrize(
    ("untrained", "said"),
    [([0.1, 0.2], "in all 2 networks"), ([0.1, 0.95], "only 1 of 2"), ([0.85, 1.0], "no sign of")],
)
def test_a_panels_sentence_follows_the_comparison(untrained, said):
    text = Claim("R", float).sentence(
        pd.DataFrame({"trained": [0.9, 0.99], "untrained": untrained})
    )
    assert text.startswith(f"R is 0.90 to 0.99, against {untrained[0]:.2f} to {untrained[1]:.2f} ")
    assert said in text


def test_a_push_in_time_does_what_later_steps_would_as_far_as_trials_went(trials):
    steps = analyses.replay(agent := hand_built(fall=0.1), trials, TASK)
    table = analyses.causal_push(agent, steps, TASK).query("axis == 'time'")
    lead, step = steps.query("step >= 2")[["evidence_log10", "step"]].to_numpy().T

    def p_stop(step):
        bound = BOUND - 0.1 * step.clip(2, 6)
        return expit(np.logaddexp(SHARPNESS * (lead - bound), SHARPNESS * (-lead - bound)))

    assert table["push"].tolist() == [-1, -0.5, 0, 0.5, 1]
    expected = [(p_stop(step + later) - p_stop(step)).mean() for later in (-4, -2, 0, 2, 4)]
    assert table["change_in_p_stop"].to_numpy() == pytest.approx(expected, abs=0.001)
    late = steps.query("step == 3")
    assert [len(analyses.causal_push(agent, late[:count], TASK)) for count in (9, 10)] == [0, 20]


def test_the_random_rows_of_a_push_sum_up_twenty_turns(trials, monkeypatch):
    factors = np.linspace(-1, 1.5, 20)
    turns = {0: [], 20: [lambda moves, by=by: by * moves for by in factors]}
    monkeypatch.setattr(pushes, "random_turns", lambda _states, _rng, count: turns[count])
    steps = analyses.replay(agent := hand_built(), trials[:30], TASK)
    table = analyses.causal_push(agent, steps, TASK).set_index(["axis", "push"])
    lead = steps.query("step >= 2")["evidence_log10"].round(9).to_numpy()
    moves = (lead + 0.4 * np.sign(lead)).clip(lead.min(), lead.max()) - lead
    leads = lead + np.append(0, factors)[:, None] * moves
    p_stop = expit(np.logaddexp(SHARPNESS * (leads - BOUND), SHARPNESS * (-leads - BOUND)))
    changes = (p_stop[1:] - p_stop[0]).mean(axis=1)
    expected = [changes.mean(), *np.quantile(changes, (0.025, 0.975))]
    assert table.loc["random", 1].tolist() == pytest.approx(expected, abs=2e-4)
    turned = analyses.causal_push(agent, steps, TASK, turn=lambda moves: 0 * moves)
    assert (len(turned), turned["change_in_p_stop"].abs().max()) == (10, 0)


def test_each_control_is_drawn_as_often_as_asked_and_differs_in_one_thing():
    seen, agent = [], hand_built()

    def recorded(network, steps, trials, turn):
        sum_is_held = np.corrcoef(steps["h0"], steps["evidence_log10"])[0, 1] > 0.9999
        move = turn(np.eye(8)[:1])[0]
        kind = "same" if move[0] == 1 else "along" if np.abs(move[2:]).max() < 1e-3 else "anywhere"
        seen.append((network is agent, bool(sum_is_held), kind))
        return pd.DataFrame({"what": ["trials"], "size": [len(trials)]})

    table = analyses.with_controls(recorded, [agent], by="what", value="size", trials=21, draws=2)
    drawn = [(False, False, "same"), (True, False, "same")]
    drawn += [(True, True, "anywhere"), (True, True, "along")]
    assert seen == [(True, True, "same"), *drawn * 2]
    assert (table["what"].tolist(), table["size"].tolist()) == (["trials"] * 5, [21] * 5)
    seen.clear()
    by_default = analyses.with_controls(lambda trials: seen.append(0) or len(trials), [agent])
    assert (len(seen), by_default["value"].tolist()) == (6, [2_000, 2_000])
    with pytest.raises(InputError, match="draws must be a whole number from 1 to 1,000,"):
        analyses.with_controls(recorded, [agent], draws=0)
    with pytest.raises(InputError, match="column 'size'"):
        analyses.with_controls(analyses.linear_readout, [agent], value="size", trials=20)


@pytest.mark.parametrize(("own", "asked", "used"), [(3, None, 3), (3, 4, 4), (None, None, 0)])
def test_an_untrained_network_has_the_weights_that_its_seed_begins_with(own, asked, used):
    fresh = controls.untrained_like(network(own), asked).policy.cell.weight_hh_l0
    assert torch.equal(fresh, network(used).policy.cell.weight_hh_l0)


def test_a_lesion_holds_each_unit_at_its_mean_and_adds_up_both_errors(trials):
    agent = network(hidden_size=2)
    steps = analyses.replay(agent, trials[:20], TASK).assign(h1=[0.0, 1.0] * 70)
    table = analyses.unit_lesions(agent, steps, TASK, trials=50)
    intact, held = (
        evaluate(each, TASK, 50) for each in (agent, with_units_held(agent, [1], [0.5]))
    )
    added, half = held.regret - intact.regret, 1.959964 * np.hypot(held.regret_se, intact.regret_se)
    assert table["units"].tolist() == ["0", "1"]
    assert table.iloc[1, 1:].tolist() == pytest.approx(
        [held.regret, added, added - half, added + half, 0]
    )
    for given, message in (({"units": [2]}, "0 to 1,"), ({"trials": 1}, "2 to 10,000,000,")):
        with pytest.raises(InputError, match=f"from {message}"):
            analyses.unit_lesions(agent, steps, TASK, **given)


def test_an_intervention_is_told_the_sum_at_each_samples_own_strength():
    task, told = Task(deadline=3, min_samples=3, strength=[1, 2, 4]), []

    def listen(states, step, evidence_log10, previous, unused=None):
        told.append((step[0], evidence_log10[0], previous.any()))
        return states

    (stimuli,) = evaluate(hand_built(), task, 1, intervene=listen).trials["stimuli"]
    weights = TASK.source.weights_log10[[*map(int, stimuli.split())]] * [1, 2, 4]
    expected = np.column_stack([range(4), [0, *weights.cumsum()], [0, 0, 1, 1]])
    assert np.array(told) == pytest.approx(expected)


def test_a_push_goes_away_from_where_the_sides_pay_the_same(trials):
    leaning = Task(cost=0.01, deadline=12, prior_b=10 / 11)  # they do at a sum of -1
    steps = analyses.replay(agent := hand_built(), trials[:100], TASK).query("step >= 2")
    steps = steps[steps["evidence_log10"].between(-0.95, 0.95)]
    moved = []
    analyses.causal_push(agent, steps, leaning, turn=lambda moves: moved.append(moves) or moves)
    assert moved[4][:, 0].min() > -1e-6
    assert np.median(moved[4][:, 0]) == pytest.approx(0.4 * SCALE, rel=0.01)
