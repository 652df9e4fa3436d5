import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from cycler import cycler
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy.special import expit
from tasks import BEADS

from hetevidence_gym import InputError, Task
from hetevidence_gym.agents import RecurrentA2C
from hetevidence_gym.experiments import analyses, evaluate, figures
from hetevidence_gym.experiments.core.intervals import across_seeds
from hetevidence_gym.experiments.core.kinds_of_trials import as_trials
from hetevidence_gym.experiments.observers.reference_subject import ReferenceSubject
from hetevidence_gym.normative import BoundRule, FixedSamples, solve

pytestmark = pytest.mark.usefixtures("brief_fits")

TASK = Task(deadline=10)
RISE = np.array([0.3, 0.3, 0.2, 0.1] + [0] * 6)
QUICK_RISE = np.array([0.3, 0.3, 0.15] + [0] * 7)  # over by the median stop
FALL = np.array([0] * 6 + [0.1, 0.2, 0.3, 0.4])


def played(rule, trials=20_000, seed=0):
    return evaluate(rule, rule.task, trials, seed).trials


def calls(rule, measure="in the bound", **arguments):
    table = analyses.verdict(played(rule, **arguments), rule.task, most_trials=2_000)
    return table[table["measure"] == measure]["call"].tolist()


def covers(table, truth):
    return ((table["low"] <= truth) & (truth <= table["high"])).mean()


def test_curves_agree_with_exact_behaviour():
    rule = BoundRule(TASK, 1.2, 0.2)
    trials, exact = played(rule), analyses.expected_evidence_at_decision(rule).set_index("samples")
    curve = analyses.evidence_at_decision(trials, TASK).query("samples > 0").set_index("samples")
    assert covers(curve, exact["evidence_log10"][curve.index]) >= 0.8
    assert curve["sd_log10"].to_numpy() == pytest.approx(exact["sd_log10"][curve.index], abs=0.03)
    assert covers(analyses.decision_times(trials, TASK), exact["share"].to_numpy()) >= 0.8
    sampling = analyses.sampling_probability(trials, TASK)
    assert set(sampling["step"]) == {2, 5, 9}
    assert covers(sampling, expit((1.2 - sampling["evidence_log10"].abs()) / 0.2)) > 0.85
    choosing = analyses.psychometric(trials, TASK).query("abs(evidence_log10) < 0.6")
    assert covers(choosing, expit(10 * choosing["evidence_log10"])) > 0.8
    accuracy = analyses.accuracy_by_evidence(trials, TASK).query("abs_evidence_log10 > 0.6")
    assert accuracy["bayes"].to_numpy() == pytest.approx(
        1 / (1 + 10 ** -accuracy["abs_evidence_log10"])
    )
    assert covers(accuracy, accuracy["bayes"]) > 0.8


def test_regret_map_sums_to_the_regret_and_places_it():
    result = evaluate(BoundRule(Task(), 1.0), Task(), 5_000)
    cells = analyses.regret_map(result.trials, Task())
    assert cells["regret"].sum() == pytest.approx(result.regret)
    assert cells.query("regret > 1e-12")["evidence_log10"].abs().between(1.0, 1.4).all()


def test_weights_recover_a_distorted_observer():
    task, rng = Task(deadline=3), np.random.default_rng(0)
    stimuli = rng.integers(8, size=(30_000, 3))

    def table(lead):
        choice = np.where(rng.random(30_000) < expit(2 * lead), "B", "A")
        return pd.DataFrame(
            {
                "stimuli": [" ".join(map(str, row)) for row in stimuli],
                "samples": 3,
                "choice": choice,
            }
        )

    truth = task.source.weights_log10
    counting = analyses.stimulus_weights(table(np.sign(truth)[stimuli].sum(axis=1)), task)
    assert covers(counting, np.sign(truth) * (truth @ truth) / abs(truth).sum()) >= 0.75
    assert (counting["high"] - counting["low"]).max() < 0.08
    recency = analyses.position_weights(table(truth[stimuli] @ [0.5, 1, 1.5]), task)
    assert recency["relative_weight"].to_numpy() == pytest.approx([0.5, 1, 1.5], abs=0.04)


def test_weights_of_a_faultless_chooser_stay_finite():
    table = analyses.stimulus_weights(played(FixedSamples(TASK, 5)), TASK)
    assert table["separable"].all()
    assert table["weight_log10"].to_numpy() == pytest.approx(table["true_log10"], abs=0.02)


@pytest.mark.parametrize("evidence", ["shapes", "gaussian"])
@pytest.mark.parametrize("softness", [0, 0.15])
@pytest.mark.parametrize("flaws", [False, True])
@pytest.mark.long
def test_bound_is_recovered_and_never_extrapolated(evidence, softness, flaws):
    task = Task(evidence=evidence, deadline=10, prior_b=0.5 if evidence == "shapes" else 0.6)
    bounds = 1.25 - FALL
    trials = played(BoundRule(task, bounds, softness))
    table = analyses.bound_by_step(trials, task, flaws=flaws, most_trials=3_000)
    if evidence == "shapes":
        assert not table["identified"][0]  # one shape is at most 0.9
    table = table[1:]
    assert covers(table, bounds[2:]) >= (0.75 if softness else 1)
    assert (table["high"] - table["low"]).max() < 0.21
    assert table["softness_log10"].to_numpy() == pytest.approx(softness, abs=0.04)


def test_constant_bound_fit():
    rule = analyses.fit_constant_bound(played(BoundRule(TASK, 1.2, 0.2)), TASK)
    assert (rule.bound_log10[0], rule.softness_log10) == pytest.approx((1.2, 0.2), abs=0.01)


@pytest.mark.parametrize(
    ("bound", "softness", "expected"),
    [
        (1.45, 0, ["not found", "not found"]),
        (1.45, 0.15, ["not found", "not found"]),
        (1.25 - QUICK_RISE, 0.15, ["found", "not found"]),
        pytest.param(1.25 - FALL, 0.15, ["not found", "found"], marks=pytest.mark.slow),
        (1.25 - QUICK_RISE - FALL, 0.15, ["found", "found"]),
        pytest.param(0.95 + QUICK_RISE, 0.15, ["reversed", "not found"], marks=pytest.mark.slow),
    ],
)
def test_verdict_on_known_deciders(bound, softness, expected):
    assert calls(BoundRule(TASK, bound, softness)) == expected


def test_a_constant_bound_shows_apparent_early_commitment():
    table = analyses.verdict(played(BoundRule(TASK, 1.45, 0.15)), TASK, most_trials=300)
    findings = table.groupby("measure")["call"].agg(list)
    assert findings["apparent"][0] == "found"
    assert findings["constant bound predicts"] == ["prediction"] * 2


@pytest.mark.slow
def test_constant_bounds_are_rarely_called_even_on_little_data():
    verdicts = [calls(BoundRule(TASK, 1.1, 0.25), trials=600, seed=seed) for seed in range(8)]
    assert sum("not identified" not in each for each in verdicts) > 6
    assert sum(bool({"found", "reversed"} & set(each)) for each in verdicts) <= 1


def test_a_decider_with_no_bound_is_not_identified():
    assert calls(FixedSamples(TASK, 4), trials=2_000) == ["not identified"] * 2


def test_thresholds_widen_by_sweep_but_not_in_time():
    curves = analyses.study_thresholds().groupby(["axis", "varied", "value"])["upper_belief"]
    sweeps = curves.get_group(("sweep", "cost", 0.01)).to_numpy()
    assert sweeps[[0, 1, 2, -1]] == pytest.approx([0.855, 0.886, 0.905, 0.950], abs=0.002)
    assert all(np.diff(rows).max() < 1e-9 for (axis, *_), rows in curves if axis == "elapsed")


def test_shape_map():
    shapes = analyses.bound_shape_map((0, 1), (0.01,)).set_index(["harder", "easier"])["shape"]
    assert shapes.to_dict() == {(0, 0): "never samples", (0, 1): "falls", (1, 1): "flat"}


@pytest.mark.parametrize("evidence", ["shapes", "gaussian"])
def test_replay_retraces_what_the_network_did(evidence):
    task = Task(evidence=evidence, deadline=2, at_deadline="blank")
    agent = RecurrentA2C(
        "GruPolicy", gym.make("HetEvidence-v0", **task.to_dict()), seed=0, ortho_init=False
    )
    trials = evaluate(agent, task, 300).trials
    steps = analyses.replay(agent, trials, task)
    longest = trials["samples"].idxmax()
    words = trials["stimuli"][longest].split()
    assert "blank" in words
    state = None
    for word, hidden in zip(
        ["blank", *words],
        steps[steps["trial"] == longest + 1].filter(regex=r"^h\d").to_numpy(),
        strict=True,
    ):
        seen = np.zeros(agent.observation_space.shape, np.float32)
        if word != "blank":
            seen = np.eye(8)[int(word)] if evidence == "shapes" else np.array([1, float(word) / 5])
        _, state = agent.predict(seen, state)
        assert state[0].ravel() == pytest.approx(hidden, abs=1e-5)


def test_state_analyses_on_a_network_whose_code_is_known():
    decisions = as_trials(played(BoundRule(TASK, 1.2, 0.2), 2_000), TASK).decisions
    evidence, rng = decisions.evidence_log10, np.random.default_rng(0)
    steps = pd.DataFrame(
        {
            "trial": decisions.trial,
            "step": decisions.step,
            "evidence_log10": evidence,
            "log10_odds": evidence,
            "value": solve(TASK).values(evidence, decisions.step) - 0.1,
            "h0": 3 * evidence,
            "h1": rng.normal(0, 0.3, len(evidence)),
        }
    )
    r2 = analyses.linear_readout(steps).set_index("quantity")["r2"]
    assert r2.to_dict() == pytest.approx({"log odds": 1, "elapsed time": 0}, abs=0.01)
    first = analyses.principal_components(steps, TASK).query("component == 1")
    assert np.corrcoef(first["score"], first["evidence_log10"])[0, 1] > 0.999
    critic = analyses.critic_values(steps, TASK)
    assert (critic["optimal_value"] - critic["value"]).to_numpy() == pytest.approx(0.1)

    # Linear heads that read the evidence unit alone: time must not matter, and evidence must.
    agent = RecurrentA2C("GruPolicy", "HetEvidence-v0", hidden_size=2, head_size=0)
    agent.policy.action_net.weight.data = torch.tensor([[-2.0, 0], [2, 0], [0, 0]])
    agent.policy.action_net.bias.data = torch.tensor([0, 0, 7.0])
    pushes = analyses.causal_push(agent, steps.assign(h1=steps["step"]), TASK)
    change = pushes.set_index(["axis", "push"])["change_in_p_stop"]
    assert change["evidence", 1] > 0.1 > -0.1 > change["evidence", -1]
    assert change["time"].abs().max() < 1e-5


def test_intervals_across_seeds():
    tables = [
        pd.DataFrame({"step": [1], "y": [y], "low": [y - 0.1], "high": [y + 0.1]})
        for y in (1.0, 2.0, 3.0)
    ]
    row = across_seeds(tables, ["step"], "y").iloc[0]
    assert (row["y"], row["high"] - 2, row["seeds"]) == pytest.approx(
        (2, 4.3027 / 3**0.5, 3), abs=1e-3
    )


def test_a_bad_table_is_refused_with_its_row():
    table = pd.DataFrame({"stimuli": ["0 1", "0 2"], "samples": [2, 2], "choice": ["A", "B"]})
    with pytest.raises(InputError, match="row 1: unknown stimulus '2'"):
        analyses.psychometric(table, Task(evidence=BEADS))


def test_a_perfect_integrator_shows_recency_when_it_chooses_its_own_time():
    table = analyses.position_weights(played(solve(Task(cost=0.05)).policy), Task(cost=0.05), [5])
    assert table["relative_weight"].iloc[-1] > 2 * table["relative_weight"].iloc[0]


def test_with_a_prior_the_optimum_still_stops_beyond_its_bound():
    task = Task(prior_b=0.8, deadline=10)
    bound = analyses.optimal_bound(task, 10)["bound_log10"]
    exact = analyses.expected_evidence_at_decision(solve(task).policy).dropna()
    seen = analyses.evidence_at_decision(played(solve(task).policy), task)
    assert (exact["evidence_log10"] >= bound[exact["samples"]]).all()
    assert seen["evidence_log10"].tolist() == pytest.approx(
        exact["evidence_log10"].tolist(), abs=0.04
    )


def test_replay_keeps_the_trials_labels():
    agent = RecurrentA2C("GruPolicy", "HetEvidence-v0", hidden_size=2)
    table = pd.DataFrame(
        {"subject": ["x", "y"], "trial": 7, "stimuli": "0 1", "samples": [1, 2], "choice": "A"}
    )
    steps = analyses.replay(agent, table, TASK)
    assert (steps["trial"].tolist(), "".join(steps["subject"])) == ([7] * 5, "xxyyy")


@pytest.mark.parametrize(
    "flaw", [{"noise": 0.3}, {"leak": 0.15}, {"weight_power": 0.3}, {"bias": 0.3}], ids=str
)
@pytest.mark.long
def test_a_flaw_moves_only_the_estimate_that_assumes_an_exact_sum(flaw, careful_fits):
    table = ReferenceSubject(**flaw).play(TASK, 2_000, seed=1)
    found = analyses.verdict(table, TASK).groupby("measure")["call"].agg(set)
    assert found["in the bound"] == {"not found"}
    assert found["if it summed exactly"] & {"found", "reversed"}


@pytest.mark.long
def test_the_bound_by_step_is_what_the_verdict_reads():
    table = ReferenceSubject(1.3 - FALL, noise=0.3, lag=1).play(TASK, 3_000, seed=0)
    bounds = analyses.bound_by_step(table, TASK).set_index("step").dropna()
    collapse = analyses.verdict(table, TASK).query("measure == 'in the bound'").iloc[1]
    middle, end = np.interp(
        [collapse["middle_step"], collapse["step"]], bounds.index, bounds["bound_log10"]
    )
    assert (collapse["call"], collapse["estimate"]) == (
        "found",
        pytest.approx(middle - end, abs=0.02),
    )
    assert covers(bounds, (1.3 - FALL)[bounds.index]) > 0.7


@pytest.mark.parametrize(
    ("task", "bound", "expected"),
    [
        (Task(), [1.2] * 11 + [0.3], ["not found", "found"]),
        pytest.param(
            Task(deadline=60, strength=0.5),
            np.interp(range(21), (8, 20), (0.9, 1.5)),
            ["not found", "reversed"],  # the median stop comes before the rise
            marks=pytest.mark.long,
        ),
    ],
)
def test_early_and_late_come_from_where_decisions_fall(task, bound, expected):
    assert calls(BoundRule(task, bound, 0.12), trials=3_000) == expected


def test_figures_follow_the_axes_cycle_and_survive_a_huge_interval():
    table = pd.DataFrame(
        {"step": [1, 2, 3], "bound_log10": 1.0, "low": 0.9, "high": [1.1, 1.1, 500]}
    )
    ax = Figure().subplots()
    ax.set_prop_cycle(cycler(color=["#111111", "#222222"]))
    for color in (None, None, "#333333"):
        figures.draw_bound_by_step(ax, table, color=color)
    assert [to_hex(line.get_color()) for line in ax.lines] == ["#111111", "#222222", "#333333"]
    assert 1.1 < ax.get_ylim()[1] < 2
