"""Sources that can be used up, costs by step, and samples that the experimenter gives."""

import itertools
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from active_tasks import GLANCE, STARE, board, next_steps, random_task
from gymnasium.utils.env_checker import check_env
from scipy.special import logsumexp, softmax

from hetevidence_gym import ActiveTask, InputError
from hetevidence_gym.experiments import analyses, demonstrations, describe, evaluate, fit
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.core.kinds_of_trials import as_active_trials
from hetevidence_gym.experiments.people.fitting.active import ActiveLikelihood, SoftSubject
from hetevidence_gym.normative import ActiveRule, InTurn, Msprt, OneStepValue, solve
from hetevidence_gym.wrappers import SufficientState

CUES = ActiveTask(
    np.eye(2),
    [
        {"name": f"cue{p}", "p": [[p, 1 - p], [1 - p, p]], "cost": 0.01, "uses": 1}
        for p in (0.8, 0.7, 0.65)
    ],
)
MIXED = ActiveTask(
    [[1, -1, 0.4], [0, 2, 0.7]],
    [GLANCE | {"cost": [0, 0.03, 0]}, STARE | {"uses": 1}, GLANCE | {"name": "peek", "uses": 2}],
    deadline=4,
    given=1,
)


def limited_task(seed):
    task, rng = random_task(seed), np.random.default_rng([seed, 1])
    sources = [
        each
        | {"uses": rng.choice([None, 1, 1, 2])}
        | ({"cost": rng.uniform(0, 0.1, rng.integers(1, 4))} if rng.random() < 0.5 else {})
        for each in (*task.sources, task.sources[0] | {"name": "twin"})
    ]
    task = replace(task, sources=sources)
    return replace(task, given=rng.integers(task.deadline + 1) * (seed % 2))


def open_after(task, asked):
    return [s for s, each in enumerate(task.sources) if asked.count(s) < each.get("uses", np.inf)]


def enumerated(task, joint, asked, temperature=0.0, extra=0.0):
    """The value of each action after this history, and of the history."""
    step, looks = len(asked), np.full(len(task.sources), -np.inf)
    if step == task.deadline:
        looks[:] = np.min(task.payoffs)
    for source in open_after(task, asked) * (step < task.deadline):
        costs = np.ravel(task.sources[source]["cost"])
        looks[source] = -costs[min(step, len(costs) - 1)] - extra
        for _, later in next_steps(task, joint, source):
            after = enumerated(task, later, [*asked, source], temperature, extra)[1]
            looks[source] += later.sum() / joint.sum() * after
    values = np.append(joint @ task.pay / joint.sum(), looks)
    if step < task.given:
        return np.full(len(values), mean := looks[np.isfinite(looks)].mean()), mean
    return values, temperature * logsumexp(values / temperature) if temperature else values.max()


@pytest.mark.parametrize("seed", range(60))
def test_values_equal_enumeration_of_histories(seed):
    task, temperature, rng = limited_task(seed), (0, 0, 0.1)[seed % 3], np.random.default_rng(seed)
    optimum, joint, asked = solve(task, temperature), task.hidden_priors, []
    assert optimum.value == pytest.approx(enumerated(task, joint, [], temperature)[1], abs=1e-9)
    assert temperature or optimum.policy.behaviour.value == pytest.approx(optimum.value, abs=1e-9)
    counts = np.zeros(task.observation_space().shape)
    while True:
        expected, _ = enumerated(task, joint, asked, temperature)
        assert optimum.action_values(counts) == pytest.approx(expected, abs=1e-9)
        if len(asked) == task.deadline:
            break
        asked.append(rng.choice(open_after(task, asked)))
        options = list(next_steps(task, joint, asked[-1]))
        stimulus, joint = options[rng.integers(len(options))]
        counts[task.first_outcome[asked[-1]] + stimulus] += 1


def test_reference_values():
    listen = {"name": "listen", "p": [[0.85, 0.15], [0.15, 0.85]], "cost": 1}
    tiger = ActiveTask([[10, -100], [-100, 10]], [listen], 100)
    assert (solve(CUES).value, solve(tiger).value) == pytest.approx((0.79, 5.159919), abs=5e-7)


def test_a_board_counts_only_the_states_that_a_trial_can_reach():
    optimum = solve(board(9, cost=0))
    assert (optimum.space.count, optimum.value) == (3**9, pytest.approx(1))
    # Boxes are alike, so it is the tokens task, which another solver takes.
    tokens = gym.make("HetEvidence-v0", evidence={"kind": "tokens", "count": 9}, cost=0.03)
    assert solve(board(9, cost=0.03)).value == pytest.approx(solve(tokens.unwrapped.task).value)


class Stubborn(ActiveRule):
    """Often asks for what is not open."""

    def probabilities(self, states):
        return np.tile([0.1, 0.1, 0.1, 0.1, 0.5, 0.1], (len(states), 1))


@pytest.mark.parametrize("make", [Msprt, InTurn, OneStepValue, Stubborn])
def test_exact_behaviour_is_what_the_env_pays(make):
    rule, rng = make(MIXED), np.random.default_rng(0)
    env = gym.make_vec("HetEvidenceActive-v0", 40_000, task=MIXED)
    (seen, _), state, earned, playing = env.reset(seed=0), None, 0, True
    for _ in range(MIXED.deadline + 1):
        actions, state = rule.predict(seen * np.reshape(playing, (-1, 1)), state)
        if make is Stubborn:
            actions = rng.choice(6, len(actions), p=rule.probabilities([0])[0])
        seen, reward, over, *_ = env.step(actions)
        earned, playing = earned + reward * playing, playing & ~over
    assert earned.mean() == pytest.approx(rule.behaviour.value, abs=4 * earned.std() / 200)
    played = evaluate(rule, MIXED, 20_000)
    assert abs(played.regret - solve(MIXED).regret_of(rule)) < 4 * played.regret_se + 1e-12
    assert played.trials["sources"].str.count("stare").max() == 1


def test_the_mask_and_the_sufficient_state_know_what_is_used_up():
    env = SufficientState(gym.make("HetEvidenceActive-v0", task=CUES))
    check_env(env.unwrapped, skip_render_check=True)
    env.reset(seed=0)
    seen, *_, info = env.step(3)
    assert (info["action_mask"].tolist(), seen[-3:].tolist()) == ([1, 1, 1, 0, 1], [0, 1, 0])
    assert env.observation_space.contains(seen)
    data = demonstrations(MIXED, 200)
    assert (data.optimal_actions[:, 0] >= 3).all()
    assert np.isfinite(data.values).all()


def test_given_samples_are_not_the_subjects_decisions():
    task = ActiveTask(np.eye(2), [GLANCE | {"cost": 0.05}, STARE], 5, given=2)
    trials = evaluate(solve(task).policy, task, 2_000).trials
    assert analyses.regret_by_cause(trials, task)["regret"].sum() == pytest.approx(0, abs=1e-12)
    assert analyses.source_use(trials, task)["step"].min() == 2
    unsaid = analyses.regret_by_cause(trials, replace(task, given=0)).set_index("cause")
    assert unsaid["regret"]["wrong source"] > 0.02


def chance_by_hand(task, row, values):
    asked, joint, total = [], task.hidden_priors, 0.0
    sources = [task.actions.sources.index(each) for each in row.sources.split()]
    actions = [*(3 + each for each in sources), "ABC".index(row.choice)]
    for action, stimulus in itertools.zip_longest(actions, row.stimuli.split()):
        if len(asked) >= task.given:
            plan, _ = enumerated(task, joint, asked, values["temperature"], values["extra_cost"])
            plan[3:] -= np.inf if len(asked) == task.deadline else 0
            chances, is_open = softmax(plan / values["temperature"]), np.isfinite(plan)
            if looking := chances[3:].sum():
                chances[3 + asked[-1]] *= np.exp(values["stay"])
                chances[3:] *= looking / chances[3:].sum()
            total += np.log(
                chances[action] * (1 - values["lapse"]) + values["lapse"] / sum(is_open)
            )
        if stimulus is not None:
            asked.append(action - 3)
            joint = joint * np.array(task.sources[action - 3]["p"])[:, int(stimulus)]
    return total


def test_the_likelihood_equals_enumeration_and_is_that_of_the_simulated_subject():
    values = {"extra_cost": -0.01, "temperature": 0.1, "lapse": 0.1, "stay": 0.7}
    table = evaluate(SoftSubject(MIXED, values), MIXED, 20_000).trials
    likelihood = ActiveLikelihood(as_active_trials(table, MIXED), np.zeros(len(table), int))
    at = partial(np.full, (1, 1))
    found = likelihood({name: at(each) for name, each in values.items()})[:, 0]
    expected = [chance_by_hand(MIXED, row, values) for row in table[:15].itertuples()]
    assert found[:15] == pytest.approx(expected)
    for name, shift in itertools.product(values, (0.7, 1.3)):
        other = {k: at(each * shift if k == name else each) for k, each in values.items()}
        assert likelihood(other).sum() < found.sum(), name


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_describe_plays_the_optimum_on_what_each_source_showed():
    table = pd.DataFrame(
        [("a", "cue0.65 cue0.8", "1 0", 2, "B", "A"), ("b", "cue0.65", "1", 1, "B", "A")],
        columns=["subject", "sources", "stimuli", "samples", "choice", "target"],
    )
    found = describe(pd.concat([table] * 50).assign(trial=range(100)), CUES).set_index("subject")
    # The optimum reads only the best cue. One subject saw it; for the other it is drawn.
    assert found["optimal_samples"].tolist() == [1, 1]
    assert found["optimal_accuracy"].tolist() == [1, pytest.approx(0.8, abs=0.02)]


@pytest.mark.slow
def test_power_finds_a_large_effect_on_the_extra_cost(tmp_path, capsys, brief_fits):
    (tmp_path / "d.toml").write_text('[task]\nfamily = "cheap_and_dear"\ndeadline = 3')
    command = f"power --design {tmp_path}/d.toml --out {tmp_path}/out --subjects 4 --trials 30"
    assert main([*command.split(), "--effect", "collapse=0.1"]) == 2
    assert "a collapse is of a bound" in capsys.readouterr().err
    flags = "--effect group=0.1 --repeats 1 --workers 1"
    assert main([*command.split(), *flags.split()]) == 0
    runs = pd.read_csv(tmp_path / "out/runs.csv").set_index("present")
    assert runs["estimate"].to_dict() == pytest.approx({True: 0.1, False: 0}, abs=0.05)
    assert "hidden states" in (tmp_path / "out/report.html").read_text()


def test_chances_that_miss_by_rounding_are_scaled_aloud_and_once():
    source = {"name": "s", "p": [[0.33, 0.33, 0.33], [0.5, 0.25, 0.25]], "cost": 0}
    with pytest.warns(UserWarning, match=r"source s: p\[0\] sums to 0.99; it is scaled"):
        task = ActiveTask(np.eye(2), [source], 2)
    assert ActiveTask.from_dict(task.to_dict()).chances[0] == pytest.approx([1 / 3] * 3)


def test_bad_input_is_named():
    table = pd.DataFrame(
        {"sources": ["stare stare"], "stimuli": "0 0", "samples": 2, "choice": "A"}
    )
    with pytest.raises(InputError, match=r"row \d: the source stare is used more often"):
        fit(table, MIXED)
    with pytest.raises(InputError, match="stare is used more often than its uses, 1"):
        solve(MIXED).action_values([0, 0, 1, 1, 0, 0])
    with pytest.raises(InputError, match="samples is 0, but the task gives 1"):
        fit(table.assign(sources="", stimuli="", samples=0), MIXED)
    with pytest.raises(InputError, match="given must be a whole number from 0 to 3"):
        replace(CUES, given=4)
    with pytest.raises(InputError, match="source glance: uses must be"):
        ActiveTask(np.eye(2), [GLANCE | {"uses": 0}], 3)


def test_a_fit_names_the_limit_that_binds():
    task = ActiveTask.items(4, deadline=30)
    row = {"sources": "A", "stimuli": "1", "samples": 1, "choice": "A"}
    table = pd.DataFrame([row | {"subject": f"p{n}"} for n in range(50)])
    with pytest.raises(InputError, match=r"50 subjects.*is 100,000. A deadline of 11 would fit"):
        fit(table, task)
