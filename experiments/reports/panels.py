"""The figures that have a panel for each condition, and how to read them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from hetevidence_gym.experiments import figures
from hetevidence_gym.experiments.figures.layout import panel_grid
from hetevidence_gym.experiments.reports.conditions import Condition
from hetevidence_gym.experiments.reports.page import Exhibit, figure_exhibit

VERDICT, CHOICES, NETWORK = "Bound or measure?", "Choices", "Inside the network"
_PANELS_PER_FIGURE = 20


@dataclass(frozen=True)
class Panel:
    """`draw` gets an Axes, the condition's `tables` in this order, and then `options`."""

    section: str
    title: str
    caption: str
    draw: Callable[..., Any]
    tables: tuple[str, ...]
    options: Callable[[Condition], dict[str, Any]] = lambda _: {}
    # Whether to cut the tables at the last step for which the optimal bound is shown.
    cropped: bool = False


def _named(condition: Condition) -> dict[str, Any]:
    return {"label": condition.decider[:30]}


PANELS = {
    "evidence_at_decision": Panel(
        VERDICT,
        "Evidence at the decision",
        "The study's measure: mean ± SD of the summed evidence for the chosen side, on correct "
        "trials. It is not the bound. After one sample a trial can hold little evidence, so the "
        "few that stop then stop low; later, the last sample carries the sum past the bound.",
        figures.draw_evidence_at_decision,
        ("evidence_at_decision", "optimal_curve", "optimal_bound"),
        _named,
        cropped=True,
    ),
    "bound": Panel(
        VERDICT,
        "The real bound",
        "The evidence at which the decider stops half the time, with 95% intervals. A cross marks "
        "a step at which the evidence that trials reach does not show the bound. A sharp "
        "decider's bound is known only to lie between two reachable sums. The CSV gives the "
        "softness.",
        figures.draw_bound_by_step,
        ("bound_by_step", "optimal_bound"),
        _named,
    ),
    "bound_by_seed": Panel(
        VERDICT,
        "Each network's bound",
        "The estimates behind those means, a line a network. A line leaves out the steps at which "
        "its bound is not identified. The CSV gives the intervals.",
        figures.draw_bound_by_seed,
        ("bound_by_seed", "optimal_bound"),
    ),
    "constant_bound": Panel(
        VERDICT,
        "What a constant bound would show",
        "The study's measure again, beside the exact curve of the constant soft bound that best "
        "fits the same decisions. A shape that both curves share needs no change in the policy.",
        figures.draw_evidence_at_decision,
        ("evidence_at_decision", "constant_curve"),
        lambda condition: _named(condition) | {"expected_label": "best-fitting constant bound"},
        cropped=True,
    ),
    "effects": Panel(
        VERDICT,
        "The two effects",
        "Early commitment is the middle of the trial minus its first usable step; collapse is the "
        "middle minus the last step before the deadline. Only the green triangle speaks of the "
        "policy, and it is absent where the bound is not identified. Intervals are 99%.",
        figures.draw_verdict,
        ("verdict",),
    ),
    "regret_map": Panel(
        CHOICES,
        "Where the regret is lost",
        "Darker cells lose more. Loss between the dashed lines comes from stopping too soon, and "
        "loss outside them from sampling too long or choosing the wrong side.",
        figures.draw_regret_map,
        ("regret_map", "optimal_bound"),
    ),
    "sampling_probability": Panel(
        CHOICES,
        "Sampling against evidence",
        "The chance of taking another sample, after an early, a middle and a late number of "
        "samples. Curves that coincide mean a constant bound; a narrower late curve means a "
        "collapse.",
        figures.draw_sampling_probability,
        ("sampling_probability",),
    ),
    "accuracy": Panel(
        CHOICES,
        "Accuracy against evidence",
        "Points on the dashed line mean that the decider picks the side that the evidence favours.",
        figures.draw_accuracy_by_evidence,
        ("accuracy_by_evidence",),
        _named,
    ),
    "psychometric": Panel(
        CHOICES,
        "Psychometric curve",
        "Choices of B against the evidence at the decision. A gap in the middle is evidence at "
        "which the decider goes on sampling.",
        figures.draw_psychometric,
        ("psychometric",),
    ),
    "decision_times": Panel(
        CHOICES,
        "Decision times",
        "The share of trials that end after each number of samples. The dots are exact.",
        figures.draw_decision_times,
        ("decision_times", "optimal_curve"),
        _named,
    ),
    "stimulus_weights": Panel(
        CHOICES,
        "Weight of each stimulus",
        "Logistic regression of the choice on how often each stimulus was seen. A good decider's "
        "choices are separable, so only the pattern means anything: it is scaled to the true "
        "weights. Stopping at a bound bends even a perfect integrator's pattern, so judge the "
        "points against the squares, not the line.",
        figures.draw_stimulus_weights,
        ("stimulus_weights", "optimal_stimulus_weights"),
    ),
    "position_weights": Panel(
        CHOICES,
        "Weight of each position",
        "The same regression by position, among trials of one length. Stopping selects the "
        "sequences, and the last sample is the one that crossed the bound, so even a perfect "
        "integrator's line is not flat.",
        figures.draw_position_weights,
        ("position_weights", "optimal_position_weights"),
    ),
    "learning_curve": Panel(
        NETWORK,
        "Learning",
        "Mean return while training, exploration included, against the most that any policy earns.",
        figures.draw_learning_curve,
        ("learning_curve",),
        lambda condition: {"optimal_value": condition.optimal_value},
    ),
    "components_by_evidence": Panel(
        NETWORK,
        "Hidden state, coloured by evidence",
        "Each point is the mean state at one step and sum, on the first two principal components "
        "of the first seed's network. A smooth run of colour means that the state tracks the sum.",
        figures.draw_principal_components,
        ("principal_components",),
    ),
    "components_by_time": Panel(
        NETWORK,
        "Hidden state, coloured by time",
        "The same points. Bands of colour mean that the state also tracks the samples taken.",
        figures.draw_principal_components,
        ("principal_components",),
        lambda _: {"colour": "step"},
    ),
    "linear_readout": Panel(
        NETWORK,
        "What can be read from the state",
        "A linear read-out, scored on trials that it was not fitted to. Random weights also keep a "
        "trace of their input, so only the gain over the untrained network is due to learning.",
        figures.draw_linear_readout,
        ("linear_readout",),
    ),
    "critic": Panel(
        NETWORK,
        "The critic against the true value",
        "Both are averaged over the states that the network visits. The critic estimates the value "
        "of the network's own policy, which is at most the optimal one.",
        figures.draw_critic_values,
        ("critic_values",),
    ),
    "causal_push": Panel(
        NETWORK,
        "Pushing the state",
        "The state is moved along the direction in which it changes with evidence, or with time, "
        "and the policy head is read again at the same step. A flat line means that stopping does "
        "not use that direction. The random push is as long as the evidence push.",
        figures.draw_causal_push,
        ("causal_push",),
    ),
}


def _tables(panel: Panel, condition: Condition) -> dict[str, pd.DataFrame]:
    tables = {name: condition.tables[name] for name in panel.tables}
    if not panel.cropped:
        return tables
    last = condition.tables["optimal_bound"]["step"].max()
    return {
        name: table[table["samples"] <= last] if "samples" in table else table
        for name, table in tables.items()
    }


def _draw(panel: Panel, condition: Condition, ax: Axes) -> Any:
    return panel.draw(ax, *_tables(panel, condition).values(), **panel.options(condition))


def panel_exhibits(name: str, conditions: list[Condition]) -> list[Exhibit]:
    """One figure, or several for a large sweep; none if no condition has the tables."""
    panel, exhibits = PANELS[name], []
    conditions = [each for each in conditions if panel.tables[0] in each.tables]
    for part, first in enumerate(range(0, len(conditions), _PANELS_PER_FIGURE), start=1):
        shown = conditions[first : first + _PANELS_PER_FIGURE]
        figure = panel_grid({each.name: partial(_draw, panel, each) for each in shown})
        numbers = pd.concat(
            {(each.name, table): each.tables[table] for each in shown for table in panel.tables},
            names=["condition", "table", None],
        ).reset_index(level=[0, 1])
        file, title = (
            (name, panel.title) if part == 1 else (f"{name}_{part}", f"{panel.title} ({part})")
        )
        exhibits.append(figure_exhibit(file, title, panel.caption, figure, numbers))
    return exhibits
