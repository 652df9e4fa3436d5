"""The analyses of trial tables and step tables, against SciPy and against sums done by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from tasks import BEADS

from hetevidence_gym import ActiveTask, BlockTask, InputError, Task
from hetevidence_gym.experiments import analyses, evaluate
from hetevidence_gym.experiments.analyses import active, controls
from hetevidence_gym.experiments.analyses.choices import last_free_step
from hetevidence_gym.experiments.analyses.interventions import UsualState, random_turns
from hetevidence_gym.experiments.core import intervals
from hetevidence_gym.experiments.core.dataset import as_dataset
from hetevidence_gym.experiments.core.runs import Entry
from hetevidence_gym.normative import BoundRule, FixedSamples, solve

BEAD, Z = np.log10(7 / 3), stats.norm.ppf(0.975)
TASK = Task(evidence=BEADS, cost=0.05, deadline=3)


def table_of(*rows, columns=("stimuli", "choice", "target")):
    table = pd.DataFrame(rows, columns=list(columns))
    return table.assign(samples=table["stimuli"].str.split().map(len))


TRIALS = table_of(
    ("1 1", "B", "B"), ("1 1", "B", "A"), ("0 0", "A", "A"), ("0 1", "A", "A"),
    ("1 0", "B", ""), ("1", "A", "A"), ("1 1 0", "", "B"), ("", "B", "B"),
)  # fmt: skip


def assert_rows(table, columns, rows):
    found = table[columns.split()].to_numpy(float)
    assert found == pytest.approx(np.array(rows, float), abs=1e-6, nan_ok=True)


def wilson(count, of):
    return stats.binomtest(count, of).proportion_ci(method="wilson")


def student(values):
    return stats.t.interval(0.95, len(values) - 1, np.mean(values), stats.sem(values))


def test_evidence_at_decision_is_for_the_chosen_side_of_trials_that_were_not_wrong():
    two, table = BEAD * np.array([2, 2, 0, 0]), analyses.evidence_at_decision(TRIALS, TASK)
    rows = [[0, 1, 0, np.nan], [1, 1, -BEAD, np.nan], [2, 4, BEAD, two.std(ddof=1)]]
    assert_rows(table, "samples count evidence_log10 sd_log10", rows)
    assert_rows(table[2:], "low high", [student(two)])
    leaning = analyses.evidence_at_decision(TRIALS[7:], Task(evidence=BEADS, prior_b=10 / 11))
    assert_rows(leaning, "evidence_log10", [[1]])


def test_shares_of_trials_by_their_evidence():
    rows = [[-2 * BEAD, 1, 0], [0, 3, 2 / 3], [BEAD, 1, 0], [2 * BEAD, 2, 1]]
    choices = analyses.psychometric(TRIALS, TASK)
    assert_rows(choices, "evidence_log10 count p_choose_b", rows)
    assert_rows(choices[1:2], "low high", [wilson(2, 3)])
    rows = [[0, 2, 1, 0.5], [BEAD, 1, 1, 0.7], [2 * BEAD, 3, 2 / 3, 49 / 58]]
    assert_rows(
        analyses.accuracy_by_evidence(TRIALS, TASK), "abs_evidence_log10 count accuracy bayes", rows
    )
    rows = [[n, count, count / 8, *wilson(count, 8)] for n, count in enumerate([1, 1, 5, 1])]
    assert_rows(analyses.decision_times(TRIALS, TASK), "samples count share low high", rows)
    told = TRIALS.assign(stopped=["imposed"] + ["free"] * 7)
    rows = [[1, -BEAD, 2, 1], [1, BEAD, 4, 0.75]]
    assert_rows(
        analyses.sampling_probability(told, TASK, [1]), "step evidence_log10 count p_sample", rows
    )


def test_which_steps_are_shown_by_default():
    short, long = np.full(9, 1), np.arange(101)
    found = [
        last_free_step(Task(deadline=deadline), steps)
        for deadline, steps in (
            (None, short),
            (None, short[:0]),
            (None, long),
            (50, short),
            (50, long),
            (5, short),
            (0, short),
        )
    ]
    assert found == [2, 2, 98, 9, 49, 4, 0]
    for deadline, steps in ((12, [2, 6, 11]), (2, [1])):
        task = Task(evidence=BEADS, deadline=deadline)
        trials = table_of(("1 " * deadline, "B", "B"))
        assert analyses.sampling_probability(trials, task)["step"].tolist() == steps
    for task, last in ((Task(), 9), (Task(deadline=4), 3), (Task(deadline=1), 1)):
        bounds = analyses.bound_by_step(table_of(("7", "B", "B")), task, flaws=False)
        assert bounds["step"].tolist() == list(range(1, last + 1))


def test_the_regret_map_places_each_loss_with_its_error():
    task = Task(evidence=BEADS, cost=0.05, deadline=1)
    trials = table_of(*[("1", "A", "A")] * 6, ("1", "B", "B"), ("", "A", "A"))
    halves = [Z * np.std(each) / 8**0.5 for each in ([0.15] + [0] * 7, [0.4] * 6 + [0] * 2)]
    rows = [
        [0, 0, 8, 0.15 / 8, 0, 0.15 / 8 + halves[0]],
        [1, BEAD, 7, 0.3, 0.3 - halves[1], 0.3 + halves[1]],
    ]
    assert_rows(
        analyses.regret_map(trials, task), "step evidence_log10 count regret low high", rows
    )


def test_each_sides_bound_is_placed_on_the_sum():
    task = Task(evidence="gaussian", prior_b=2 / 3, deadline=4)
    trials = evaluate(BoundRule(task, 0.6, 0.1), task, 1_500).trials
    table = analyses.bounds_by_side(trials, task, 2, flaws=False).query("step == 2")
    expected = np.array([-0.6, 0.6]) - np.log10(2)
    assert table["side"].tolist() == ["A", "B"]
    assert table["evidence_log10"].to_numpy() == pytest.approx(expected, abs=0.06)
    assert (table["evidence_log10"] - table["low"]).between(0.01, 0.1).all()
    assert (table["high"] - table["evidence_log10"]).between(0.01, 0.1).all()


def test_intervals_of_clusters_and_of_seeds():
    values, cluster = np.array([1.0, 3, 2, 8, 4, 9]), [0, 0, 1, 1, 2, 2]
    table = intervals.clustered_means({"all": 0}, values, "x", cluster)
    assert_rows(table, "count x low high", [[6, 4.5, *student([2, 5, 6.5])]])
    assert intervals.mean_interval(pd.Series(values)) == pytest.approx((4.5, *student(values)))
    seeds = [pd.DataFrame({"k": [1, 2], "x": [x, 0], "low": [x, -x], "high": x}) for x in (1, 2, 6)]
    rows = [[1, 3, *student([1, 2, 6]), 3], [2, 0, -3, 3, 3]]
    assert_rows(intervals.across_seeds(seeds, ["k"], "x"), "k x low high seeds", rows)
    assert intervals.across_seeds(seeds[:1], ["k"], "x").equals(seeds[0].assign(seeds=1))
    nothing = pd.DataFrame(columns=["k", "x", "low", "high"])
    assert_rows(intervals.across_seeds([nothing, *seeds], ["k"], "x"), "k x low high seeds", rows)
    assert intervals.across_seeds([nothing, nothing], ["k"], "x").empty
    assert intervals.binned(np.array([-0.04, 0.06, 0.26]), Task()).tolist() == [0, 0.1, 0.3]


def logistic_regression(design, choice):
    """The coefficients and their sandwich covariance, with the stated ridge and an intercept."""
    x = np.column_stack([design, np.ones(len(design))])
    sign = 2 * choice - 1
    found = minimize(lambda w: 0.05 * w @ w - log_expit(sign * (x @ w)).sum(), x[0] * 0, tol=1e-9).x
    p = expit(x @ found)
    bread = np.linalg.inv((x.T * p * (1 - p)) @ x + 0.1 * np.eye(len(found)))
    return found[:-1], (bread @ (x.T * (choice - p) ** 2) @ x @ bread)[:-1, :-1]


def test_weights_are_those_of_a_logistic_regression_with_errors_by_the_delta_method():
    task, rng = Task(evidence=BEADS, strength=[1, 2]), np.random.default_rng(0)
    beads = rng.integers(2, size=(300, 3))
    weights = (2 * beads - 1) * BEAD * [1, 2, 2]
    choice = (rng.random(300) < expit(weights @ [3, 1, 0.5])).astype(int)
    trials = table_of(
        *[(" ".join(map(str, b)), "AB"[c], "") for b, c in zip(beads, choice, strict=True)]
    )

    raw, covariance = logistic_regression(weights, choice)
    slopes = (np.eye(3) - raw[:, None] / raw.sum()) / raw.mean()
    scaled, half = raw / raw.mean(), Z * np.sqrt(np.diag(slopes @ covariance @ slopes.T))
    table = analyses.position_weights(trials, task)
    found = table[["position", "relative_weight", "low", "high", "coefficient_log10"]].to_numpy().T
    expected = [[1, 2, 3], scaled, scaled - half, scaled + half, raw / np.log(10)]
    assert found == pytest.approx(np.array(expected), abs=2e-3)
    assert table[["samples", "count", "separable"]].iloc[0].tolist() == [3, 300, False]

    raw, _ = logistic_regression(
        np.column_stack([(beads == k) @ [1, 2, 2] for k in (0, 1)]), choice
    )
    table = analyses.stimulus_weights(trials, task)
    assert_rows(table, "stimulus true_log10", [[0, -BEAD], [1, BEAD]])
    assert table["weight_log10"].to_numpy() == pytest.approx(2 * BEAD * raw / np.ptp(raw), abs=5e-3)
    for analysis, rows in ((analyses.stimulus_weights, 2), (analyses.position_weights, 3)):
        assert [len(analysis(trials[:count], task)) for count in (29, 30)] == [0, rows]
    at_random = trials.assign(choice=rng.choice(["A", "B"], 300))
    assert analyses.position_weights(at_random, task)["relative_weight"].isna().all()


def test_tables_of_the_optimum():
    task, edge = (
        Task(evidence=BEADS, cost=0.05, deadline=1, prior_b=0.6, reward=2),
        np.log10(27 / 13),
    )
    table = analyses.optimal_bound(task, 1)
    found = table[["step", "lower_belief", "upper_belief", "upper_log10_odds", "bound_log10"]]
    assert found.to_numpy() == pytest.approx(
        np.array([[0, 0.325, 0.675, edge, edge], [1, 0.5, 0.5, 0, 0]]), abs=1e-4
    )
    table = analyses.reference_table(task).set_index("decider")
    assert table["setting"].tolist()[1:] == [
        "temperature 0.002",
        table["setting"].iloc[2],
        "1 sample",
        "nominal errors 0.05",
    ]
    assert_rows(
        table, "regret accuracy p_b_given_a p_a_given_b mean_samples", [[0, 0.7, 0.3, 0.3, 1]] * 5
    )
    assert table["nominal_mean_samples"].notna().tolist() == [False] * 4 + [True]
    assert "rate" not in table
    curve = analyses.expected_evidence_at_decision(FixedSamples(TASK, 2))
    assert_rows(curve[:2], "samples share evidence_log10", [[0, 0, np.nan], [1, 0, np.nan]])
    assert_rows(
        curve[2:],
        "samples share evidence_log10 sd_log10",
        [[2, 1, 1.4 * BEAD, 2 * BEAD * 0.21**0.5]],
    )
    assert analyses.expected_evidence_at_decision(None).empty


def test_the_map_of_shapes_agrees_with_each_solution():
    table = analyses.bound_shape_map([2, 0], [0.05])
    assert table[["harder", "easier", "shape"]].to_numpy().tolist() == [
        [2, 2, "flat"], [0, 2, "falls"], [0, 0, "never samples"],
    ]  # fmt: skip
    bounds = solve(Task(cost=0.05, difficulty=[0, 2])).bounds(10)
    sums, odds = bounds.evidence_log10[:, 1], bounds.log10_odds[:, 1]
    assert_rows(
        table[1:2],
        "first_bound_log10 change_log10 change_in_log10_odds",
        [[sums[0], sums[10] - sums[0], odds[10] - odds[0]]],
    )


def test_components_and_the_critic_of_a_hand_made_step_table():
    evidence, other = BEAD * np.array([1, -1, 1, -1]), np.array([1, 1, -1, -1])
    steps = pd.DataFrame({"step": [1, 1, 3, 3], "evidence_log10": evidence, "value": [1, 2, 3, 4]})
    steps = steps.assign(h0=5 - 3 * np.sign(evidence), h1=other, c0=100 * other)
    rows = [[1, 0.9, 3], [1, 0.9, -3]] * 2 + [[2, 0.1, 1]] * 2 + [[2, 0.1, -1]] * 2
    assert_rows(
        analyses.principal_components(steps, TASK), "component variance_explained score", rows
    )
    best = solve(TASK).values(BEAD, 1)
    assert_rows(
        analyses.critic_values(steps, TASK),
        "evidence_log10 value optimal_value",
        [[-BEAD, 2, best], [BEAD, 1, best]],
    )
    updates = pd.DataFrame({"mean_return": [1.0, 3, 5, 9], "episodes": [10, 20, 30, 40]})
    rows = [[0.5, 2, 15, *student([1, 3])], [1, 7, 35, *student([5, 9])]]
    assert_rows(
        analyses.learning_curve(updates, 2), "share_of_training mean_return episodes low high", rows
    )


def test_a_read_out_is_scored_on_other_trials_and_its_interval_resamples_trials():
    rng = np.random.default_rng(0)
    state, noise = rng.standard_normal((2, 2_000)).repeat(3, axis=1)
    steps = pd.DataFrame(
        {"trial": np.arange(2_000).repeat(3), "h0": state, "step": [0, 1, 2] * 2_000}
    )
    odds, held = 4 + state + noise, steps["trial"] % 2 == 1
    line = np.polyfit(state[~held], odds[~held], 1)
    r2 = 1 - np.mean((odds - np.polyval(line, state))[held] ** 2) / odds[held].var()
    table = analyses.linear_readout(steps.assign(log10_odds=odds))
    assert_rows(table, "r2", [[r2], [0]])
    half = Z * 2 * r2**0.5 * (1 - r2) / 1_000**0.5  # of a squared correlation
    assert [r2 - table["low"][0], table["high"][0] - r2] == pytest.approx([half, half], rel=0.25)


def test_the_usual_state_follows_a_plane_and_stays_at_its_edge():
    lead, step = np.random.default_rng(0).uniform((-1, 2), (1, 9), (400, 2)).T
    usual = UsualState(np.column_stack([2 * lead - step, 0 * lead + 3]), lead, step)
    found = usual(np.array([0.3, 50]), np.array([4.0, -50]))
    assert found == pytest.approx(np.array([[-3.4, 3], [2 * lead.max() - step.min(), 3]]))


def test_a_turn_keeps_to_where_the_states_vary_only_if_asked():
    rng = np.random.default_rng(0)
    states = rng.standard_normal((500, 3)) * [1, 0, 0]
    moves = np.array([[0, 2.0, 0], [0, 0, 0]])
    assert np.abs(random_turns(states, rng, 1)[0](moves)) == pytest.approx(
        np.array([[2, 0, 0], [0, 0, 0]])
    )
    assert (np.abs(random_turns(states, rng, 1, False)[0](moves)[0]) > 1e-3).all()
    flips = {
        round(turn(np.array([[3.0]])).item(), 9) for turn in random_turns(states[:, :1], rng, 20)
    }
    assert flips == {-3, 3}


def test_a_control_counts_when_it_goes_as_far_as_its_own_network_in_the_same_direction():
    rows = pd.DataFrame(
        [("trained", 0, 2), ("trained", 1, -4)]
        + [("untrained", 0, x) for x in (2, -9, 1, np.nan)]
        + [("untrained", 1, x) for x in (-5, -7, 9)],
        columns=["network", "seed", "x"],
    )
    table = controls._summary(rows.assign(k=0), ["k"], "x")
    expected = [[-1, *student([2, -4]), 2, np.nan], [-1.5, *student([-2, -1]), 2, 0.5]]
    assert_rows(table, "x low high seeds share_as_large", expected)


LOOKS = ("stimuli", "sources", "choice", "target")


def test_analyses_of_two_sources():
    task = ActiveTask.cheap_and_dear([0.6, 0.9], [0, 0.05], deadline=2)
    trials = table_of(
        ("0", "cheap", "A", "A"),
        ("0", "dear", "A", "A"),
        ("0 0", "dear cheap", "A", "B"),
        columns=LOOKS,
    )
    use = analyses.source_use(trials, task).query("source == 'dear'")
    assert_rows(use, "step confidence count share", [[0, 0.525, 3, 2 / 3], [1, 0.925, 1, 0]])
    stops = analyses.stops_by_belief(trials, task)
    assert_rows(
        stops,
        "step belief_A count p_stop",
        [[0, 0.5, 3, 0], [1, 0.6, 1, 1], [1, 0.9, 2, 0.5], [2, 27 / 29, 1, 1]],
    )
    # After one cheap look the optimum looks again, and after a dear one it stops.
    table = analyses.confidence_at_stopping(trials, task)
    assert_rows(table, "step count confidence excess", [[1, 2, 0.75, 0], [2, 1, 27 / 29, 0]])
    assert_rows(analyses.confidence_at_stopping(trials[:2], task), "excess", [[0.5]])
    causes = analyses.regret_by_cause(trials, task)
    assert causes["cause"].tolist() == [
        "wrong source",
        "stopping too soon",
        "stopping too late",
        "wrong choice",
    ]
    assert_rows(causes[1:2], "regret low high", [[0.25 / 3, 0, student([0.25, 0, 0])[1]]])
    references = analyses.active_references(task)
    assert (references["value"] + references["regret"]).tolist() == pytest.approx([0.85] * 4)
    assert len(analyses.active_references(ActiveTask.options(deadline=1))) == 3
    assert not (active.has_items(task) or active.has_sure_option(task))
    for analysis in (analyses.sure_option_outcomes, analyses.looks_by_rank):
        with pytest.raises(InputError, match="this needs"):
            analysis(trials, task)


def test_analyses_of_a_sure_option():
    task = ActiveTask.sure_option([0.6, 0.8], deadline=2)
    trials = table_of(
        ("0", "sample", "A", "A:0.8"), ("0", "sample", "sure", "B:0.8"), ("", "", "sure", "A:0.6"),
        ("0 0", "sample sample", "B", ""), ("0 0", "sample sample", "", "A:0.6"), columns=LOOKS,
    )  # fmt: skip
    rows = [[0, 2, 1, 0], [1, 1, 2, 0.5], [2, 0, 1, 1]]
    assert_rows(analyses.sure_option_use(trials, task), "difficulty samples count share", rows)
    table = analyses.sure_option_outcomes(trials, task)
    assert table["sure_option"].tolist() == ["taken", "waived"]
    assert_rows(table, "count leader_right", [[2, 0.6], [2, (0.7 + 1 / 1.2) / 2]])


def test_looks_are_shared_among_tied_ranks():
    task = ActiveTask.items(3, [0.2, 0.8], deadline=2)
    trials = table_of(
        *[("1 1", "A A", "A", "")] * 3, ("0 1", "A A", "A", ""), ("1", "B", "B", ""), columns=LOOKS
    )
    by_trial = np.array([[4, 1, 1]] * 3 + [[1, 1, 4], [1, 1, 1]]) / 3
    shares = by_trial.sum(axis=0) / 9
    half = Z * np.linalg.norm(by_trial - np.outer([2, 2, 2, 2, 1], shares), axis=0) / 9
    rows = np.column_stack([[1, 2, 3], [9] * 3, shares, shares - half, shares + half])
    assert_rows(analyses.looks_by_rank(trials, task), "rank count share low high", rows)
    assert analyses.looks_by_rank(table_of(("", "", "A", ""), columns=LOOKS), task).empty


def test_where_the_optimum_stops_with_one_sample_left():
    task = ActiveTask.options(3, 0.6, cost=0.02, deadline=1)
    table = analyses.stopping_regions(task, 0)
    beliefs = table.filter(like="belief_").to_numpy()
    gain = (beliefs[:, :, None] * task.chances).max(axis=1).sum(axis=1) - 0.02 - beliefs.max(axis=1)
    # Values between the points of its grid are interpolated, which rounds off their corners.
    assert table["gain"].to_numpy() == pytest.approx(gain, abs=1 / 600)
    clear = np.abs(gain) > 1 / 600
    assert (table["stops"][clear] == (gain < 0)[clear]).all()
    assert (table["choice"][beliefs[:, 2] > 0.5] == "C").all()


def test_analyses_of_blocks():
    task = BlockTask(Task(evidence=BEADS, deadline=0), priors=[0.2, 0.8], switch=0.25, trials=3)
    trials = table_of(*[("", c, t) for c, t in zip("BBABAB", "BBAAAB", strict=True)]).assign(
        block=[1] * 3 + [2] * 3, position=[1, 2, 3] * 2, prior_b=[0.8, 0.2, 0.2, 0.8, 0.8, 0.2]
    )
    now = 0.65 * 0.8 / 0.59
    third = 0.2 + 0.6 * (0.75 * now + 0.25 * (1 - now))  # after two targets alike
    lost = 2 * third - 1
    assert_rows(
        analyses.regret_by_position(trials, task), "position regret", [[1, 0], [2, 0], [3, lost]]
    )
    rows = [[0, 2, lost / 2, 1], [1, 1, lost, 1]]
    assert_rows(
        analyses.regret_since_switch(trials, task),
        "trials_since_switch count regret accuracy",
        rows,
    )
    rows = [[-0.2, 2, 0.5], [0, 2, 1], [0.2, 2, 0.5]]
    assert_rows(analyses.choices_by_prior(trials, task), "prior_log10 count p_b", rows)
    assert_rows(
        analyses.ideal_learning(task)[:2], "position value gain", [[1, 0.5, 0], [2, 0.59, 0.09]]
    )
    lean = np.arange(42) / 40
    steps = pd.DataFrame(
        {"step": [0] * 41 + [1], "p_a": 0.01, "p_b": 0.01 * 10**lean, "ideal_prior_b": 0.8}
    )
    assert_rows(
        analyses.starting_points(steps),
        "prior_log10 count lean_log10 low high",
        [[0.6, 41, 0.5, 0.025, 0.975]],
    )


def test_at_most_three_components_are_given():
    states = np.random.default_rng(0).standard_normal((9, 5))
    steps = pd.DataFrame(states).add_prefix("h").assign(step=1, evidence_log10=0.0)
    assert analyses.principal_components(steps, TASK)["component"].tolist() == [1, 2, 3]


def test_slow_points_of_a_linear_network_far_from_the_origin():
    task, kept, rest = Task(evidence=BEADS, deadline=9), np.array([0.9, 0.5]), np.array([7.0, -4])

    def network(states, observations):
        weight = task.tracker().advance(np.zeros((len(observations), 2)), observations)[:, 1]
        return rest + (states - rest) * kept + np.outer(weight, [2, 0])

    evidence = np.linspace(-1, 1, 201)
    steps = pd.DataFrame(
        {"step": 2, "evidence_log10": evidence, "h0": 7 + 2 * evidence, "h1": -3.0}
    )
    unused = pd.DataFrame({"step": [1, 10], "evidence_log10": 9.0, "h0": 50.0, "h1": 50.0})
    points = analyses.slow_points(network, pd.concat([steps, unused]), task, count=3)
    assert points["evidence_log10"].to_numpy() == pytest.approx([-0.8, 0, 0.8], abs=0.006)
    assert points["drift_log10"].to_numpy() == pytest.approx([0.08, 0, -0.08], abs=0.001)
    # The tether holds the fast unit a little short of its rest.
    short = 0.15**2 / (0.5**2 + 0.15**2)
    columns = "eigenvalue time_constant_samples next_eigenvalue next_time_constant_samples h1 r1"
    assert_rows(points, columns, [[0.9, -1 / np.log(0.9), 0.5, 1 / np.log(2), short - 4, 0]] * 3)
    assert (points["r0"] * points["l0"]).tolist() == pytest.approx([1] * 3)
    moves = analyses.stimulus_moves(network, points, task)
    assert_rows(moves, "true_log10 move_log10 low high", [[-BEAD] * 4, [BEAD] * 4])
    usual_move = np.mean([np.hypot(2 * BEAD * s - 0.2 * e, 0.5) for e in evidence for s in (-1, 1)])
    assert points["relative_speed"][1] == pytest.approx(0.5 * short / usual_move, rel=0.01)
    middle = analyses.slow_points(network, steps[75:125], task, count=1)
    assert middle["evidence_log10"].tolist() == pytest.approx([0], abs=0.006)
    for few, count in ((steps[:49], 1), (steps, 0)):
        with pytest.raises(InputError, match=r"at least 50|count must"):
            analyses.slow_points(network, few, task, count)


def test_the_apparent_effects_are_differences_between_mean_evidence():
    task = Task(evidence=BEADS, deadline=9)
    leads = {
        1: [1] * 10,
        2: [2] * 6 + [0] * 4,
        3: [3] * 5 + [1] * 5,
        4: [2] * 8 + [0] * 2,
        5: [5] * 9,
    }
    rows = [
        ("1 " * ((n + lead) // 2) + "0 " * ((n - lead) // 2), "B", "B")
        for n, own in leads.items()
        for lead in own
    ]
    data = as_dataset(table_of(*rows), task)
    table = analyses.verdict(data, task, level=0.25).query("measure == 'apparent'")
    means, errors = ({n: BEAD * f(own) for n, own in leads.items()} for f in (np.mean, stats.sem))
    expected = []
    for end in (1, 4):  # too few trials took 5 samples
        size = (means[2] + means[3]) / 2 - means[end]
        half = Z * np.sqrt(errors[end] ** 2 + (errors[2] ** 2 + errors[3] ** 2) / 4)
        expected.append([end, 2.5, size, size - half, size + half])
    assert_rows(table, "step middle_step estimate low high", expected)
    assert set(table["call"]) == {"not identified"}


def test_the_networks_of_a_sweep_are_found_by_condition(tmp_path, monkeypatch):
    monkeypatch.setattr("hetevidence_gym.agents.load_agent", lambda folder: folder.name)
    for networks, message in ((tmp_path, "--out"), ([], "list")):
        with pytest.raises(InputError, match=message):
            analyses.with_controls(analyses.linear_readout, networks)
    places = {Entry("01", seed, ""): tmp_path / name for seed, name in enumerate("ab")}
    monkeypatch.setattr(controls, "networks_in", lambda _: places)
    assert controls._networks_in(tmp_path, None) == ["a", "b"]
    places[Entry("NA", 0, "")] = tmp_path / "c"
    assert controls._networks_in(tmp_path, "NA") == ["c"]
    with pytest.raises(InputError, match="several conditions"):
        analyses.with_controls(analyses.linear_readout, tmp_path)


def test_a_switch_in_a_blocks_last_trial_does_not_count_in_the_next_block():
    task = BlockTask(Task(evidence=BEADS, deadline=0), priors=[0.2, 0.8], trials=2)
    trials = table_of(*[("", "A", "A")] * 4).assign(
        block=[1, 1, 2, 2], position=[1, 2] * 2, prior_b=[0.8, 0.2, 0.8, 0.8]
    )
    assert_rows(analyses.regret_since_switch(trials, task), "trials_since_switch count", [[0, 1]])


def test_a_states_difficulty_goes_by_its_own_best_choice():
    shows = [[0.9, 0.1], [0.6, 0.4], [0.3, 0.7]]
    task = ActiveTask(
        [[9, 0, 1], [2, 0, 1], [0, 2, 1]], [{"name": "look", "p": shows, "cost": 0}], deadline=1
    )
    assert active._difficulties(task).tolist() == [1, 2, 2]


def test_the_verdicts_intervals_have_a_fifth_of_its_level():
    task = Task(evidence="gaussian", deadline=5)
    trials = evaluate(BoundRule(task, 0.8), task, 400).trials
    widths = []
    for given in ({}, {"level": 0.25}):
        row = analyses.verdict(trials, task, **given).query("measure == 'apparent'").iloc[0]
        widths.append(row["high"] - row["low"])
    assert widths[0] / widths[1] == pytest.approx(stats.norm.ppf(0.995) / Z)
    with pytest.raises(InputError, match=r"level must .* 1e-06 to 0\.5,"):
        analyses.verdict(trials, task, 0.6)


def test_the_apparent_effects_leave_out_step_0_and_a_rare_tail():
    task = Task(evidence=BEADS, deadline=9)
    counts = {0: 50, 1: 500, 2: 500, 3: 500, 4: 500, 5: 10}
    rows = [("1 " * n, "B", "B") for n, count in counts.items() for _ in range(count)]
    data = as_dataset(table_of(*rows), task)
    table = analyses.verdict(data, task, level=0.25).query("measure == 'apparent'")
    assert table["step"].tolist() == [1, 4]


def test_the_studys_thresholds_are_at_its_own_costs_and_urgencies():
    values = analyses.study_thresholds(2).groupby("varied")["value"].unique()
    assert values["cost"].tolist() == [0.005, 0.01, 0.02, 0.05, 0.1]
    assert values["urgency"].tolist() == [0.001, 0.002, 0.005, 0.008, 0.01]
