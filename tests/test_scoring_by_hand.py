"""Scores of a few trials, against ones worked out by hand."""

import random
import threading
import time
import warnings
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from tasks import BEADS

from hetevidence_gym import ActiveTask, BlockTask, InputError, Task
from hetevidence_gym.cues import Cues
from hetevidence_gym.experiments import analyses, demonstrations, evaluate, evaluate_by_condition
from hetevidence_gym.experiments.core.networks import normaliser_of
from hetevidence_gym.experiments.core.play import Arena, play
from hetevidence_gym.experiments.core.results import Result, result_files
from hetevidence_gym.experiments.core.scoring import (
    WRAPPERS_ASSUMED,
    ReturnCheck,
    Tally,
    regret_by_trial_and_cause,
    trial_regrets,
)
from hetevidence_gym.experiments.core.trials import as_any_trials
from hetevidence_gym.files import write_folder
from hetevidence_gym.formats import DamagedError
from hetevidence_gym.normative import FixedSamples, solve

ONE_BEAD, BEAD = Task(evidence=BEADS, cost=0.05, deadline=1), np.log10(7 / 3)  # worth 0.65


def played(task, rows, columns=("stimuli", "samples", "choice", "target"), **more):
    return as_any_trials(pd.DataFrame(rows, columns=list(columns)).assign(**more), task)


def score_of(*blocks):
    tally = Tally()
    for trials in blocks:
        tally.add(trials, trial_regrets(trials))
    return tally.score()


def test_each_mistake_costs_what_it_gives_up():
    rows = [
        ("1", 1, "B", "B"),
        ("1", 1, "A", "A"),
        ("", 0, "A", "B"),
        ("0", 1, "", "A"),
        ("0", 1, "A", ""),
    ]
    regrets, trials = [0, 0.4, 0.15, 0.7, 0], played(ONE_BEAD, rows)
    assert trial_regrets(trials) == pytest.approx(regrets)
    score = score_of(played(ONE_BEAD, rows[:2]), played(ONE_BEAD, rows[2:]))
    assert (score.trial_count, score.timeouts, score.unfinished) == (5, 1, 0)
    assert (score.optimal_value, score.regret, score.accuracy, score.mean_samples) == pytest.approx(
        (0.65, 0.25, 0.5, 0.8)
    )
    assert score.regret_se == pytest.approx(np.std(regrets, ddof=1) / 5**0.5)
    assert score_of(played(ONE_BEAD, rows[:2])).regret_se == pytest.approx(0.2)
    alone = score_of(played(ONE_BEAD, rows[4:]))
    assert (alone.regret_se, alone.accuracy, alone.rate) == (None, None, None)
    assert trial_regrets(played(ONE_BEAD, rows[1:3], stopped="imposed")) == pytest.approx([0.4, 0])


def test_head_starts_and_several_tasks_enter_the_optimal_value():
    ahead = played(ONE_BEAD, [("", 0, "B", "B")] * 2, start_log10=[np.log10(9), np.log10(1.5)])
    assert trial_regrets(ahead) == pytest.approx([0, 0.05])
    assert score_of(ahead).optimal_value == pytest.approx((0.9 + 0.65) / 2)
    blind = played(Task(deadline=0), [("", 0, "A", "A")])
    assert score_of(ahead, blind).optimal_value == pytest.approx((0.9 + 0.65 + 0.5) / 3)


def test_a_rate_is_expected_reward_over_expected_seconds():
    task = Task(
        evidence=BEADS, cost=0, deadline=1, timing={"sample": 1, "between": 9, "after_error": 10}
    )
    rows = [("1", 1, "B", "A"), ("1", 1, "A", "A"), ("", 0, "A", "A"), ("0", 1, "", "A")]
    rewards, seconds = np.array([0.7, 0.3, 0.5, 0]), np.array([13, 17, 14, 20])
    score, rate = score_of(played(task, rows)), rewards.sum() / seconds.sum()
    assert (score.rate, score.optimal_rate, score.mean_seconds) == pytest.approx(
        (rate, 0.7 / 13, 16)
    )
    assert score.rate_se == pytest.approx(np.linalg.norm(rewards - rate * seconds) / 64)
    assert score_of(played(task, rows[:1])).rate_se is None
    assert score_of(played(task, rows[:2])).rate_se > 0
    assert score_of(played(task, rows), played(task, rows[:1], stopped="imposed")).rate is None
    assert evaluate(FixedSamples(task, 0), task, 5).value == pytest.approx(0.5)


def test_returns_that_the_actions_could_not_earn_are_noticed_beyond_four_and_a_half_errors():
    def disagreement(right, wrong):
        trials = played(ONE_BEAD, [("1", 1, "B", "B")] * right + [("1", 1, "B", "A")] * wrong)
        return ReturnCheck(ONE_BEAD).add(trials, trial_regrets(trials)).disagreement()

    # Of 100, 88 right are 0.18 above 0.7, and the limit is 4.5 x (0.0325 + 0.01).
    assert [disagreement(n, 100 - n) is None for n in (42, 44, 88, 89)] == [
        False,
        True,
        True,
        False,
    ]
    assert (
        "earned 0.8500 on average, but under this task their actions should earn 0.6500 ± 0.0300"
        in disagreement(90, 10)
    )
    assert ReturnCheck(ONE_BEAD).disagreement() is None


@pytest.mark.parametrize(
    ("dear_costs", "lost"),
    [
        (0.05, [[0.25, 0, 0, 0], [0, 0.35, 0, 0], [0, 0, 0, 0.8]]),
        (0.45, [[0, 0, 0, 0], [0, 0.1, 0, 0], [0.15, 0, 0, 0.8]]),
    ],
)
def test_an_active_trials_regret_is_split_by_cause(dear_costs, lost):
    task = ActiveTask.cheap_and_dear([0.6, 0.9], [0, dear_costs], deadline=1)
    rows = [("0", "cheap", 1, "A"), ("", "", 0, "A"), ("0", "dear", 1, "B")]
    trials = played(task, rows, ("stimuli", "sources", "samples", "choice"))
    assert regret_by_trial_and_cause(trials).to_numpy() == pytest.approx(np.array(lost))


def test_a_look_that_was_not_worth_its_cost_is_stopping_too_late():
    task = ActiveTask.cheap_and_dear([0.6, 0.9], [0.3, 0.5], deadline=1)
    trials = played(task, [("0", "dear", 1, "A")], ("stimuli", "sources", "samples", "choice"))
    assert regret_by_trial_and_cause(trials).iloc[0].tolist() == pytest.approx([0, 0, 0.1, 0])


def test_demonstrations_of_one_bead(tmp_path):
    shown = demonstrations(
        ONE_BEAD, 40, agent=lambda seen: 1 if seen.any() or random.random() < 0.5 else 2
    )
    sampled = shown.mask[:, 1]
    assert (shown.mask[:, 0].all(), 10 < sampled.sum() < 30) == (True, True)
    assert (shown.optimal_actions[:, 0] == 2).all()
    assert shown.action_values[:, 0] == pytest.approx(np.tile([0.5, 0.5, 0.65], (40, 1)))
    bead = shown.observations[sampled, 1].argmax(axis=1)
    assert (shown.optimal_actions[sampled, 1] == bead).all()
    assert (shown.actions[sampled] == [2, 1]).all()
    assert shown.beliefs[sampled, 1] == pytest.approx(np.array([[0.7, 0.3], [0.3, 0.7]])[bead])
    assert shown.values[:, 1] == pytest.approx(0.7 * sampled)
    shown.save(tmp_path / "shown.npz")
    stored = np.load(tmp_path / "shown.npz")
    assert (stored["format_version"], stored["actions"].tolist()) == (1, shown.actions.tolist())


class Counter:
    """Takes two samples, and keeps in its state how many steps it has seen since each start."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        steps = np.where(episode_start, 0, 0 if state is None else state + 1)
        return np.where(steps % 3 < 2, 2, 1), steps


@pytest.mark.parametrize("agent", [Counter(), lambda seen: 2 if seen[:2].sum() == 0 else 1])
def test_blocks_are_played_whole_and_recorded_in_order(agent):
    task = BlockTask(Task(evidence=BEADS, deadline=2), trials=3)
    result = evaluate(agent, task, 103)
    table, samples = result.trials, 2 if isinstance(agent, Counter) else 1
    assert table["trial"].tolist() == list(range(1, 106))
    assert as_any_trials(table, task).position.tolist() == [0, 1, 2] * 35
    assert (set(table["samples"]), set(table["choice"]), set(table["prior_b"])) == (
        {samples},
        {"B"},
        {0.1, 0.9},
    )
    by_block = trial_regrets(as_any_trials(table, task)).reshape(35, 3).mean(axis=1)
    assert result.regret_se == pytest.approx(by_block.std(ddof=1) / 35**0.5)
    assert result.notes == []


def test_replay_lines_up_states_with_steps_for_trials_of_any_length():
    task = Task(evidence=BEADS, prior_b=10 / 11)
    table = pd.DataFrame(
        {"stimuli": ["1", "", "0 0 1"], "samples": [1, 0, 3], "choice": list("BAA")}
    )
    steps = analyses.replay(Counter(), table.assign(subject=list("xxy"), trial=[7, 8, 7]), task)
    assert steps["h0"].tolist() == steps["step"].tolist() == [0, 1, 0, 0, 1, 2, 3]
    assert steps["action"].tolist() == [2, 1, 0, 2, 2, 2, 0]
    assert (steps["trial"].tolist(), "".join(steps["subject"])) == (
        [7, 7, 8, 7, 7, 7, 7],
        "xxxyyyy",
    )
    assert steps["log10_odds"].to_numpy() == pytest.approx(
        1 + BEAD * np.array([0, 1, 0, 0, -1, -2, -1])
    )
    plain = analyses.replay(Counter(), table, task, hidden=False)
    assert list(plain) == [
        "trial",
        "step",
        "evidence_log10",
        "log10_odds",
        "action",
        "p_a",
        "p_b",
        "p_sample",
        "value",
        "optimal_value",
    ]
    assert plain["trial"].tolist() == [1, 1, 2, 3, 3, 3, 3]


def test_a_trial_is_cut_off_at_the_stated_cap_and_play_ends_once_a_quarter_are():
    for task, cap in ((Task(cost=1), 200), (Task(cost=1, deadline=150, at_deadline="blank"), 300)):
        with pytest.warns(
            UserWarning, match=f"1 of 1 trials were still sampling after {cap} "
        ) as caught:
            evaluate(lambda _: 2, task, 1)
        assert caught[0].filename == __file__
    for endless, count in ((25, 150), (26, 100)):
        in_turn = partial(next, iter([2, 2] * endless + [0] * 150))
        with pytest.warns(UserWarning, match="never stops" if count == 100 else "not always stop"):
            assert evaluate(in_turn, Task(), 150, max_samples=2).trial_count == count
    with pytest.raises(InputError, match="max_samples must be a whole number from 2 to"):
        evaluate(abs, ONE_BEAD, max_samples=1)


def test_a_wrapper_that_shows_other_stimuli_is_noticed():
    def reversed_(env):
        return gym.wrappers.TransformObservation(env, lambda seen: seen[::-1].copy(), None)

    def unchanged(env):
        return gym.wrappers.TransformObservation(env, lambda seen: seen, None)

    for agent in (FixedSamples(ONE_BEAD, 1), lambda seen: 1 if seen.any() else 2):
        with pytest.warns(UserWarning, match="change what the samples show"):
            evaluate(agent, ONE_BEAD, 3, wrappers=[reversed_])
        assert evaluate(agent, ONE_BEAD, 3, wrappers=[unchanged]).notes == [WRAPPERS_ASSUMED]


def test_a_wrappers_pay_is_given_beside_the_tasks():
    def doubled(env):
        return gym.wrappers.TransformReward(env, lambda reward: reward + 1)

    task = Task(deadline=0, prior_b=1 - 1e-9)
    for agent in (lambda _: 1, solve(task).policy):
        with pytest.warns(UserWarning, match=r"paid 2\.0000 a trial where the task pays 1\.0000"):
            evaluate(agent, task, 7, wrappers=[doubled])


def test_a_result_gives_each_conditions_own_trials_task_and_score(tmp_path):
    tasks = {"007": Task(cost=0.02), "dear": Task(cost=0.05, deadline=2)}
    table = pd.DataFrame(
        {"subject": ["01", "=2", "01"], "condition": ["007", "dear", "dear"], "samples": [0, 1, 2]}
    )
    fit = {"conditions": [{"condition": name} for name in tasks]}
    write_folder(folder := tmp_path / "r", result_files(tasks, table, {"name": "lab", "fit": fit}))
    result = Result.open(folder)
    assert (result.tasks, result.has_agent) == (tasks, False)
    assert result.tasks["dear"].stated() == {"cost": 0.05, "deadline": 2}
    assert result.trial_table()["subject"].tolist() == ["01", "=2", "01"]
    parts = {
        name: (part.task, part.trial_table()["samples"].tolist())
        for name, part in result.by_condition()
    }
    assert parts == {"007": (tasks["007"], [0]), "dear": (tasks["dear"], [1, 2])}
    (folder / "trials.csv").write_text("x")
    with pytest.raises(DamagedError, match=r"trials\.csv is damaged"):
        Result.open(folder)
    for name in ("trials.csv", "result.json"):
        (folder / name).unlink()
        with pytest.raises(DamagedError, match=f"{name} is missing$"):
            Result.open(folder)
    records = [{"score": {"regret": 5}, "greedy_score": {"regret": r}} for r in (0.099, 0.101)]
    far = [Result(folder, Task(reward=10), each).is_far_from_optimum for each in records]
    assert far == [False, True]


def test_one_conditions_result_goes_by_its_own_name(tmp_path):
    evaluate(FixedSamples(ONE_BEAD, 0), ONE_BEAD, 3, name="guess").save(tmp_path / "r")
    result = Result.open(tmp_path / "r")
    assert result.by_condition() == [("guess", result)]
    assert result.record["score"]["regret"] == pytest.approx(0.15)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"trials": 0}, "trials must be a whole number from 1 to 20,000,000,"),
        ({"patience": 0}, r"patience must .* 0\.01 to 1e\+06"),
        ({"max_samples": 0}, "max_samples must be a whole number from 1 to 2,000,"),
    ],
)
def test_evaluate_states_its_limits(given, message):
    with pytest.raises(InputError, match=message):
        evaluate(abs, Task(), **given)


def test_a_slow_task_gets_twice_the_optimums_longest_likely_trial():
    task = Task(evidence={"kind": "table", "p_a": [0.6, 0.4], "p_b": [0.4, 0.6]}, cost=0.01)
    # The optimum walks until one side leads by 4, which is a chain of the 7 leads between.
    moves, within, steps = 0.6 * np.eye(7, k=1) + 0.4 * np.eye(7, k=-1), np.eye(7)[3], 0
    assert solve(task).accuracy == pytest.approx(1 / (1 + (0.4 / 0.6) ** 4))
    while within.sum() > 1e-9:
        within, steps = within @ moves, steps + 1
    with pytest.warns(UserWarning, match=f"still sampling after {2 * steps} samples"):
        evaluate(lambda _: 2, task, 1)


def test_a_score_lists_its_facts_for_a_notebook():
    shown = evaluate(FixedSamples(ONE_BEAD, 0), ONE_BEAD, 1_000)._repr_html_()
    for fact in ("trials</th><td>1,000", "0.15000 ± 0.00000", "actions</th><td>sampled"):
        assert fact in shown
    assert not any(word in shown for word in ("timeouts", "unfinished", "a second"))
    assert "timeouts</th><td>1<" in evaluate(lambda _: 2, ONE_BEAD, 1)._repr_html_()


def test_the_same_seed_is_the_default_and_the_callers_random_streams_are_put_back():
    def guess(_):
        return int(random.random() + np.random.random() > 1)  # noqa: NPY002

    before = random.getstate()
    first, again, other = (evaluate(guess, ONE_BEAD, 30, *seed) for seed in ((), (0,), (1,)))
    assert random.getstate() == before
    assert first.trials.equals(again.trials)
    assert not first.trials["choice"].equals(other.trials["choice"])
    assert (first.actions, evaluate(Counter(), ONE_BEAD, 1, greedy=True).actions) == (
        "own",
        "greedy",
    )


def test_an_agent_that_explores_does_so_in_each_trial_on_its_own_unless_it_is_greedy():
    class Explorer:
        exploration_rate = 0.3

        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return np.full(len(observation), 0 if deterministic else 1), None

    task = Task(deadline=0)
    shares = evaluate(Explorer(), task, 5_000).trials["choice"].value_counts(normalize=True)
    assert shares[["A", "B", ""]].tolist() == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert set(evaluate(Explorer(), task, 50, greedy=True).trials["choice"]) == {"A"}


def test_stored_statistics_are_applied_once_and_missing_ones_are_warned_of():
    stored = SimpleNamespace(normalize_obs=lambda seen: seen + 1)
    agent, blank = SimpleNamespace(stored_normalisation=stored), np.zeros((1, 2))
    assert [normaliser_of(agent, blank + opening)(5) for opening in (0, 1, 3)] == [6, 5, 6]
    centred = SimpleNamespace(normalize_obs=lambda seen: 2 * seen)
    assert normaliser_of(SimpleNamespace(stored_normalisation=centred), blank)(5) == 10
    with pytest.warns(UserWarning, match="loaded without it"):
        assert normaliser_of(SimpleNamespace(_last_original_obs=blank), blank)(5) == 5
    with warnings.catch_warnings(action="error"):
        normaliser_of(SimpleNamespace(_last_original_obs=blank), blank + 1)
        normaliser_of(SimpleNamespace(_last_original_obs=blank, replay_buffer=[]), blank)


def test_the_optimums_own_trials_are_those_that_its_rule_would_play():
    task = Task(evidence=BEADS, cost=0.02, deadline=4, strength=[1, 2], min_samples=1)
    trials = play(
        solve(task).policy, Arena(solve(task).policy.task, (), 10_000), 4_000, 0, True
    ).trials
    assert trial_regrets(trials).max() < 1e-9
    assert trials.correct.mean() == pytest.approx(solve(task).accuracy, abs=0.015)
    assert trials.samples.mean() == pytest.approx(solve(task).mean_samples, abs=0.05)


def test_patience_is_for_one_step_and_an_agents_own_error_comes_through():
    def slow(_):
        time.sleep(0.02)
        return 0

    assert evaluate(slow, ONE_BEAD, 60, patience=1).trial_count == 60
    released = threading.Event()
    with pytest.raises(TimeoutError, match=r"no action for 0\.05 seconds"):
        evaluate(lambda _: released.wait(5) * 0, ONE_BEAD, 1, patience=0.05)
    released.set()
    with pytest.raises(ZeroDivisionError):
        evaluate(lambda _: 1 // 0, ONE_BEAD, 1, patience=5)


def test_each_condition_is_scored_with_the_defaults_of_evaluate():
    cues = Cues.of({"one": ONE_BEAD, "none": Task(evidence=BEADS, deadline=0)}, "one-hot", None)
    scores = evaluate_by_condition(lambda _: 0, cues, 4)
    found = {name: (each.regret, each.seed, each.trial_count) for name, each in scores.items()}
    assert found == {"one": (pytest.approx(0.15), 0, 4), "none": (0, 0, 4)}
    assert evaluate_by_condition(Counter(), cues, 1)["one"].actions == "sampled"


def test_a_fit_with_one_task_is_split_only_if_it_has_several_conditions():
    def names(*conditions):
        fit = {"conditions": [{"condition": each} for each in conditions]}
        record = {"name": "lab", "conditions": [], "fit": fit, "task": {}, "assumed": []}
        return [name for name, _ in Result(None, Task(), record).by_condition()]

    assert [names(), names("a"), names("a", "b")] == [["lab"], ["lab"], ["a", "b"]]
