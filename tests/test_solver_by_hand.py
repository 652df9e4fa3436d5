"""The solver's side results and its rules, on cases small enough to work out by hand."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom, norm
from tasks import BEADS, CONCLUSIVE, LOPSIDED

from hetevidence_gym import BlockTask, InputError, Task
from hetevidence_gym.normative import (
    Belief,
    BoundRule,
    FixedSamples,
    Sprt,
    best_constant_bound,
    best_fixed_samples,
    solve,
)
from hetevidence_gym.normative.grid import Grid
from hetevidence_gym.normative.optimum import actions_by

BEAD = np.log10(7 / 3)
TIMING = {"sample": 1, "between": 8, "after_error": 4, "per_unseen": 0.25}


def test_a_bound_rule_stops_at_its_bound_and_at_the_deadline():
    task = Task(deadline=3, prior_b=10 / 11)  # A and B pay the same at a sum of -1
    hard, soft = BoundRule(task, [2, 0.5]), BoundRule(task, 0.5, 0.25)
    chances = hard.probabilities([0, -0.5, -0.6, -1.5, -0.9, -1], [0, 1, 2, 2, 3, 3])
    assert chances.tolist() == [
        [0, 0, 1],
        [0, 1, 0],
        [0, 0, 1],
        [1, 0, 0],
        [0, 1, 0],
        [0.5, 0.5, 0],
    ]
    stop, side = expit(1), expit(6)
    assert soft.probabilities(-0.25, 1) == pytest.approx([stop * (1 - side), stop * side, 1 - stop])
    counter = FixedSamples(Task(reward={"a": 10, "b": 1}), 2)
    assert counter.probabilities([2, 0.9, 1.1], [1, 2, 2]).tolist() == [
        [0, 0, 1],
        [1, 0, 0],
        [0, 1, 0],
    ]


def test_actions_are_drawn_by_their_chances_whatever_those_sum_to():
    drawn = actions_by(np.tile([2.0, 0, 6], (20_000, 1)), np.random.default_rng(0))
    assert np.bincount(drawn) / 20_000 == pytest.approx([0.25, 0, 0.75], abs=0.01)


def test_walds_test_with_unequal_errors_and_a_prior():
    task = Task(evidence=BEADS, prior_b=0.8, deadline=9, reward={"a": 8, "b": 1})
    test = Sprt(task, alpha=0.02, beta=0.1)
    low, high = np.log10(0.1 / 0.98), np.log10(0.9 / 0.02)
    chances = test.probabilities([low, low + 0.01, high - 0.01, high, 0.2, 0.4], [1, 1, 1, 1, 9, 9])
    assert chances.argmax(axis=1).tolist() == [0, 2, 2, 1, 0, 1]
    if_a, if_b = 0.02 * high + 0.98 * low, 0.9 * high + 0.1 * low
    assert test.nominal_mean_samples == pytest.approx((0.8 * if_b - 0.2 * if_a) / (0.4 * BEAD))
    assert (Sprt(task).alpha, Sprt(task).beta) == (0.05, 0.05)

    end = 0.9 * np.log10(19)
    drift = 2 * (2 * 2.2 / 5) ** 2 / np.log(10)
    assert Sprt(Task(evidence="gaussian", strength=2)).nominal_mean_samples == pytest.approx(
        end / drift
    )
    p_a, p_b = np.array(LOPSIDED["p_a"]), np.array(LOPSIDED["p_b"])
    drifts = p_a @ np.log10(p_a / p_b), p_b @ np.log10(p_b / p_a)
    assert Sprt(Task(evidence=LOPSIDED)).nominal_mean_samples == pytest.approx(
        np.mean(end / np.array(drifts))
    )
    for other in (
        {"strength": [1, 2]},
        {"difficulty": [1, 2]},
        {"strength": 0},
        {"evidence": CONCLUSIVE},
    ):
        assert Sprt(Task(**other)).nominal_mean_samples is None


def test_behaviour_of_two_beads_by_hand():
    task = Task(evidence=BEADS, prior_b=0.6, cost=[0.1, 0.05], deadline=2, timing=TIMING)
    exact = FixedSamples(task, 2).behaviour  # a tie goes to B, by the prior
    accuracy = 0.6 * 0.91 + 0.4 * 0.49
    assert (exact.p_b_given_a, exact.p_a_given_b) == pytest.approx((0.51, 0.09))
    assert (exact.value, exact.mean_seconds) == pytest.approx((accuracy - 0.15, 14 - 4 * accuracy))
    assert exact.rate == pytest.approx((accuracy - 0.15) / (14 - 4 * accuracy))
    assert exact.correct_times == pytest.approx([0, 0, accuracy])
    leads = np.array([2 * BEAD, 0, 2 * BEAD]) + np.array([1, 1, -1]) * np.log10(1.5)
    shares = [0.6 * 0.49, 0.6 * 0.42, 0.4 * 0.49]
    mean = np.average(leads, weights=shares)
    sd = np.sqrt(np.average((leads - mean) ** 2, weights=shares))
    assert exact.evidence_mean_log10 == pytest.approx([np.nan, np.nan, mean], nan_ok=True)
    assert exact.evidence_sd_log10[2] == pytest.approx(sd)


def test_a_rule_that_asks_past_a_timeout_is_charged_for_it():
    class Greedy(FixedSamples):
        def probabilities(self, evidence_log10, step):
            return np.tile([0.0, 0, 1], (len(evidence_log10), 1))

    exact = Greedy(Task(deadline=2, cost=0.1, penalty={"a": 1, "b": 3}), 0).behaviour
    assert (exact.timeout_rate, exact.value, exact.mean_samples) == pytest.approx((1, -3.2, 2))
    assert exact.decision_times == pytest.approx([0, 0, 1])


def test_the_last_bound_is_where_one_bead_just_pays_for_itself():
    solution = solve(Task(evidence=BEADS, cost=0.05, deadline=3, prior_b=0.6, min_samples=1))
    bounds, edge = solution.bounds(), np.log10(0.65 / 0.35)  # a belief of 0.7 less the cost
    assert np.isnan(bounds.belief[0]).all()
    assert np.isnan(bounds.evidence_log10[0]).all()
    assert bounds.belief[2:] == pytest.approx(np.array([[0.35, 0.65], [0.5, 0.5]]), abs=1e-5)
    assert bounds.evidence_log10[2] == pytest.approx(
        np.array([-edge, edge]) - np.log10(1.5), abs=1e-4
    )
    assert solution.action_values(0.0, 2) == pytest.approx([0.4, 0.6, 0.65])
    assert solution.action_values(50.0, [0, 2, 3]) == pytest.approx(
        np.array([[0.95] * 3, [0, 1, 0.95], [0, 1, 0]])
    )
    assert len(solve(Task(evidence=BEADS)).bounds().belief) == 21
    for step in (-1, 0.5):
        with pytest.raises(InputError, match="step must be"):
            solution.values(0.0, step)


def test_a_soft_policy_samples_half_the_time_at_its_bound_and_a_paid_one_has_none():
    solution = solve(Task(evidence=BEADS, deadline=4, min_samples=1), temperature=0.02)
    bound = solution.bounds(2).evidence_log10[2]
    assert solution.policy.probabilities(bound, 2)[:, 2] == pytest.approx([0.5, 0.5], abs=1e-3)
    assert solution.values(0.0, 0) == solution.action_values(0.0, 0)[2]
    saves_time = Task(evidence=BEADS, cost=0, deadline=3, timing={"between": 1, "per_unseen": 1})
    assert solve(saves_time).bounds(0).evidence_log10.tolist() == [[-np.inf, np.inf]]


@pytest.mark.parametrize("others", [{}, {"timing": TIMING}, {"min_samples": 4, "prior_b": 0.7}])
def test_the_best_simple_rules_beat_every_other_of_their_kind(others):
    task = Task(evidence=BEADS, deadline=9, cost=0.02, **others)

    def score(rule):
        return rule.behaviour.rate or rule.behaviour.value

    counts = [score(FixedSamples(task, n)) for n in range(task.min_samples, 10)]
    assert best_fixed_samples(task).samples == task.min_samples + np.argmax(np.round(counts, 9))
    bounds = [score(BoundRule(task, bound)) for bound in np.arange(0, 6) * BEAD + 0.01]
    assert score(best_constant_bound(task)) == pytest.approx(max(bounds))


def test_regret_in_a_timed_task_charges_time_at_the_best_rate():
    task = Task(evidence=BEADS, deadline=4, timing=TIMING)
    solution, guess = solve(task), FixedSamples(task, 0)
    assert solution.rate == pytest.approx(solution.policy.behaviour.rate)
    assert solution.value == pytest.approx(solution.policy.behaviour.value)
    assert solution.regret_of(guess) == pytest.approx(11 * solution.rate - 0.5)
    assert solution.regret_of(solution.policy) == pytest.approx(0, abs=1e-9)
    seconds = 8 + 4 * 0.3 + 0.75, 8 + 4 * 0.7 + 0.75
    expected = np.array([0.3, 0.7]) - solution.rate * np.array(seconds[::-1])
    assert solution.action_values(BEAD, 1)[:2] == pytest.approx(expected)
    with pytest.raises(InputError, match="no policy earns a positive rate"):
        solve(Task(penalty=9, cost=5, deadline=1, timing=TIMING))


def test_the_sum_at_which_the_sides_pay_the_same():
    mixed = Belief(Task(difficulty=[0.5, 2], prior_b=0.8))
    steps = np.array([3, 0, 7])
    assert mixed.p_b(mixed.indifference(steps), steps) == pytest.approx([0.5] * 3)
    assert Belief(Task(difficulty=[2])).evidence_at(3, 4) == 1.5
    assert Belief(Task(difficulty=[0], prior_b=0.8)).indifference(2) == 0
    assert Belief(Task(prior_b=1 / 11)).indifference([0, 5]) == pytest.approx([1, 1])
    with pytest.raises(InputError, match="no evidence gives"):
        Belief(Task(evidence="tokens")).evidence_at(50, 3)


def test_the_grid_is_as_fine_as_stated():
    sd = 2 * 2.2 / 5 / np.log(10)
    for task, resolution, spacing, exact in (
        (Task(), None, 0.1, True),
        (Task(), 0.03, 0.025, True),
        (Task(difficulty=[2]), 0.03, 0.1 / 7, True),
        (Task(strength=[0, 0.5, 1]), None, 0.05, True),
        (Task(hazard=0.1), None, 0.001, False),
        (Task(evidence=LOPSIDED, difficulty=[2]), None, 1.25e-4, False),
        (Task(evidence="gaussian"), None, sd / 64, False),
        (Task(evidence="gaussian", strength=3), None, 0.4 / 64, False),
        (Task(evidence="gaussian", strength=[0.001, 1]), None, sd / 16 / 64, False),
        (Task(evidence="gaussian", cost=0.002), None, sd / 12, False),
        (Task(evidence="gaussian", cost=0.02, reward=10), None, sd / 12, False),
        (Task(evidence="gaussian", cost=0.002, urgency=0.001), None, sd / 64, False),
        (Task(evidence="gaussian", cost=0.002, timing={"between": 1}), None, sd / 64, False),
    ):
        grid = Grid(task, resolution)
        assert (grid.spacing, grid.exact) == (pytest.approx(spacing), exact), task


def test_an_endless_walk_between_two_bounds_has_a_closed_form():
    cost, steps = 0.001, np.arange(1, 30)
    accuracy = 1 / (1 + (0.4 / 0.6) ** steps)
    values = accuracy - cost * steps * (2 * accuracy - 1) / 0.2
    solution = solve(
        Task(evidence={"kind": "table", "p_a": [0.6, 0.4], "p_b": [0.4, 0.6]}, cost=cost)
    )
    assert solution.value == pytest.approx(values.max(), abs=1e-11)
    assert solution.accuracy == pytest.approx(accuracy[values.argmax()], abs=1e-11)
    assert solution.decision_times.sum() == pytest.approx(1, abs=1e-11)


def test_a_learner_who_cannot_sample_by_hand():
    ideal = solve(BlockTask(Task(deadline=0), priors=[0.2, 0.8], switch=0.25, trials=2))
    second = 0.65 * 0.8 + 0.35 * 0.2  # the last target's prior has chance 0.8, and then may switch
    assert ideal.values_by_position == pytest.approx([0.5, second], abs=1e-7)
    assert ideal.value_never_sampling == pytest.approx(ideal.value, abs=1e-7)
    assert ideal.value_ignoring_the_past == 0.5
    assert 0 <= ideal.value_error < 1e-7
    assert ideal.share_of_gain(0.009) == pytest.approx(0.8, abs=1e-4)
    assert ideal.values(np.array([[0.3], [0.75]]), 0.0, 0) == pytest.approx(
        np.array([[0.7], [0.75]])
    )
    for prior in (0.19, 0.81):
        with pytest.raises(InputError, match="must lie between"):
            ideal.values(prior, 0.0, 0)
    forced = solve(BlockTask(Task(deadline=1, min_samples=1, strength=0), trials=1))
    assert forced.value_never_sampling == pytest.approx(0.49)
    assert np.isnan(forced.share_of_gain(0))


def test_a_bound_that_cuts_through_a_cell_of_the_grid_is_placed_within_it():
    task, unit = Task(evidence="gaussian", deadline=2), 2 * 2.2 / 5 / np.log(10)
    first = BoundRule(task, 0.5).behaviour.decision_times[1]
    assert first == pytest.approx(norm.sf(0.5 / unit - 0.44) + norm.sf(0.5 / unit + 0.44), abs=3e-5)


def test_a_target_that_switches_with_no_deadline_is_as_with_a_far_one():
    endless, far = (
        solve(Task(evidence=BEADS, hazard=0.1, cost=0.03, deadline=n)) for n in (None, 40)
    )
    assert endless.value == pytest.approx(far.value, abs=1e-6)
    assert endless.value == pytest.approx(endless.policy.behaviour.value, abs=1e-5)


def test_a_notebook_shows_each_sides_bound():
    shown = solve(Task(evidence=BEADS, cost=0.05, deadline=1))._repr_html_()
    assert "samples</th><td>0.27  0.0</td>" in shown
    assert "below</th><td>-0.27  0.0</td>" in shown


@pytest.mark.parametrize(
    "timing",
    [
        {"sample": 1, "between": 1, "after_error": 60},
        {"sample": 1, "between": 5, "after_error": 9, "per_unseen": 0.9},
        {"sample": 0.001, "between": 0.01, "after_error": 1},
    ],
)
def test_the_best_count_and_the_best_rate_allow_for_the_wait_after_an_error(timing):
    task = Task(evidence=BEADS, deadline=25, cost=0, timing=timing)
    counts = np.arange(26)
    right = binom.sf(counts // 2, counts, 0.7) + binom.pmf(counts / 2, counts, 0.7) / 2
    seconds = timing["sample"] * counts + timing["between"] + timing["after_error"] * (1 - right)
    rates = right / (seconds + timing.get("per_unseen", 0) * (25 - counts))
    assert best_fixed_samples(task).samples == rates.argmax()
    assert rates.max() < solve(task).rate == pytest.approx(solve(task).policy.behaviour.rate)


def test_the_best_constant_bound_is_sought_between_the_lattices_points_under_a_prior():
    task = Task(evidence=BEADS, deadline=9, cost=0.03, prior_b=0.58)
    values = [BoundRule(task, bound).behaviour.value for bound in np.arange(0.05, 1.5, 0.05)]
    assert best_constant_bound(task).behaviour.value == pytest.approx(max(values))


def test_a_gaussian_bound_is_where_sampling_and_choosing_are_worth_the_same():
    solution = solve(Task(evidence="gaussian", deadline=3, prior_b=0.6))
    values = solution.action_values(solution.bounds().evidence_log10[1], 1)
    assert values[:, 2] == pytest.approx([values[0, 0], values[1, 1]], abs=1e-5)


def test_a_notebook_shows_the_first_steps_of_a_long_task():
    for deadline, steps in ((None, 11), (30, 13)):
        shown = solve(Task(evidence=BEADS, deadline=deadline))._repr_html_()
        assert len(shown.split("below</th><td>")[1].split("<")[0].split()) == steps


def test_a_blocks_value_is_exact_to_twenty_trials_and_sampled_beyond():
    listed, sampled = (solve(BlockTask(Task(deadline=0), trials=count)) for count in (20, 21))
    assert listed.value_error < 1e-7 < sampled.value_error < 1e-3
    assert sampled.values_by_position[:20] == pytest.approx(listed.values_by_position, abs=1e-3)


def test_a_prior_and_a_pay_that_lean_the_same_way_add_up():
    leaning = Belief(Task(prior_b=10 / 11, reward={"a": 1, "b": 10}))
    assert leaning.indifference([0, 3]) == pytest.approx([-2, -2])


def test_weights_that_are_only_nearly_on_a_lattice_are_not_rounded_to_it():
    def grid_of(weight):
        return Grid(Task(evidence={"kind": "weights", "log10": [-1, -weight, weight, 1]}))

    assert (grid_of(0.5).exact, grid_of(0.5 + 1e-7).exact) == (True, False)


def test_where_sampling_gains_nothing_at_all_it_is_outside_the_bound():
    assert solve(Task(evidence=BEADS, cost=0, deadline=1)).bounds().evidence_log10[0] == (
        pytest.approx([-BEAD, BEAD], abs=1e-3)
    )
