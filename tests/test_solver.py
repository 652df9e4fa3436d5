import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import norm
from tasks import BEADS, CONCLUSIVE, short_tasks, tables

from hetevidence_gym import InputError, Task
from hetevidence_gym.experiments import evaluate
from hetevidence_gym.experiments.core.kinds_of_trials import as_trials
from hetevidence_gym.normative import Belief, BoundRule, ConvergenceError, bellman, solve

# From a separate solver: cost, deadline, value, accuracy, mean samples, lowest stop in tenths.
STUDY = [
    (0.01, None, 0.91137161, 0.979297, 6.79251, [15] * 10),
    (0.02, None, 0.85201635, 0.959296, 5.36398, [12] * 10),
    (0.03, None, 0.80528493, 0.936834, 4.38497, [10] * 10),
    (0.04, None, 0.76770670, 0.903796, 3.40224, [8] * 10),
    (0.05, None, 0.73669399, 0.881200, 2.89012, [7] * 10),
    (0.01, 10, 0.89372249, 0.947437, 5.37147, [15, 14, 14, 14, 14, 13, 12, 11, 9, 7]),
    (0.02, 10, 0.84410559, 0.934850, 4.53724, [11, 11, 11, 11, 11, 11, 10, 9, 8, 5]),
    (0.03, 10, 0.80206584, 0.916954, 3.82962, [9, 9, 9, 9, 9, 9, 9, 8, 7, 5]),
    (0.04, 10, 0.76636461, 0.899026, 3.31655, [8, 8, 8, 8, 8, 8, 7, 7, 6, 5]),
    (0.05, 10, 0.73618167, 0.879240, 2.86116, [7, 7, 7, 7, 7, 7, 7, 6, 6, 4]),
]


def enumerate_sequences(task, temperature=0.0):
    """(value, accuracy, mean samples) over the tree of sequences, with no sufficient statistic."""
    p_a, p_b = task.source.p_a, task.source.p_b
    levels = task.difficulty or [1]
    scales = np.array([[sign * level for level in levels] for sign in (-1, 1)])

    def entry(schedule, step):
        return np.atleast_1d(schedule)[min(step, np.size(schedule) - 1)]

    def visit(joint, step):
        sides = joint.sum(axis=1) / joint.sum()
        choices = sides * entry(task.reward, step) - (1 - sides) * task.penalty
        sample = np.array([-task.penalty, 0, step], float)
        if step < task.deadline:
            scale = scales[..., None] * entry(task.strength, step)
            chances = p_a ** ((1 - scale) / 2) * p_b ** ((1 + scale) / 2)
            children = np.moveaxis(joint[..., None] * chances / chances.sum(-1)[..., None], -1, 0)
            sample = sum(c.sum() / joint.sum() * visit(c, step + 1) for c in children if c.any())
            sample[0] -= entry(task.cost, step) + task.urgency * step
        if temperature:
            return np.array(
                [temperature * logsumexp([*choices, sample[0]] / np.array(temperature))]
            )
        if sample[0] > choices.max() + 1e-11:
            return sample
        return np.array([choices.max(), sides.max(), step])

    return visit(np.outer([1 - task.prior_b, task.prior_b], np.ones(len(levels))), 0)


@pytest.mark.parametrize("at_deadline", ["timeout", "blank"])
@pytest.mark.parametrize(("cost", "deadline", "value", "accuracy", "samples", "stops"), STUDY)
def test_ten_conditions(cost, deadline, value, accuracy, samples, stops, at_deadline):
    solution = solve(Task(cost=cost, deadline=deadline, at_deadline=at_deadline))
    assert solution.value == pytest.approx(value, abs=1e-8)
    assert solution.accuracy == pytest.approx(accuracy, abs=1e-6)
    assert solution.mean_samples == pytest.approx(samples, abs=1e-5)
    assert np.ceil(solution.bounds(9).log10_odds[:, 1] * 10).tolist() == stops


@pytest.mark.parametrize(
    ("arguments", "value"),
    [
        ({"urgency": 0.001}, 0.88893037),
        ({"urgency": 0.005}, 0.84233531),
        ({"evidence": "kira", "cost": 0.02}, 0.84728832),
    ],
)
def test_other_reference_values(arguments, value):
    assert solve(Task(**arguments)).value == pytest.approx(value, abs=1e-8)


@pytest.mark.parametrize(
    ("arguments", "value", "bounds"),
    [
        ({"cost": 0.01}, 0.882886, {0: 1.281, 30: 1.281}),
        ({"cost": 0.05}, 0.681775, {0: 0.459}),
        ({"deadline": 10}, 0.850021, {0: 1.1925, 5: 1.0381, 9: 0.5704}),
    ],
)
def test_gaussian_reference_values(arguments, value, bounds):
    solution = solve(Task(evidence="gaussian", **arguments))
    assert solution.value == pytest.approx(value, abs=1e-5)
    assert solution.policy.behaviour.value == pytest.approx(value, abs=1e-5)
    for step, bound in bounds.items():
        assert solution.bounds(step).log10_odds[-1] == pytest.approx([-bound, bound], abs=5e-4)


@pytest.mark.parametrize(
    ("arguments", "value", "bounds"),
    [
        (
            {"cost": 0.02, "strength": [0.5, 0.5, 0.5, 0.5, 1]},
            0.79292761,
            [0.8, 0.85, 0.9, 0.975, 1.125, 1.125],
        ),
        ({"cost": [0.05, 0.05, 0.05, 0.01]}, 0.79716163, [0.8, 0.875, 0.975, 1.475, 1.475, 1.475]),
        ({"difficulty": [0.5, 2]}, 0.86706343, [1.125, 1.175, 1.275, 1.35, 1.45, 1.75]),
        ({"difficulty": [0, 1]}, 0.66690064, [1.15, 1.1, 1.075, 1.025, 0.975, 0.625]),
    ],
)
def test_tasks_whose_bound_changes(arguments, value, bounds):
    solution = solve(Task(**arguments))
    assert solution.value == pytest.approx(value, abs=1e-8)
    upper = solution.bounds(10).evidence_log10[[0, 1, 2, 3, 4, 10], 1]
    assert np.ceil(upper / 0.025) * 0.025 == pytest.approx(bounds)


@settings(max_examples=60)
@given(short_tasks(st.just(BEADS)))
def test_lattice_tables_equal_enumeration(task):
    solution = solve(task)
    found = solution.value, solution.accuracy, solution.mean_samples
    assert found == pytest.approx(enumerate_sequences(task), abs=1e-9)


@settings(max_examples=60)
@given(short_tasks(tables))
def test_any_table_is_within_the_stated_accuracy(task):
    solution, (value, accuracy, _) = solve(task), enumerate_sequences(task)
    assert solution.value == pytest.approx(value, abs=1e-5 * task.stake)
    assert solution.accuracy == pytest.approx(accuracy, abs=1e-3)


@pytest.mark.parametrize(
    "table", [CONCLUSIVE, {"kind": "table", "p_a": [0.3, 0.7, 0, 0], "p_b": [0, 0.7, 0.3, 0]}]
)
def test_stimuli_that_settle_the_answer(table):
    task = Task(evidence=table, deadline=6, prior_b=0.4)
    solution = solve(task)
    found = solution.value, solution.accuracy, solution.mean_samples
    assert found == pytest.approx(enumerate_sequences(task), abs=1e-6)


def test_waiting_for_a_conclusive_stimulus_has_a_closed_form():
    erasure = {"kind": "table", "p_a": [0.25, 0.75, 0], "p_b": [0, 0.75, 0.25]}
    solution = solve(Task(evidence=erasure, cost=0.05))
    assert (solution.value, solution.mean_samples) == pytest.approx((1 - 0.05 * 4, 4), abs=1e-9)


def test_one_scaled_gaussian_sample_has_a_closed_form():
    task = Task(evidence="gaussian", deadline=1, strength=1.5, difficulty=[0.5, 2])
    accuracy = norm.cdf(np.array([0.5, 2]) * 1.5 * 2.2 / 5).mean()
    assert solve(task).value == pytest.approx(accuracy - 0.01, abs=1e-5)


@pytest.mark.parametrize("temperature", [0.003, 0.05])
def test_soft_values_equal_enumeration(temperature):
    task = Task(evidence=BEADS, deadline=7, prior_b=0.4, urgency=0.002, difficulty=[0.5, 1])
    expected = enumerate_sequences(task, temperature)[0]
    assert solve(task, temperature).value == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("arguments", [{}, {"deadline": 5, "at_deadline": "blank"}])
def test_soft_policy_tends_to_the_hard_one(arguments):
    task = Task(**arguments)
    losses = [solve(task).value - solve(task, t).policy.behaviour.value for t in (1e-2, 1e-4, 1e-6)]
    assert losses[0] > losses[1] > losses[2] > -1e-11
    assert losses[2] < 1e-9


def test_belief_is_bayes_rule_over_hidden_difficulty():
    task = Task(evidence="gaussian", strength=[0.5, 1], difficulty=[0, 2], prior_b=0.3)
    stimuli, strengths = np.array([3.0, -1.0, 7.0]), np.array([0.5, 1, 1])
    a, b = (
        prior * sum(norm.pdf(stimuli, sign * 2.2 * d * strengths, 5).prod() for d in (0, 2))
        for prior, sign in ((0.7, -1), (0.3, 1))
    )
    evidence = task.source.weight_log10(stimuli) @ strengths
    assert Belief(task).p_b(evidence, 3) == pytest.approx(b / (a + b))
    assert Belief(task).log10_odds(evidence, 3) == pytest.approx(np.log10(b / a))


def test_late_steps_of_an_endless_task_match_a_far_deadline():
    endless, far = (solve(Task(urgency=1e-4, deadline=deadline)) for deadline in (None, 600))
    assert endless.bounds(200).log10_odds == pytest.approx(far.bounds(200).log10_odds, abs=1e-7)


@pytest.mark.parametrize("cost", [0, [0.1, 0]])
def test_free_samples_need_a_deadline(cost):
    with pytest.raises(InputError, match="no optimum"):
        solve(Task(cost=cost))


def test_failing_to_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(bellman, "MAX_BACKUPS", 40)
    for task in (Task(evidence="gaussian"), Task(difficulty=[0.5, 2])):
        with pytest.raises(ConvergenceError):
            solve(task)


@pytest.mark.parametrize("arguments", [{"strength": 0.3, "cost": 1e-3}, {"prior_b": 0.3}])
def test_shortcuts_for_endless_tasks_match_a_far_deadline(arguments):
    endless, far = (solve(Task(**arguments, deadline=each)) for each in (None, 1_000))
    assert endless.value == pytest.approx(far.value, abs=1e-9)
    assert endless.decision_times[:80] == pytest.approx(far.decision_times[:80], abs=1e-11)


def test_the_coarse_grid_for_cheap_gaussians_keeps_the_stated_accuracy():
    coarse, fine = (Task(evidence="gaussian", cost=0.002, deadline=each) for each in (None, 300))
    assert solve(coarse).value == pytest.approx(solve(fine).value, abs=1e-5)


@pytest.mark.parametrize(
    ("share", "step", "value"),
    [(0.6, 0.4, 5.872), (0.6, 0.1, 7.123), (0.8, 0.1, 9.368), (0.8, 0.4, 8.305)],
)
def test_beads_with_a_shrinking_prize(share, step, value):
    jars = {"kind": "table", "p_a": [share, 1 - share], "p_b": [1 - share, share]}
    solution = solve(Task(0, 20, reward=10 - step * np.arange(21), evidence=jars))
    assert solution.value == pytest.approx(value, abs=5e-4)
    assert solution.policy.behaviour.value == pytest.approx(solution.value)


@given(
    st.lists(st.floats(0, 0.15), min_size=1, max_size=6),
    st.sampled_from([0, 0.02]),
    st.sampled_from(
        [{}, {"prior_b": 0.7, "penalty": 0.5}, {"difficulty": [0.5, 2], "urgency": 0.004}]
    ),
)
def test_a_shrinking_prize_equals_enumeration(losses, temperature, others):
    task = Task(0.002, 4, reward=1 - np.cumsum([0, *losses]), evidence=BEADS, **others)
    expected = enumerate_sequences(task, temperature)[0]
    assert solve(task, temperature).value == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "others",
    [
        {"min_samples": 3},
        {"deadline": 4, "at_deadline": "blank"},
        {"hazard": 0.1},
        {"evidence": "gaussian", "min_samples": 1},
        {"timing": {"sample": 1, "between": 30, "after_error": 10}},
    ],
)
def test_a_shrinking_prize_is_paid_by_the_env_as_the_solver_expects(others):
    task = Task(reward=np.linspace(1, 0.7, 9), **others)
    solution = solve(task)
    assert solution.policy.behaviour.value == pytest.approx(solution.value, abs=1e-5)
    rule = BoundRule(task, 1.2, 0.2)
    played = evaluate(rule, task, 20_000)
    assert played.regret == pytest.approx(solution.regret_of(rule), abs=4 * played.regret_se)
    returns = as_trials(played.trials, task).returns
    assert returns.mean() == pytest.approx(rule.behaviour.value, abs=4 * returns.std() / 140)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"reward": [1, 0.5, 0.6]}, "rises after 2"),
        ({"reward": [1, 0.2], "penalty": -0.3}, "pay less than the reward"),
        ({"reward": [1, 0.2], "penalty": {"a": 1, "b": 0}}, "the same for both sides"),
    ],
)
def test_a_bad_list_of_prizes_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        Task(**given)
