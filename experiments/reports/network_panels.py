"""The entries of `catalogue` that are about the inside of a network."""

from functools import partial

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments import analyses, figures
from hetevidence_gym.experiments.analyses.interventions import CONTROLS
from hetevidence_gym.experiments.core.results import CHECKPOINTS
from hetevidence_gym.experiments.reports.controlled import Claim, ControlledPanel
from hetevidence_gym.experiments.reports.measures import (
    OPTIMAL_BOUND,
    ConditionTables,
    MeanOverSeeds,
    Measure,
    StoredRun,
    of_network,
)
from hetevidence_gym.experiments.reports.panels import Panel

NETWORK = "Inside the network"


READOUT = Measure(
    "linear_readout",
    lambda each: analyses.linear_readout(each.steps),
    MeanOverSeeds(["quantity"], "r2"),
    of_network,
)
PUSH = Measure(
    "causal_push",
    lambda each: analyses.causal_push(each.agent, each.steps, each.task),
    MeanOverSeeds(["axis", "push"], "change_in_p_stop"),
    of_network,
)
# The components of different networks do not line up, so only the first seed's are drawn.
_COMPONENTS = Measure(
    "principal_components",
    lambda each: analyses.principal_components(each.steps, each.task),
    applies=of_network,
)

_CHECKPOINTS = Measure(
    "checkpoints",
    lambda each: each.result.table(CHECKPOINTS),
    MeanOverSeeds(["checkpoint", "step"], "bound_log10"),
    lambda seeds: CHECKPOINTS in seeds[0].result.record["sha256"],
)


def _slow_points(each: StoredRun) -> pd.DataFrame:
    try:
        return analyses.slow_points(each.agent, each.steps, each.task)
    except InputError:  # it hardly samples
        return pd.DataFrame()


def _stimulus_moves(each: StoredRun) -> pd.DataFrame:
    points = each.table(_slow_points)
    return analyses.stimulus_moves(each.agent, points, each.task) if len(points) else points


def _correlation(table: pd.DataFrame, first: str, second: str) -> float:
    """It is 0 if either does not vary."""
    if table[[first, second]].std().fillna(0).min() < 1e-12:
        return 0.0
    return float(table[first].corr(table[second]))


def _explained_by_two_components(column: str, table: pd.DataFrame) -> float:
    table = table[table["component"] <= 2]
    table = table.rename(columns={"confidence": "evidence_log10"})
    scores = table.pivot(
        index=["step", "evidence_log10", "count"], columns="component", values="score"
    )
    truth, counts = (
        scores.index.get_level_values(name).to_numpy(float) for name in (column, "count")
    )
    design, weights = np.column_stack([scores, np.ones(len(scores))]), np.sqrt(counts)
    fitted = design @ np.linalg.lstsq(design * weights[:, None], truth * weights)[0]
    spread = counts @ (truth - np.average(truth, weights=counts)) ** 2
    return float(1 - counts @ (truth - fitted) ** 2 / spread) if spread else 0.0


def _critic_explains(table: pd.DataFrame) -> float:
    own, optimal, counts = table["value"], table["optimal_value"], table["count"]
    spread = counts @ (optimal - np.average(optimal, weights=counts)) ** 2
    return float(max(1 - counts @ (own - optimal) ** 2 / spread, 0)) if spread > 1e-12 else 0.0


def _convergence(table: pd.DataFrame) -> float:
    at_choice = table[table["sample"] == 0]
    counts, activity = at_choice["count"], at_choice["activity"]
    mean = np.average(activity, weights=counts)
    variance = np.average(at_choice["sd"].fillna(0) ** 2 + (activity - mean) ** 2, weights=counts)
    return float(mean / np.sqrt(variance + 1e-12))


def _at_a_full_push(table: pd.DataFrame, axis: str) -> pd.Series:
    return table[(table["axis"] == axis) & (table["push"] == 1)].iloc[0]


ANY_NETWORK = [
    Panel(
        "learning_curve",
        NETWORK,
        "Learning",
        "Mean return while training, exploration included, against the most that any policy earns.",
        figures.draw_learning_curve,
        (
            Measure(
                "learning_curve",
                lambda each: analyses.learning_curve(pd.DataFrame(each.agent.learning_curve)),
                MeanOverSeeds(["share_of_training"], "mean_return"),
                lambda seeds: of_network(seeds) and bool(seeds[0].agent.learning_curve),
            ),
        ),
        lambda condition: {"optimal_value": condition.optimal_value},
        is_inside=True,
    ),
    ControlledPanel(
        "components_by_evidence",
        NETWORK,
        "Hidden state, coloured by evidence",
        "Each point is the mean state at one step and sum, on the first two principal components "
        "of the first seed's network. Random weights keep a trace of their input too, so a smooth "
        "run of colour shows little by itself.",
        figures.draw_principal_components,
        (_COMPONENTS,),
        claim=Claim(
            "The share of the evidence's variance that the first two components explain",
            partial(_explained_by_two_components, "evidence_log10"),
        ),
    ),
    ControlledPanel(
        "components_by_time",
        NETWORK,
        "Hidden state, coloured by time",
        "The same points, coloured by the samples taken.",
        figures.draw_principal_components,
        (_COMPONENTS,),
        lambda _: {"colour": "step"},
        claim=Claim(
            "The share of elapsed time's variance that the first two components explain",
            partial(_explained_by_two_components, "step"),
        ),
    ),
    ControlledPanel(
        "linear_readout",
        NETWORK,
        "What can be read from the state",
        "A linear read-out, scored on trials that it was not fitted to.",
        figures.draw_linear_readout,
        (READOUT,),
        claim=Claim("The R² of a linear read-out of the belief", lambda table: table["r2"].iloc[0]),
    ),
    ControlledPanel(
        "critic",
        NETWORK,
        "The critic against the true value",
        "Both are averaged over the states that the network visits. The critic estimates the value "
        "of the network's own policy, which is at most the optimal one.",
        figures.draw_critic_values,
        (
            Measure(
                "critic_values",
                lambda each: analyses.critic_values(each.steps, each.task),
                MeanOverSeeds([], "value"),
                of_network,
            ),
        ),
        claim=Claim(
            "The share of the optimal value's variance that the critic matches", _critic_explains
        ),
    ),
]
NETWORK_PANELS = [
    *ANY_NETWORK,
    ControlledPanel(
        "aligned_to_decision",
        NETWORK,
        "Activity before the choice",
        "Mean ± SD along the line that parts the two choices, where 1 is the mean at a choice. "
        "Curves that meet at 0 with a narrow band converge to a threshold, as neurons in area LIP "
        "do (Kira et al., 2015). The untrained network is shown the same trials.",
        figures.draw_aligned_to_decision,
        (
            Measure(
                "aligned_to_decision",
                lambda each: analyses.aligned_to_decision(each.steps),
                MeanOverSeeds(["trials", "sample"], "activity"),
                of_network,
            ),
        ),
        claim=Claim("The mean activity at a choice, in units of its SD there,", _convergence, 0.5),
    ),
    ControlledPanel(
        "causal_push",
        NETWORK,
        "Pushing the state",
        "The state is moved as more evidence or more time would move it, and the policy is read "
        "again at the same step. Each control takes the same moves in random directions in which "
        "the state varies, and its band holds 95% of those. An axis matters only where it leaves "
        "its control's band.",
        figures.draw_causal_push,
        (PUSH,),
        claim=Claim(
            "The change in P(stop) when the state is pushed by 0.4 log₁₀ units of evidence",
            lambda table: _at_a_full_push(table, "evidence")["change_in_p_stop"],
            0.05,
        ),
    ),
    ControlledPanel(
        "slow_points",
        NETWORK,
        "Where the state is slow",
        "For the first seed: the slowest state near those that trials visit, at each level of "
        "evidence, when the cell's step is averaged over the stimuli. A share of 1 holds "
        "evidence without loss. Speed is a share of a sample's move. Near 0, the state would stay "
        "there; a network that counts towards a deadline keeps moving.",
        figures.draw_slow_points,
        (Measure("slow_points", _slow_points, applies=of_network),),
        claim=Claim(
            "The share of evidence that the slow states keep over a step",
            lambda table: table["eigenvalue"].median(),
        ),
    ),
    ControlledPanel(
        "stimulus_moves",
        NETWORK,
        "What each stimulus does to the policy",
        "How far it moves the policy's log odds of B against A, from the slow states. The moves "
        "are scaled to vary as much as the true weights, so only their pattern and sign count.",
        figures.draw_stimulus_moves,
        (
            Measure(
                "stimulus_moves",
                _stimulus_moves,
                MeanOverSeeds(["stimulus"], "move_log10"),
                of_network,
            ),
        ),
        claim=Claim(
            "The correlation of the true weights with what each stimulus does to the policy",
            lambda table: _correlation(table, "move_log10", "true_log10"),
            0.2,
        ),
    ),
    ControlledPanel(
        "unit_lesions",
        NETWORK,
        "Without each unit",
        "The regret that is added when one unit of the first seed's network is held at its mean.",
        figures.draw_unit_lesions,
        (
            Measure(
                "unit_lesions",
                lambda each: analyses.unit_lesions(each.agent, each.steps, each.task),
                applies=of_network,
            ),
        ),
        is_slow=True,
        claim=Claim(
            "The most regret that the loss of one unit adds",
            lambda table: table["added_regret"].max(),
            0.01,
        ),
    ),
    Panel(
        "checkpoint_regret",
        NETWORK,
        "Regret as training goes",
        "Each checkpoint plays 10,000 trials of the task itself, with sampled actions.",
        figures.draw_checkpoint_regret,
        (_CHECKPOINTS,),
    ),
    Panel(
        "checkpoint_bounds",
        NETWORK,
        "The bound as training goes",
        "A collapse has appeared once the two lines part. The sum is taken to be exact here, and a "
        "gap in a line is a bound that those trials do not show. With the default settings samples "
        "are cheap early in training, so the bound starts high.",
        figures.draw_checkpoint_bounds,
        (_CHECKPOINTS, OPTIMAL_BOUND),
    ),
]


def _pushes_against_random_directions(conditions: list[ConditionTables]) -> list[str]:
    tables = [each[PUSH] for each in conditions if each.has(PUSH)]
    if not tables:
        return []
    counts = {
        axis: sum(
            _at_a_full_push(each, axis)["change_in_p_stop"] > _at_a_full_push(each, control)["high"]
            for each in tables
        )
        for axis, control in CONTROLS.items()
    }
    if len(tables) == 1:
        does = {axis: "does" if count else "does not" for axis, count in counts.items()}
        return [
            f"A push along evidence {does['evidence']} raise P(stop) by more than 97.5% of random "
            f"directions do, and a push along time {does['time']}."
        ]
    return [
        "A push raises P(stop) by more than 97.5% of random directions do in "
        f"{counts['evidence']} of {len(tables)} conditions along evidence, and in {counts['time']} "
        "along time."
    ]


def network_findings(conditions: list[ConditionTables]) -> list[str]:
    """The other panels' sentences stand in their captions alone."""
    told = ("linear_readout", "aligned_to_decision", "stimulus_moves", "causal_push")
    panels = {each.name: each for each in NETWORK_PANELS if isinstance(each, ControlledPanel)}
    sentences = [text for name in told if (text := panels[name].finding(conditions))]
    return sentences + _pushes_against_random_directions(conditions)
