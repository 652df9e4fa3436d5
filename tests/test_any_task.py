"""Every argument of a Task at once, against a separate search of all histories."""

import itertools

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from tasks import BEADS, costs, scales

from hetevidence_gym import InputError, Task
from hetevidence_gym.normative import solve


def entry(schedule, step):
    return np.atleast_1d(schedule)[min(step, np.size(schedule) - 1)]


def histories(task):
    """The chance of each history together with each target."""
    if task.evidence["kind"] == "tokens":
        joint = {}
        for jumps in itertools.product((0, 1), repeat=task.deadline):
            for seen in range(task.deadline + 1):
                row = joint.setdefault(jumps[:seen], np.zeros(2))
                row[int(2 * sum(jumps) > task.deadline)] += 0.5**task.deadline
        return joint
    p_a, p_b = np.array(task.evidence["p_a"]), np.array(task.evidence["p_b"])
    levels = np.array(task.difficulty or [1])
    joint = {(): np.outer([1 - task.prior_b, task.prior_b], np.ones(len(levels)) / len(levels))}
    for step in range(task.deadline):
        power = np.outer([-0.5, 0.5], levels)[..., None] * entry(task.strength, step)
        chances = np.sqrt(p_a * p_b) * (p_b / p_a) ** power
        chances /= chances.sum(axis=-1, keepdims=True)
        for seen in itertools.product((0, 1), repeat=step):
            now = joint[seen] + task.hazard * (step > 0) * (joint[seen][::-1] - joint[seen])
            joint |= {(*seen, k): now * chances[..., k] for k in (0, 1)}
    return {seen: each.sum(axis=1) for seen, each in joint.items()}


def searched(task, policy=None):
    """The return, or the rate, of the best policy or of the one given."""
    joint, timing = histories(task), task.timing or {}
    seconds = {
        key: timing.get(key, 0) for key in ("sample", "between", "after_error", "per_unseen")
    }

    def by_side(value, side):
        return value["ab"[side]] if isinstance(value, dict) else value

    def visit(seen, evidence, rate):
        """Reward and seconds from here on, weighted by the chance of getting here."""
        mass, step, options = joint[seen], len(seen), {}
        wait = seconds["between"] + seconds["per_unseen"] * (task.deadline - step)
        for side in (0, 1) if step >= task.min_samples else ():
            right, wrong = mass[side], mass[1 - side]
            pay = right * by_side(task.reward, side) - wrong * by_side(task.penalty, side)
            options[side] = np.array([pay, mass.sum() * wait + wrong * seconds["after_error"]])
        if step < task.deadline:
            price = entry(task.cost, step) + task.urgency * step
            options[2] = mass.sum() * np.array([-price, seconds["sample"]])
            for k in (0, 1):
                moved = policy and task.source.advance(evidence, np.array(k), step)
                options[2] += visit((*seen, k), moved, rate)
        if policy is None:
            return max(options.values(), key=lambda option: option[0] - rate * option[1])
        chances = policy.probabilities(evidence, step)
        assert sum(chances[action] for action in options) == pytest.approx(1)
        return sum(chances[action] * option for action, option in options.items())

    rate = 0.0
    for _ in range(1 if policy else 8):  # Dinkelbach's iteration
        reward, time = visit((), 0.0, rate)
        if not timing:
            return reward
        rate = reward / time
    return rate


@st.composite
def any_task(draw):
    waits, sides = st.sampled_from([0, 0.3, 2]), st.sampled_from([0.5, 1, 3])
    timings = {"sample": waits, "between": st.just(4), "after_error": waits, "per_unseen": waits}
    deadline = draw(st.integers(0, 5))
    arguments = {
        "cost": draw(costs),
        "at_deadline": draw(st.sampled_from(["timeout", "blank"])),
        "urgency": draw(st.sampled_from([0, 0.01])),
        "reward": draw(st.just(4) | st.fixed_dictionaries({"a": st.just(4), "b": sides})),
        "penalty": draw(st.sampled_from([0, -0.2, {"a": 0.5, "b": 0}])),
        "timing": draw(st.none() | st.fixed_dictionaries(timings)),
    }
    if draw(st.booleans()):
        deadline += 1 - deadline % 2
        arguments["evidence"] = {"kind": "tokens", "count": deadline}
    else:
        arguments |= {
            "evidence": BEADS,
            "deadline": deadline,
            "prior_b": draw(st.sampled_from([0.5, 0.3, 0.62])),
            "strength": draw(scales),
        }
        arguments |= draw(
            st.sampled_from([{}, {"hazard": 0.1}, {"hazard": 0.8}])
            | st.fixed_dictionaries({"difficulty": scales})
        )
    return Task(min_samples=draw(st.integers(0, deadline)), **arguments)


@settings(max_examples=200)
@given(any_task())
def test_the_value_is_the_best_of_all_policies_and_its_own_policy_earns_it(task):
    try:
        solution = solve(task)
    except InputError as error:
        assert "no policy earns a positive rate" in str(error)
        assert searched(task) <= 1e-9
        reject()
    best = searched(task)
    # With a hazard, the evidence leaves the lattice.
    best = pytest.approx(best, abs=1e-5 * task.stake if task.hazard else 1e-9)
    exact = solution.policy.behaviour
    assert (solution.rate or solution.value) == best
    assert (exact.rate or exact.value) == best
    assert searched(task, solution.policy) == best


@pytest.mark.parametrize("forced", [13, 14, 15])
def test_tokens_that_must_nearly_all_be_seen(forced):
    # With 13 seen, one more is needed if the lead is 1, and the last if that one ties it.
    lead_of_one = 2 * 1716 / 2**13
    samples = {13: 13 + 1.5 * lead_of_one, 14: 14 + lead_of_one / 2, 15: 15}[forced]
    solution = solve(Task(evidence="tokens", min_samples=forced))
    assert solution.value == pytest.approx(1 - 0.01 * samples, abs=1e-10)
    assert (solution.accuracy, solution.mean_samples) == pytest.approx((1, samples))


def test_a_thousand_forced_samples_leave_no_doubt():
    assert solve(Task(min_samples=1_000)).value == pytest.approx(1 - 1_000 * 0.01, abs=1e-8)
