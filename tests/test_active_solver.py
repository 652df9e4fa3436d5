from dataclasses import replace

import numpy as np
import pytest
from active_tasks import GLANCE, STARE, action_values, next_steps, random_task, value_of
from scipy.stats import entropy

from hetevidence_gym import ActiveTask, InputError, Task
from hetevidence_gym.experiments import analyses, evaluate
from hetevidence_gym.normative import InTurn, Msprt, OneStepValue, best_msprt, solve
from hetevidence_gym.normative.active import states


@pytest.mark.parametrize("seed", range(60))
def test_values_equal_enumeration_of_histories(seed):
    task, temperature, rng = random_task(seed), (0, 0, 0.1)[seed % 3], np.random.default_rng(seed)
    optimum, joint = solve(task, temperature), task.hidden_priors
    counts = np.zeros(task.observation_space().shape)
    for left in range(task.deadline, -1, -1):
        expected = action_values(task, joint, left, temperature)
        assert optimum.action_values(counts) == pytest.approx(expected, abs=1e-9)
        assert temperature or optimum.values(counts) == pytest.approx(expected.max(), abs=1e-9)
        source = rng.integers(len(task.sources))
        options = list(next_steps(task, joint, source))
        stimulus, joint = options[rng.integers(len(options))]
        counts[sum(len(each["p"][0]) for each in task.sources[:source]) + stimulus] += 1
    assert temperature or optimum.policy.behaviour.value == pytest.approx(optimum.value, abs=1e-9)


@pytest.mark.parametrize(
    ("task", "value"),
    [
        (ActiveTask(np.eye(2), [GLANCE], 12), 0.735595),
        (ActiveTask(np.eye(2), [STARE], 12), 0.862360),
        (ActiveTask.cheap_and_dear(), 0.864855),
        (ActiveTask.sure_option(pays=0), 0.710135),
        (ActiveTask.sure_option(), 0.741736),
        (ActiveTask.options(3), 0.666711),
        (ActiveTask.options(4), 0.762734),
        (ActiveTask.items(2), 0.581160),
        (ActiveTask.items(3), 0.624979),
    ],
)
def test_reference_values(task, value):
    assert solve(task).value == pytest.approx(value, abs=5e-7)


@pytest.mark.parametrize("temperature", [0, 0.05])
@pytest.mark.parametrize("p", [0.6, 0.8])
def test_it_equals_the_two_choice_solver_where_both_apply(p, temperature):
    rows = [[p, 1 - p], [1 - p, p]]
    evidence = {"kind": "table", "p_a": rows[0], "p_b": rows[1]}
    plain = Task(0.02, 25, prior_b=0.3, reward={"a": 1, "b": 2}, penalty=0.5, evidence=evidence)
    source = {"name": "bead", "p": rows, "cost": 0.02}
    active = ActiveTask([[1, -0.5], [-0.5, 2]], [source], 25, [0.7, 0.3])
    found = [
        [each.value, each.accuracy, each.mean_samples, *each.decision_times[:10]]
        for each in (solve(plain, temperature), solve(active, temperature))
    ]
    assert found[0] == pytest.approx(found[1], abs=1e-9)


def test_order_and_the_size_of_the_parts_change_nothing(monkeypatch):
    task = replace(
        ActiveTask.items(3, deadline=5), prior=np.random.default_rng(0).dirichlet([9] * 27)
    )
    turned = ActiveTask(
        task.pay[::-1, ::-1],
        [each | {"p": np.array(each["p"])[::-1, ::-1]} for each in task.sources[::-1]],
        5,
        task.prior[::-1],
        ["C", "B", "A"],
    )
    rules = (lambda each: solve(each).policy), Msprt, OneStepValue
    before = [rule(task).behaviour for rule in rules]
    monkeypatch.setattr(states, "_NUMBERS_AT_ONCE", 500)
    for one, other in zip(before, (rule(turned).behaviour for rule in rules), strict=True):
        assert (one.looks, one.choices) == (
            pytest.approx(other.looks),
            pytest.approx(other.choices),
        )
        assert one.value == pytest.approx(other.value)


def test_stimuli_that_say_the_same_are_one_kind():
    split = {"name": "split", "p": [[0.2, 0.4, 0.4, 0], [0.4 / 3, 0.8 / 3, 0.6, 0]], "cost": 0.002}
    optimum = solve(ActiveTask(np.eye(2), [GLANCE, split], 12))
    assert (optimum.space.count, optimum.value) == (91, pytest.approx(0.735595, abs=5e-7))
    for counts, message in (
        ([0, 0, 0, 0, 0, 1], "no hidden state"),
        ([13, 0, 0, 0, 0, 0], "deadline, 12"),
        ([0, 0], "6 whole numbers"),
        ([-1, 0, 0, 0, 0, 0], "whole numbers"),
    ):
        with pytest.raises(InputError, match=message):
            optimum.action_values(counts)


def test_too_many_states_are_refused_with_what_would_fit():
    with pytest.raises(InputError, match=r"48,903,492 states.*deadline of 21 would fit"):
        solve(ActiveTask.items(4, deadline=30))
    assert states.StateSpace(ActiveTask.items(4, deadline=21)).count == 4_292_145
    with pytest.raises(InputError, match=r"about 4e\+51 states"):
        solve(ActiveTask.options(26, deadline=1000))


def by_hand(task, stops, merit):
    def policy(belief, step):
        pay, choices = belief @ task.pay, len(task.payoffs[0])
        chances = np.zeros(task.actions.count)
        merits = np.array([merit(belief, source) for source in range(len(task.sources))])
        if step == task.deadline or stops(belief, merits):
            chances[pay.argmax()] = 1
        else:
            chances[choices:] = merits > merits.max() - 1e-11
        return chances / chances.sum()

    return value_of(task, policy)


@pytest.mark.parametrize("seed", range(20))
def test_reference_rules_equal_their_definitions(seed):
    task = replace(random_task(seed), deadline=3)

    def information(belief, source):
        return -sum(j.sum() * entropy(j) for _, j in next_steps(task, belief, source))

    def one_more(belief, source):
        after = sum((j @ task.pay).max() for _, j in next_steps(task, belief, source))
        return after - task.sources[source]["cost"]

    def sure_enough(belief, _):
        return np.bincount(task.pay.argmax(axis=1), belief).max() >= 0.8

    def in_turn(joint, step):
        best, source = (joint @ task.pay).max(), step % len(task.sources)
        if step == task.deadline:
            return best
        later = sum(in_turn(j, step + 1) for _, j in next_steps(task, joint, source))
        return max(best, later - joint.sum() * task.sources[source]["cost"])

    expected = [
        by_hand(task, sure_enough, information),
        by_hand(task, lambda belief, m: (belief @ task.pay).max() >= m.max() - 1e-11, one_more),
        in_turn(task.hidden_priors, 0),
    ]
    rules = Msprt(task, 0.8), OneStepValue(task), InTurn(task)
    assert [rule.behaviour.value for rule in rules] == pytest.approx(expected, abs=1e-9)
    optimum = solve(task)
    assert optimum.regret_of(rules[0]) == pytest.approx(optimum.value - expected[0], abs=1e-9)


def test_the_best_test_beats_its_neighbours():
    task = ActiveTask.options(3)
    others = [Msprt(task, threshold).behaviour.value for threshold in (0.5, 0.7, 0.9, 0.99)]
    assert max(others) < best_msprt(task).behaviour.value < solve(task).value


@pytest.mark.parametrize("make", [Msprt, InTurn, lambda task: solve(task, 0.1).policy])
def test_exact_behaviour_is_what_playing_the_env_gives(make):
    task = ActiveTask([[1, -1, 0.4], [0, 2, 0.7]], [GLANCE, STARE], 4, [0.6, 0.4])
    rule = make(task)
    played, exact = evaluate(rule, task, 20_000), rule.behaviour
    assert played.regret == pytest.approx(solve(task).regret_of(rule), abs=4 * played.regret_se)
    assert played.accuracy == pytest.approx(exact.accuracy, abs=0.012)
    ends = np.bincount(played.trials["samples"], minlength=5) / 20_000
    assert ends == pytest.approx(exact.decision_times, abs=0.012)
    stares = played.trials["sources"].str.count("stare").mean()
    assert stares == pytest.approx(exact.looks["stare"], abs=0.03)
    assert (played.trials["choice"] == "C").mean() == pytest.approx(exact.choices["C"], abs=0.012)
    assert played.notes == []  # so its returns agree with its regret


def test_the_triangle_agrees_with_the_solver_started_at_each_belief():
    sources = [
        ActiveTask.options(3).sources[0],
        {"name": "x", "p": [[1, 0], [0.3, 0.7], [0.5, 0.5]], "cost": 0.02},
    ]
    task = ActiveTask(
        [[1, 0, 0], [0, 1.5, 0], [-1, 0, 1]], [s | {"cost": 0.06} for s in sources], 7
    )
    regions = analyses.stopping_regions(task, 3).sample(40, random_state=0)
    for *belief, gain, choice in regions[
        ["belief_A", "belief_B", "belief_C", "gain", "choice"]
    ].to_numpy():
        exact = solve(replace(task, prior=belief, deadline=4)).action_values(np.zeros(5))
        assert gain == pytest.approx(exact[3:].max() - exact[:3].max(), abs=1e-3)
        assert exact["ABC".index(choice)] == pytest.approx(exact[:3].max())
    assert 0.1 < regions["stops"].mean() < 0.9
    assert (regions["stops"] == (regions["gain"] <= 1e-9)).all()
