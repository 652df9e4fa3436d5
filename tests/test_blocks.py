"""Blocks of trials with a hidden prior: the env, the ideal learner, the agent and the report."""

import itertools
import json
import tracemalloc

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

from hetevidence_gym import CHOOSE_A, SAMPLE, BlockTask, InputError, Task
from hetevidence_gym.agents import RecurrentA2C, load_agent
from hetevidence_gym.experiments import analyses, evaluate, fit, report
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.core.intervals import clustered_means
from hetevidence_gym.normative import solve
from hetevidence_gym.wrappers import SufficientState

BEADS = {"kind": "table", "p_a": [0.65, 0.35], "p_b": [0.35, 0.65]}
TASK = BlockTask(Task(evidence=BEADS, cost=0.02, deadline=8), [0.1, 0.9], 0.05, 20)
SHORT = BlockTask(Task(evidence=BEADS, cost=0.02, deadline=3), [0.1, 0.9], 0.1, 5)


def make(task=SHORT):
    return gym.make("HetEvidenceBlocks-v0", task=task)


def best_trial(p_b, left, cost):
    stop = max(p_b, 1 - p_b)
    if left == 0:
        return stop
    chance = 0.65 * p_b + 0.35 * (1 - p_b)
    after = (
        chance * best_trial(0.65 * p_b / chance, left - 1, cost),
        (1 - chance) * best_trial(0.35 * p_b / (1 - chance), left - 1, cost),
    )
    return max(stop, sum(after) - cost)


def chance_of(targets, priors, switch):
    """Summed over every path of the hidden prior."""
    total = 0.0
    for path in itertools.product(priors, repeat=len(targets)):
        moves = [
            1 - switch if a == b else switch / (len(priors) - 1)
            for a, b in itertools.pairwise(path)
        ]
        shown = [p if target else 1 - p for p, target in zip(path, targets, strict=True)]
        total += np.prod(moves + shown) / len(priors)
    return total


@settings(max_examples=6)
@given(
    st.lists(st.sampled_from([0.05, 0.3, 0.5, 0.6, 0.9]), min_size=2, max_size=3, unique=True),
    st.sampled_from([0, 0.1, 0.7]),
    st.sampled_from([0.005, 0.04]),
)
def test_the_ideal_learner_equals_brute_force(priors, switch, cost):
    ideal = solve(BlockTask(Task(evidence=BEADS, cost=cost, deadline=3), priors, switch, 4))
    for position, value in enumerate(ideal.values_by_position):
        expected = 0.0
        for past in itertools.product((0, 1), repeat=position):
            a, b = (chance_of((*past, target), priors, switch) for target in (0, 1))
            expected += (a + b) * best_trial(b / (a + b), 3, cost)
        assert value == pytest.approx(expected, abs=1e-6)


def test_reference_values():
    ideal = solve(TASK)
    assert ideal.value == pytest.approx(0.817982, abs=1e-6)
    assert ideal.value_ignoring_the_past == pytest.approx(0.697127, abs=1e-6)
    assert ideal.value_error < 1e-6
    assert ideal.share_of_gain(0.0120855) == pytest.approx(0.9, abs=1e-4)
    assert np.isnan(solve(BlockTask(SHORT.trial, [0.1, 0.9], 0.5, 3)).share_of_gain(0.01))


def test_a_long_block_is_within_its_stated_error_of_its_own_play():
    task = BlockTask(Task(evidence=BEADS, cost=0.02, deadline=1), [0.1, 0.5, 0.9], 0.05, 24)
    ideal = solve(task)
    table = evaluate(ideal.policy, task, 100_000).trials
    paid = (
        ((table["choice"] == table["target"]) - 0.02 * table["samples"])
        .groupby(table["block"])
        .mean()
    )
    assert 0 < ideal.value_error < paid.sem()
    assert paid.mean() == pytest.approx(ideal.value, abs=3.5 * paid.sem())


def test_gymnasium_accepts_it():
    check_env(make().unwrapped, skip_render_check=True)


@pytest.mark.parametrize("form", ["scalar", "vector"])
def test_the_hidden_prior_switches_and_draws_targets_as_stated(form):
    class Always:
        def predict(self, observation, **_):
            return np.full(len(observation), CHOOSE_A), None

    result = evaluate(Always() if form == "vector" else lambda _: CHOOSE_A, SHORT, 10_000)
    table = result.trials
    switched = (table["prior_b"].diff() != 0)[table["position"] > 1]
    assert switched.mean() == pytest.approx(0.1, abs=0.012)
    assert (table["target"] == "B").groupby(table["prior_b"]).mean().tolist() == pytest.approx(
        [0.1, 0.9], abs=0.015
    )
    assert result.value == pytest.approx(0.5, abs=3.5 * result.regret_se)
    # Trials of a block go together, so the error is above that of independent ones.
    assert 0.003 < result.regret_se < 0.008


def test_a_target_is_shown_once_and_the_sufficient_state_learns_from_it():
    env, plain = SufficientState(make()), make()
    env.reset(seed=1), plain.reset(seed=1)
    for action in (SAMPLE, CHOOSE_A):
        state, *_, info = env.step(action)
        seen = plain.step(action)[0]
    assert seen.tolist() == [0, 0, 1 - info["target"], info["target"]]
    expected = chance_of((info["target"], 1), [0.1, 0.9], 0.1) / 0.5
    assert state.tolist() == pytest.approx([0, 0, expected])
    assert plain.step(SAMPLE)[0][2:].tolist() == [0, 0]


def test_regret_by_position_and_since_a_switch():
    class Forgetful:
        policy = solve(SHORT.trial).policy

        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            starts = episode_start | observation[:, 2:].any(axis=1)
            return self.policy.predict(observation[:, :2], state, starts)

    table = evaluate(Forgetful(), SHORT, 40_000).trials
    found, ideal = analyses.regret_by_position(table, SHORT), analyses.ideal_learning(SHORT)
    assert found["position"].tolist() == [1, 2, 3, 4, 5]
    assert found["regret"].tolist() == pytest.approx(ideal["gain"].tolist(), abs=0.005)
    assert found["regret"][0] == 0

    two = table[:10].assign(prior_b=[0.1, 0.1, 0.9, 0.9, 0.1, 0.9, 0.9, 0.9, 0.9, 0.1])
    since = analyses.regret_since_switch(two, SHORT)
    assert since[["trials_since_switch", "count"]].to_numpy().tolist() == [[0, 3], [1, 1]]
    with pytest.raises(InputError, match="prior_b"):
        analyses.regret_since_switch(two.drop(columns="prior_b"), SHORT)
    with pytest.raises(InputError, match="row 3: position"):
        analyses.regret_by_position(two.drop(index=2), SHORT)


def test_clustered_intervals_count_clusters_and_not_rows():
    values = np.array([1.0, 2, 4, 9])
    table = clustered_means({"all": 0}, values.repeat(50), "x", np.arange(4).repeat(50))
    assert (table["high"] - table["x"])[0] == pytest.approx(
        3.18245 * values.std(ddof=1) / 2, rel=1e-5
    )


DESIGN = """[task]
evidence = { kind = "table", p_a = [0.65, 0.35], p_b = [0.35, 0.65] }
cost = 0.02
deadline = 3
priors = [0.1, 0.9]
switch = 0.1
trials = 5
"""


def test_the_commands_solve_train_and_report(tmp_path, capsys):
    (design := tmp_path / "blocks.toml").write_text(DESIGN)
    assert main(["solve", "--design", str(design), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["value"] == solve(SHORT).value
    settings = ["--set", "episodes=200000", "--set", "hidden_size=16", "--trials", "10000"]
    assert main(["train", "--design", str(design), "--out", str(tmp_path / "a"), *settings]) == 0
    assert load_agent(tmp_path / "a").task == SHORT
    assert main(["evaluate", str(tmp_path / "a"), "--cost", "0.03", "--trials", "100"]) == 0
    page = report(tmp_path / "a").read_text("utf-8")
    gains = pd.read_csv(tmp_path / "a/figures/gains.csv").iloc[0]
    assert 0.8 < gains["share_of_gain"] < 1
    assert -1 < gains["with_its_state_wiped"] < 0.05
    assert f"the network took {gains['share_of_gain']:.0%}" in page
    assert "its starting point follows the prior" in page
    scores = pd.read_csv(tmp_path / "a/figures/scores.csv").iloc[0]
    assert scores["block_trials"] == SHORT.trials < scores["trials"]
    for command in (["power"], ["experiment", "--participants", "2", "--out", str(tmp_path / "b")]):
        assert main([*command, "--design", str(design)]) == 2
        assert "independent trials" in capsys.readouterr().err


@pytest.mark.slow
def test_several_seeds_get_a_report_when_the_prior_never_switches(tmp_path):
    (sweep := tmp_path / "sweep.toml").write_text(
        "seeds = [0, 1]\ntrials = 200\n[agent]\nepisodes = 500\nhidden_size = 4\n"
        "[task]\npriors = [0.1, 0.9]\nswitch = 0\ntrials = 4\ndeadline = 3\n"
    )
    assert main(["sweep", str(sweep), "--out", str(tmp_path / "a"), "--workers", "1"]) == 0
    page = report(tmp_path / "a").read_text("utf-8")
    assert "which stays the same through the block" in page
    assert "Regret through the block" in page
    assert "Regret after a switch" not in page


def test_an_untrained_network_has_no_lean():
    trials = evaluate(solve(SHORT).policy, SHORT, 500).trials
    steps = analyses.replay(RecurrentA2C("GruPolicy", make(), seed=0), trials, SHORT)
    assert analyses.starting_points(steps)["lean_log10"].abs().max() < 0.05
    hand_built = steps.assign(p_b=steps["ideal_prior_b"], p_a=1 - steps["ideal_prior_b"])
    table = analyses.starting_points(hand_built)
    assert table["lean_log10"].tolist() == pytest.approx(table["prior_log10"].tolist(), abs=0.1)


@pytest.mark.slow
def test_the_general_path_learns_blocks_too():
    model = RecurrentA2C("GruPolicy", gym.Wrapper(make()), seed=0, hidden_size=8, episodes=6_000)
    assert not model.uses_native_env
    assert RecurrentA2C("GruPolicy", make()).uses_native_env
    assert solve(SHORT).share_of_gain(evaluate(model.learn(), SHORT, 5_000).regret) > 0.3


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: BlockTask(priors=[0.3]), "two or more different"),
        (lambda: BlockTask(priors=[0, 1]), "priors"),
        (lambda: BlockTask(switch=2), "switch"),
        (lambda: BlockTask(Task(prior_b=0.7)), "leave out prior_b"),
        (lambda: solve(BlockTask(Task(hazard=0.1))), "hazard"),
        (lambda: make().reset(options={"target": 0}), "no options"),
        (lambda: fit(evaluate(solve(SHORT).policy, SHORT, 50).trials, SHORT), "independent trials"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def test_a_large_solution_is_held_small_and_gives_the_same_values(monkeypatch):
    evidence = {"kind": "table", "p_a": [0.5, 0.3, 0.2], "p_b": [0.2, 0.35, 0.45]}
    block = {"priors": [0.2, 0.8], "switch": 0.05, "trials": 3, "evidence": evidence}
    task, state = BlockTask.from_dict(block | {"deadline": 6}), (0.37, np.linspace(-3, 3, 99), 2)
    whole = solve(task)
    monkeypatch.setattr("hetevidence_gym.normative.blocks._MOST_BYTES", 40e6)
    tracemalloc.start()
    small = solve(task)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (small.value, held < 120e6) == (whole.value, True)
    assert small.action_values(*state) == pytest.approx(whole.action_values(*state), abs=1e-7)
    with pytest.raises(InputError, match="shorten the deadline"):
        solve(BlockTask.from_dict(block | {"deadline": 100}))
