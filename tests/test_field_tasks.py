"""Reward rate, tokens, a switching target, payoffs by side and stimuli by their weights."""

import itertools
import json
import math
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from tasks import BEADS, LOPSIDED

from hetevidence_gym import SAMPLE, InputError, Task
from hetevidence_gym.agents import HetEvidenceVecEnv, RecurrentA2C
from hetevidence_gym.experiments import analyses, evaluate, fit, report
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.observers import Observer
from hetevidence_gym.normative import BoundRule, FixedSamples, Sprt, best_fixed_samples, solve
from hetevidence_gym.wrappers import ChargeForTime, SufficientState, VectorChargeForTime

pytestmark = pytest.mark.usefixtures("brief_fits")

TOKENS = {"evidence": {"kind": "tokens", "count": 15}}
CISEK = TOKENS | {"cost": 0, "penalty": 1}
TIMING = {"sample": 0.2, "between": 0.5}
KINDS = {
    "rate": Task(cost=0, timing={"sample": 1, "between": 5, "after_error": 20}),
    "tokens": Task(**CISEK, timing=TIMING | {"per_unseen": 0.02}),
    "hazard": Task(hazard=0.1, prior_b=0.4, deadline=12, evidence=LOPSIDED, strength=[0.5, 2]),
    "gaussian hazard": Task(hazard=0.1, cost=0.02, evidence="gaussian"),
    "sides": Task(reward={"a": 1, "b": 3}, penalty={"a": 0.5, "b": 0}, cost=0.03, deadline=10),
}
each_kind = pytest.mark.parametrize("task", KINDS.values(), ids=KINDS)


@pytest.mark.parametrize(
    ("arguments", "optimum"),
    [
        ({"cost": 0, "timing": {"sample": 1, "between": 20}}, 0.0386201),
        ({"cost": 0, "timing": {"sample": 1, "between": 5, "after_error": 20}}, 0.0881879),
        ({"penalty": 1, "deadline": 10, "timing": {"sample": 0.25, "between": 3}}, 0.2010440),
        (TOKENS | {"cost": 0.02}, 0.753203125),
        (CISEK | {"timing": TIMING | {"per_unseen": 0.17}}, 0.291129),
        (CISEK | {"timing": TIMING | {"per_unseen": 0.02}}, 0.347335),
        ({"deadline": 7, "hazard": 0.05}, 0.8523643),
        ({"deadline": 7, "hazard": 0.2}, 0.8144540),
    ],
)
def test_reference_values_from_a_separate_solver(arguments, optimum):
    solution = solve(Task(**arguments))
    exact = solution.policy.behaviour
    assert (solution.rate or solution.value) == pytest.approx(optimum, abs=1e-6)
    assert (exact.rate or exact.value) == pytest.approx(optimum, abs=1e-6)


def tree(task):
    """P(sequence, target now) for every sequence, from the task's definition alone."""
    if "tokens" in str(task.evidence):
        joint = {}
        for jumps in itertools.product((0, 1), repeat=task.deadline):
            for seen in range(task.deadline + 1):
                row = joint.setdefault(jumps[:seen], np.zeros(2))
                row[int(2 * sum(jumps) > task.deadline)] += 0.5**task.deadline
        return joint
    p_a, p_b = np.array(task.evidence["p_a"]), np.array(task.evidence["p_b"])
    joint = {(): np.array([1 - task.prior_b, task.prior_b])}
    for step in range(task.deadline):
        power = np.atleast_1d(task.strength).take(step, mode="clip") * np.array([[-0.5], [0.5]])
        chances = np.sqrt(p_a * p_b) * (p_b / p_a) ** power
        chances /= chances.sum(axis=1, keepdims=True)
        for seen in itertools.product(range(len(p_a)), repeat=step):
            now = joint[seen] + task.hazard * (step > 0) * (joint[seen][::-1] - joint[seen])
            joint |= {(*seen, k): now * chances[:, k] for k in range(len(p_a))}
    return joint


def brute_force(task):
    """The best return or, by Dinkelbach's iteration on whole policies, the best rate."""
    joint, timing = tree(task), task.timing or dict.fromkeys(("sample", "between"), 0)

    def by_side(value, side):
        return value[side] if isinstance(value, dict) else value

    def best(seen, rate):
        """(reward, seconds), weighted by the chance of getting here."""
        mass, step, options = joint[seen], len(seen), []
        for index, side in enumerate("ab" if step >= task.min_samples else ""):
            right, wrong = mass[index], mass[1 - index]
            wait = timing["between"] + timing.get("per_unseen", 0) * (task.deadline - step)
            pay = right * by_side(task.reward, side) - wrong * by_side(task.penalty, side)
            options.append([pay, mass.sum() * wait + wrong * timing.get("after_error", 0)])
        if step < task.deadline:
            later = sum(best((*seen, k), rate) for k in range(3) if (*seen, k) in joint)
            options.append(later + mass.sum() * np.array([-task.cost, timing["sample"]]))
        return np.array(max(options, key=lambda option: option[0] - rate * option[1]))

    rate = 0.0
    for _ in range(12 if task.timing else 0):
        rate = np.divide(*best((), rate))
    return rate or best((), 0)[0]


seconds = st.sampled_from([0, 0.3, 2])
sided = st.fixed_dictionaries({side: st.sampled_from([0.5, 1, 3]) for side in "ab"})
common = {
    "cost": st.sampled_from([0, 0.01, 0.05]),
    "reward": st.just(3) | sided.map(lambda pay: {side: 3 + each for side, each in pay.items()}),
    "penalty": st.just(0) | sided,
    "min_samples": st.integers(0, 1),
    "timing": st.none()
    | st.fixed_dictionaries(
        {"sample": seconds, "between": st.just(4), "after_error": seconds, "per_unseen": seconds}
    ),
}
random_tasks = st.builds(
    Task,
    evidence=st.sampled_from([BEADS, LOPSIDED]),
    deadline=st.integers(1, 4),
    hazard=st.sampled_from([0, 0.03, 0.3, 0.8]),
    prior_b=st.sampled_from([0.5, 0.25]),
    strength=st.sampled_from([1, [0.5, 2]]),
    **common,
) | st.builds(
    Task, evidence=st.sampled_from([{"kind": "tokens", "count": n} for n in (1, 3, 7)]), **common
)


@settings(max_examples=120)
@given(random_tasks)
def test_random_tasks_equal_enumeration(task):
    solution, expected = solve(task), brute_force(task)
    exact = solution.policy.behaviour
    assert (solution.rate or solution.value) == pytest.approx(expected, abs=1e-5 * task.stake)
    assert (exact.rate or exact.value) == pytest.approx(expected, abs=1e-5 * task.stake)
    fixed = [FixedSamples(task, n) for n in range(task.min_samples, task.deadline + 1)]
    scores = [rule.behaviour.rate or rule.behaviour.value for rule in fixed]
    found = best_fixed_samples(task).behaviour
    assert (found.rate or found.value) == pytest.approx(max(scores), abs=1e-7)


def played_by_hand(rule, trials):
    """Rewards and seconds from the vector env itself, for each slot's first trial."""
    envs = gym.make_vec("HetEvidence-v0", trials, task=rule.task)
    (observation, _), state = envs.reset(seed=1), None
    running, totals = np.ones(trials, bool), np.zeros((2, trials))
    while running.any():
        action, state = rule.predict(observation, state)
        observation, reward, terminated, _, info = envs.step(action)
        totals += running * np.stack([reward, info.get("seconds", 0 * reward)])
        running &= ~terminated
    return totals


@each_kind
def test_exact_behaviour_and_evaluate_agree_with_the_env(task):
    rule, optimum = BoundRule(task, 0.6, 0.2), solve(task)
    reward, seconds = played_by_hand(rule, 100_000)
    assert rule.behaviour.value == pytest.approx(reward.mean(), abs=4 * reward.std() / 316)
    result = evaluate(rule, task, 40_000)
    assert result.notes == []
    assert result.regret == pytest.approx(optimum.regret_of(rule), abs=4 * result.regret_se)
    assert result.value == pytest.approx(rule.behaviour.value, abs=0.01)
    assert evaluate(optimum.policy, task, 2_000).regret < 1e-9
    if task.timing is None:
        assert result.rate is None
    else:
        assert rule.behaviour.mean_seconds == pytest.approx(seconds.mean(), rel=0.01)
        assert result.rate == pytest.approx(rule.behaviour.rate, abs=4 * result.rate_se)
        assert result.optimal_rate == pytest.approx(optimum.rate)


@each_kind
def test_the_scalar_env_passes_the_checker_and_its_wrapper_holds_the_state(task):
    check_env(gym.make("HetEvidence-v0", task=task).unwrapped, skip_render_check=True)
    optimum = solve(
        pickle.loads(pickle.dumps(gym.make("HetEvidence-v0", task=task))).unwrapped.task
    )

    def act(observation):
        return int(optimum.action_values(observation[0], round(observation[1] * 10)).argmax())

    result = evaluate(act, task, 600, wrappers=[SufficientState])
    assert result.regret < 1e-6
    assert result.accuracy == pytest.approx(optimum.accuracy, abs=0.06)


def test_tokens_jump_fairly_and_the_majority_is_the_target():
    trials = evaluate(FixedSamples(Task(**TOKENS), 15), Task(**TOKENS), 20_000).trials
    jumps = np.array([row.split() for row in trials["stimuli"]], int)
    assert ((jumps.sum(axis=1) > 7) == (trials["target"] == "B")).all()
    assert np.cov(jumps.T) == pytest.approx(np.eye(15) / 4, abs=0.008)
    tail = sum(math.comb(10, k) for k in range(4, 11)) / 2**10  # 4 to 1 after 5 jumps
    assert solve(Task(**TOKENS)).belief.p_b(
        3 * Task(**TOKENS).source.weights_log10[1], 5
    ) == pytest.approx(tail)


def test_the_bound_on_tokens_separates_the_sums_that_can_be_reached():
    solution = solve(KINDS["tokens"])
    unit, upper = KINDS["tokens"].source.weights_log10[1], solution.bounds().evidence_log10[:, 1]
    for step in range(15):
        sums = np.arange(step % 2, step + 1, 2) * unit
        assert (solution.policy.probabilities(sums, step)[:, SAMPLE] == (sums < upper[step])).all()


def test_weights_give_the_table_that_they_describe():
    weights, frequency = [-0.9, -0.7, -0.5, -0.3, 0.3, 0.5, 0.7, 0.9], [1, 2, 4, 8, 8, 4, 2, 1]
    task = Task(evidence={"kind": "weights", "log10": weights, "frequency": frequency}, cost=0.02)
    assert solve(task).value == pytest.approx(0.84728832, abs=1e-8)  # Kira's table
    with pytest.warns(UserWarning, match="times as frequent"):
        uneven = Task(evidence={"kind": "weights", "log10": [-0.2, 0.4, 1]})
    assert uneven.source.weights_log10 == pytest.approx([-0.2, 0.4, 1])
    assert Task.from_dict(uneven.to_dict()) == uneven


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hazard": 0.1, "difficulty": [0.5, 1]}, "hazard cannot be combined with difficulty"),
        (TOKENS | {"hazard": 0.1}, "hazard cannot be combined with tokens"),
        (TOKENS | {"prior_b": 0.6}, "prior_b cannot"),
        (TOKENS | {"deadline": 10}, "sets it to 15"),
        ({"evidence": {"kind": "tokens", "count": 14}}, "odd"),
        ({"timing": {"sample": 1}}, "give between"),
        ({"timing": {"between": 1, "per_unseen": 1}}, "needs a deadline"),
        ({"timing": {"betwen": 1}}, "Did you mean 'between'"),
        ({"reward": {"a": 1}}, "keys a and b"),
        ({"reward": {"a": 0, "b": 1}}, "A is never the better"),
        ({"evidence": {"kind": "weights", "log10": [1, 2]}}, "each side"),
        ({"evidence": {"kind": "weights", "log10": [-1, 1], "frequency": [1, 2]}}, "0.5 times"),
        ({"cost": 0, "timing": {"between": 1}}, "no optimum"),
        ({"cost": 0.6, "penalty": 2, "timing": TIMING}, "positive rate"),
    ],
)
def test_what_cannot_be_solved_is_refused_by_name(arguments, message):
    with pytest.raises(InputError, match=message):
        solve(Task(**arguments))


def test_wald_has_no_formula_for_these():
    assert [Sprt(KINDS[name]).nominal_mean_samples for name in ("tokens", "hazard")] == [None] * 2


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "sync"])
def test_the_charge_for_time_settles_on_the_agents_own_rate(mode):
    task = KINDS["rate"]
    options = {"vectorization_mode": mode} if mode == "sync" else {"autoreset_mode": mode}
    envs = VectorChargeForTime(gym.make_vec("HetEvidence-v0", 50, task=task, **options))
    envs.reset(seed=0)
    net = [envs.step(np.zeros(50, int))[1] for _ in range(600)]
    assert envs.rate == pytest.approx(0.5 / (5 + 20 / 2), rel=0.08)
    assert abs(np.mean(net[200:])) < 0.02
    with pytest.raises(InputError, match="timing"):
        ChargeForTime(gym.make("HetEvidence-v0"))


@pytest.mark.parametrize("path", ["fast", "general"])
@pytest.mark.slow
def test_the_agent_learns_its_rate_though_samples_are_free(path):
    task = Task(cost=0, timing={"sample": 1, "between": 10})
    env = HetEvidenceVecEnv(64, [ChargeForTime] * (path == "general"), task=task)
    model = RecurrentA2C("GruPolicy", env, seed=0, hidden_size=16).learn(250_000)
    assert model.uses_native_env == (path == "fast")
    result = evaluate(model, task, 5_000, greedy=True, wrappers=[ChargeForTime])
    assert result.rate > 0.98 * result.optimal_rate


def test_a_flawless_observer_of_a_changing_world_is_the_ideal_one():
    task, values = KINDS["gaussian hazard"], {"bound_log10": 0.7, "softness_log10": 0.15}
    exact, subject = BoundRule(task, **values).behaviour, Observer(task, **values)
    result = evaluate(subject, task, 30_000)
    assert result.mean_samples == pytest.approx(exact.mean_samples, rel=0.02)
    found = fit(result.trials[:2_000], task, models=["constant"], flaws=["leak"], held_out=False)
    estimates = found.estimates.set_index("parameter")["estimate"]
    assert estimates[["bound_log10", "leak"]].tolist() == pytest.approx([0.7, 0], abs=0.05)


@pytest.mark.parametrize("name", ["tokens", "sides", "hazard"])
@pytest.mark.slow
def test_the_optimal_model_finds_the_price_of_a_sample(name):
    task = KINDS[name]
    trials = evaluate(solve(task, 0.005).policy, task, 2_000).trials
    found = fit(trials, task, models=["optimal"], flaws=False, held_out=False)
    estimates = found.estimates.set_index("parameter")["estimate"]
    assert estimates["cost"] == pytest.approx(solve(task).prices.sample(0), rel=0.15)


@pytest.mark.parametrize("flaws", [True, False])
@pytest.mark.long
def test_each_side_gets_its_own_bound(flaws):
    class Lopsided(BoundRule):
        def probabilities(self, evidence_log10, step):
            return super().probabilities(evidence_log10 - 0.3 + 0.05 * np.asarray(step), step)

    task = KINDS["sides"]
    trials = evaluate(Lopsided(task, 1, 0.1), task, 8_000).trials
    table = analyses.bounds_by_side(trials, task, 7, flaws=flaws).query("step >= 3")
    centre = task.even_log10_odds + 0.3 - 0.05 * table["step"]
    truth = centre + np.where(table["side"] == "A", -1, 1)
    assert table["evidence_log10"].tolist() == pytest.approx(truth.tolist(), abs=0.06)
    assert (table["low"] < table["high"]).all()


def test_the_commands_and_the_report(tmp_path, capsys):
    flags = ["--evidence", "kind=tokens,count=7", "--reward", "a=1,b=2", "--cost", "0"]
    flags += ["--timing", "sample=0.2,between=1"]
    assert main(["solve", *flags, "--json"]) == 0
    solved = json.loads(capsys.readouterr().out)
    assert solved["rate"] == pytest.approx(brute_force(Task.from_dict(solved["task"])))
    out = tmp_path / "run"
    assert main(["evaluate", "optimal", *flags, "--trials", "2000", "--out", str(out)]) == 0
    assert "100.0% of the best" in capsys.readouterr().out
    page = report(out).read_text("utf-8")
    assert "100.0% of the best" in page
    assert "The bounds for A and for B" in page


def test_a_policy_is_asked_for_each_sides_bound():
    task = Task(evidence="gaussian", deadline=8, reward={"a": 1, "b": 3})
    truth = analyses.optimal_bound(task, 6).set_index("step")[3:]
    apart = analyses.policy_bound(solve(task).policy, task, 6, by_side=True).query("step >= 3")
    expected = [*truth["lower_evidence_log10"], *truth["upper_evidence_log10"]]
    assert apart["evidence_log10"].tolist() == pytest.approx(expected, abs=0.04)
    halves = analyses.policy_bound(solve(task).policy, task, 6).set_index("step")["bound_log10"]
    assert halves.loc[3:].tolist() == pytest.approx(truth["bound_log10"].tolist(), abs=0.04)
