"""Each figure of a report in one entry: its analyses, how it is drawn, and how to read it."""

from functools import partial
from typing import Any

import pandas as pd

from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.experiments import analyses, figures
from hetevidence_gym.experiments.analyses.bounds import is_lopsided, reading_of
from hetevidence_gym.experiments.analyses.effects import verdict_of_policy
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.experiments.figures.choices import draw_measure_and_bound
from hetevidence_gym.experiments.people.fitting.tables import diagnostics
from hetevidence_gym.experiments.reports.measures import (
    OPTIMAL_BOUND,
    Compute,
    ConditionTables,
    MeanOverSeeds,
    Measure,
    StoredRun,
    each_seed,
    of_optimal_trials,
    of_trials,
)
from hetevidence_gym.experiments.reports.network_panels import NETWORK_PANELS
from hetevidence_gym.experiments.reports.panels import Panel

VERDICT, CHOICES = "Bound or measure?", "Choices"


def _named(condition: ConditionTables) -> dict[str, Any]:
    return {"label": condition.decider[:30]}


def _is_asked(run: StoredRun) -> bool:
    """Whether its bound comes from its policy, and not from a model of its trials."""
    return run.result.has_agent and not run.as_subject


def _bounds(each: StoredRun, by_side: bool = False) -> pd.DataFrame:
    last = min(each.last_step_shown, (each.task.deadline or SAMPLE_CAP) - 1)
    if _is_asked(each):
        return analyses.policy_bound(each.agent, each.task, last, by_side=by_side)
    analysis = analyses.bounds_by_side if by_side else analyses.bound_by_step
    return analysis(each.data, each.task, last, most_trials=each.most_trials_fitted)


def _verdict(each: StoredRun) -> pd.DataFrame:
    if _is_asked(each):
        return verdict_of_policy(each.table(_bounds), each.trials)
    return analyses.verdict(each.data, each.task, most_trials=each.most_trials_fitted)


def _failed_checks(each: StoredRun) -> pd.DataFrame:
    fitted = reading_of(each.data, each.most_trials_fitted).fitted
    rows = [] if fitted is None else [row for row in diagnostics(fitted) if not row["passed"]]
    return pd.DataFrame(rows, columns=["check", "value", "limit"])


def _constant_curve(each: StoredRun) -> pd.DataFrame:
    return analyses.expected_evidence_at_decision(
        analyses.fit_constant_bound(each.trials, each.task)
    )


def _mean_by_samples(compute: Compute, runs: list[StoredRun]) -> pd.DataFrame:
    return pd.concat(each.table(compute) for each in runs).groupby("samples").mean().reset_index()


# Measures that several figures, or the findings, share.
REFERENCES = Measure("references", lambda each: analyses.reference_table(each.task))
BOUNDS = Measure("bound_by_step", _bounds, MeanOverSeeds(["step"], "bound_log10"))
EFFECTS = Measure("verdict", _verdict, MeanOverSeeds(["change", "measure"], "estimate"))
CALLS = Measure("calls", EFFECTS.compute, each_seed)
EVIDENCE = of_trials(analyses.evidence_at_decision, MeanOverSeeds(["samples"], "evidence_log10"))
_OPTIMAL_CURVE = Measure(
    "optimal_curve",
    lambda each: analyses.expected_evidence_at_decision(solution_of(each.task).policy),
)
FITTED_FLAWS = Measure(
    "fitted_flaws",
    lambda each: analyses.fitted_flaws(each.data, each.task, each.most_trials_fitted),
    MeanOverSeeds(["parameter"], "estimate"),
    lambda seeds: not (seeds[0].result.is_of_people or _is_asked(seeds[0])),
)
FAILED_CHECKS = Measure("failed_checks", _failed_checks, each_seed, FITTED_FLAWS.applies)

ANSWER = Panel(
    "answer",
    VERDICT,
    "The measure and the bound",
    "Evidence is the sum of the samples' log₁₀ likelihood ratios, so 1 is odds of 10 to 1.",
    draw_measure_and_bound,
    (EVIDENCE, BOUNDS, OPTIMAL_BOUND),
    cropped_to=OPTIMAL_BOUND,
)
PANELS = [
    Panel(
        "evidence_at_decision",
        VERDICT,
        "Evidence at the decision",
        "The summed evidence for the chosen side, on correct trials. It is not the bound. After "
        "one sample a trial can hold little evidence, so the few that stop then stop low. Later, "
        "the last sample carries the sum past the bound.",
        figures.draw_evidence_at_decision,
        (EVIDENCE, _OPTIMAL_CURVE, OPTIMAL_BOUND),
        _named,
        cropped_to=OPTIMAL_BOUND,
    ),
    Panel(
        "bound",
        VERDICT,
        "The real bound",
        "The summed evidence at which the decider stops half the time, with 95% intervals. It "
        "cannot be measured after so few samples that none could reach it.",
        figures.draw_bound_by_step,
        (BOUNDS, OPTIMAL_BOUND),
        _named,
    ),
    Panel(
        "bounds_by_side",
        VERDICT,
        "The bounds for A and for B",
        "The sides pay differently here, so each has a bound of its own: the summed evidence at "
        "which the decider takes that side half the time. Elsewhere, the bound is half the "
        "distance between the two.",
        figures.draw_bounds_by_side,
        (
            Measure(
                "bounds_by_side",
                partial(_bounds, by_side=True),
                MeanOverSeeds(["side", "step"], "evidence_log10"),
                lambda seeds: is_lopsided(seeds[0].task),
            ),
            OPTIMAL_BOUND,
        ),
    ),
    Panel(
        "bound_by_seed",
        VERDICT,
        "Each network's bound",
        "A line is one seed's network. A line leaves out the steps at which "
        "its bound is not identified.",
        figures.draw_bound_by_seed,
        (
            Measure("bound_by_seed", BOUNDS.compute, each_seed, lambda seeds: len(seeds) > 1),
            OPTIMAL_BOUND,
        ),
        is_inside=True,
    ),
    Panel(
        "constant_bound",
        VERDICT,
        "What a constant bound would show",
        "Evidence at the decision, beside the exact curve of the constant soft bound that best "
        "fits the same decisions. A shape that both curves share needs no change in the policy.",
        figures.draw_evidence_at_decision,
        (EVIDENCE, Measure("constant_curve", _constant_curve, _mean_by_samples)),
        lambda condition: _named(condition) | {"expected_label": "best-fitting constant bound"},
        cropped_to=OPTIMAL_BOUND,
        is_inside=True,
    ),
    Panel(
        "effects",
        VERDICT,
        "The two effects",
        "The early rise is the middle of the trial minus its start, and the late fall is the "
        "middle minus its end. Only the effect in the bound speaks of the policy.",
        figures.draw_verdict,
        (EFFECTS,),
        is_inside=True,
    ),
    Panel(
        "regret_map",
        CHOICES,
        "Where the regret is lost",
        "Darker cells lose more. Loss between the dashed lines comes from stopping too soon, and "
        "loss outside them from sampling too long or choosing the wrong side.",
        figures.draw_regret_map,
        (
            Measure(
                "regret_map",
                lambda each: analyses.regret_map(each.scored_trials, each.task),
                MeanOverSeeds(["step", "evidence_log10"], "regret", missing_is_zero=True),
            ),
            OPTIMAL_BOUND,
        ),
        is_inside=True,
    ),
    Panel(
        "sampling_probability",
        CHOICES,
        "Sampling against evidence",
        "The chance of taking another sample, at the start, the middle and the end of a trial. "
        "Curves that coincide mean a constant bound; a narrower "
        "late curve means a collapse.",
        partial(figures.draw_sampling_probability, stages=("early", "middle", "late")),
        (
            of_trials(
                analyses.sampling_probability,
                MeanOverSeeds(["step", "evidence_log10"], "p_sample", is_probability=True),
            ),
        ),
    ),
    Panel(
        "accuracy",
        CHOICES,
        "Accuracy against evidence",
        "Points on the dashed line mean that the decider picks the side that the evidence favours.",
        figures.draw_accuracy_by_evidence,
        (
            of_trials(
                analyses.accuracy_by_evidence,
                MeanOverSeeds(["abs_evidence_log10"], "accuracy", is_probability=True),
            ),
        ),
        _named,
        of_stopping=False,
    ),
    Panel(
        "psychometric",
        CHOICES,
        "Psychometric curve",
        "Choices of B against the evidence at the decision. A gap in the middle is evidence at "
        "which the decider goes on sampling.",
        figures.draw_psychometric,
        (
            of_trials(
                analyses.psychometric,
                MeanOverSeeds(["evidence_log10"], "p_choose_b", is_probability=True),
            ),
        ),
        of_stopping=False,
    ),
    Panel(
        "decision_times",
        CHOICES,
        "Decision times",
        "The share of trials that end after each number of samples.",
        figures.draw_decision_times,
        (
            of_trials(
                analyses.decision_times,
                MeanOverSeeds(["samples"], "share", is_probability=True, missing_is_zero=True),
            ),
            _OPTIMAL_CURVE,
        ),
        _named,
    ),
    Panel(
        "stimulus_weights",
        CHOICES,
        "Weight of each stimulus",
        "Logistic regression of the choice on how often each stimulus was seen, scaled to the true "
        "weights. Stopping at a bound bends even the optimum's pattern, so judge the points "
        "against the squares, not the line.",
        figures.draw_stimulus_weights,
        (
            of_trials(analyses.stimulus_weights, MeanOverSeeds(["stimulus"], "weight_log10")),
            of_optimal_trials(analyses.stimulus_weights),
        ),
    ),
    Panel(
        "position_weights",
        CHOICES,
        "Weight of each position",
        "The same regression by position, among trials of one length. Stopping selects the "
        "sequences, and the last sample is the one that crossed the bound, so even a perfect "
        "integrator's line is not flat.",
        figures.draw_position_weights,
        (
            of_trials(
                analyses.position_weights, MeanOverSeeds(["samples", "position"], "relative_weight")
            ),
            of_optimal_trials(analyses.position_weights),
        ),
    ),
    *NETWORK_PANELS,
]
