"""Analyses of an active task. Each takes a trial table and the task, and gives a table.

A decider's *confidence* is the chance, to an ideal observer of its samples, that the likeliest
choice is one that pays most.
"""

from typing import TypeAlias

import numpy as np
import pandas as pd

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, whole
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.intervals import Z95, means, proportions
from hetevidence_gym.experiments.core.kinds_of_trials import ActiveTrials, as_active_trials
from hetevidence_gym.experiments.core.scoring import regret_by_trial_and_cause, solution_of
from hetevidence_gym.normative import ActiveRule, InTurn, OneStepValue, best_msprt
from hetevidence_gym.normative.active.regions import values_on_the_triangle
from hetevidence_gym.normative.active.states import States
from hetevidence_gym.normative.optimum import TIE, evenly_among_best

_CONFIDENCE_BINS = 20
Table: TypeAlias = pd.DataFrame | ActiveTrials


def sure_choices(task: ActiveTask) -> Ints:
    """Those that pay the same in every hidden state."""
    return np.flatnonzero(np.ptp(task.pay, axis=0) == 0)


def has_sure_option(task: ActiveTask) -> bool:
    return 0 < len(sure_choices(task)) < len(task.actions.choices)


def has_items(task: ActiveTask) -> bool:
    """Whether each source has the name of a choice, and so is a look at it."""
    return len(task.sources) > 1 and set(task.actions.sources) <= set(task.actions.choices)


def _confidence(trials: ActiveTrials) -> Floats:
    return trials.at_decisions(lambda states: (states.beliefs @ states.space.task.pays_most).max(1))


def regret_by_cause(trials: Table, task: ActiveTask) -> pd.DataFrame:
    """Regret a trial: by the wrong source, stopping too soon or too late, and the wrong choice."""
    lost = regret_by_trial_and_cause(as_active_trials(trials, task))
    long = lost.melt(var_name="cause", value_name="regret")
    table = means({"cause": long["cause"]}, long["regret"], "regret").set_index("cause")
    return table.loc[list(lost)].assign(low=lambda each: each["low"].clip(0)).reset_index()


def active_references(task: ActiveTask) -> pd.DataFrame:
    """The exact behaviour of the optimum and of simpler rules."""
    optimum, test = solution_of(task), best_msprt(task)
    rules: dict[str, ActiveRule] = {
        "optimal": optimum.policy,
        f"best MSPRT (threshold {test.threshold:.3g})": test,
        "one-step value of information": OneStepValue(task),
    }
    if len(task.sources) > 1:
        rules["looking in turn"] = InTurn(task)
    return pd.DataFrame(
        {"decider": name, "value": rule.behaviour.value, "regret": optimum.regret_of(rule)}
        | {"accuracy": rule.behaviour.accuracy, "mean_samples": rule.behaviour.mean_samples}
        for name, rule in rules.items()
    )


def stopping_regions(task: ActiveTask, step: int) -> pd.DataFrame:
    """On a grid of beliefs over three hidden states: what the optimum does after `step` samples.

    `gain` is what sampling is worth above choosing, so the edge of a region is where it is 0.
    """
    beliefs, values = values_on_the_triangle(task, whole("step", step, 0, task.deadline))
    choices, sources = np.split(values, [task.actions.first_source], axis=1)
    gain = sources.max(axis=1) - choices.max(axis=1)
    return pd.DataFrame(
        {"step": step}
        | {f"belief_{name}": beliefs[:, i] for i, name in enumerate(task.state_names)}
        | {"stops": gain <= TIE * task.stake, "gain": gain}
        | {"choice": np.array(task.actions.choices)[choices.argmax(axis=1)]}
    )


def stops_by_belief(trials: Table, task: ActiveTask) -> pd.DataFrame:
    """For each step and belief that was reached, the share of decisions that were a choice."""
    played = as_active_trials(trials, task)
    beliefs, decisions = (
        played.at_decisions(lambda states: states.beliefs.round(9)),
        played.decisions,
    )
    keys = {f"belief_{name}": beliefs[:, i] for i, name in enumerate(task.state_names)}
    stopped = decisions.action < task.actions.first_source
    own = {name: each[decisions.is_own] for name, each in ({"step": decisions.step} | keys).items()}
    return proportions(own, stopped[decisions.is_own], "p_stop")


def confidence_at_stopping(trials: Table, task: ActiveTask) -> pd.DataFrame:
    """By step: the mean confidence of the trials that ended there.

    That mostly shows what so few samples can reach. `excess` is the policy's own doing: the share
    of that step's decisions that were stops, less the optimum's share in the very same states.
    """
    played = as_active_trials(trials, task)
    decisions, first_source = played.decisions, task.actions.first_source
    stopped, policy = decisions.action < first_source, solution_of(task).policy
    optimal = played.at_decisions(lambda each: policy.as_taken(each)[:, :first_source].sum(1))
    table = means({"step": decisions.step[stopped]}, _confidence(played)[stopped], "confidence")
    excess = pd.Series(stopped - optimal).groupby(decisions.step).mean()
    return table.assign(excess=table["step"].map(excess))


def source_use(trials: Table, task: ActiveTask) -> pd.DataFrame:
    """By step and confidence, in bins of 0.05: the share of samples that each source gave."""
    played = as_active_trials(trials, task)
    decisions = played.decisions
    source = decisions.action - task.actions.first_source
    looked = (source >= 0) & task.shows_at(decisions.step) & decisions.is_own
    bins = np.minimum((_confidence(played) * _CONFIDENCE_BINS).round(6) // 1, _CONFIDENCE_BINS - 1)
    keys = {"step": decisions.step[looked], "confidence": (bins[looked] + 0.5) / _CONFIDENCE_BINS}
    return pd.concat(
        [
            proportions(keys, source[looked] == index, "share").assign(source=name)
            for index, name in enumerate(task.actions.sources)
        ],
        ignore_index=True,
    )


def _sure_and_risky(task: ActiveTask) -> tuple[Ints, Ints]:
    if not has_sure_option(task):
        raise InputError("this needs a choice that always pays the same, and one that does not")
    sure = sure_choices(task)
    return sure, np.setdiff1d(np.arange(len(task.actions.choices)), sure)


def _difficulties(task: ActiveTask) -> Ints:
    """Each hidden state's rank, from 1 for the easiest.

    A state is easy if some source tells it well from every state with another best risky choice.
    """
    risky = task.pay[:, _sure_and_risky(task)[1]]
    best = risky == risky.max(axis=1, keepdims=True)
    distances = np.ones(len(risky))
    for state, chances in enumerate(task.chances):
        if (rivals := ~(best & best[state]).any(axis=1)).any():
            gaps = np.add.reduceat(np.abs(task.chances[rivals] - chances), task.first_outcome, 1)
            distances[state] = gaps.max(axis=1).min() / 2
    return np.unique(-distances.round(9), return_inverse=True)[1] + 1


def sure_option_use(trials: Table, task: ActiveTask) -> pd.DataFrame:
    """The share of choices that were the sure one, by samples taken and difficulty.

    Difficulty 1 is the easiest. It is 0 for trials whose target is not known.
    """
    played = as_active_trials(trials, task)
    chose, difficulty = played.choice != NO_CHOICE, np.append(_difficulties(task), 0)[played.target]
    keys = {"difficulty": difficulty[chose], "samples": played.samples[chose]}
    return proportions(keys, np.isin(played.choice[chose], sure_choices(task)), "share")


def sure_option_outcomes(trials: Table, task: ActiveTask) -> pd.DataFrame:
    """Where the sure option was taken, and where it was waived: was the leading risky choice right?

    It is the chance of that to an ideal observer of the same samples, so it needs no targets.
    """
    played, (sure, risky) = as_active_trials(trials, task), _sure_and_risky(task)
    is_best = task.pay[:, risky] == task.pay[:, risky].max(axis=1, keepdims=True)

    def leader_right(states: States) -> Floats:
        leading = evenly_among_best(states.choice_values[:, risky], TIE * task.stake)
        return np.asarray((leading * (states.beliefs @ is_best)).sum(axis=1))

    action = played.decisions.action
    chose = action < task.actions.first_source
    keys = {"sure_option": np.where(np.isin(action[chose], sure), "taken", "waived")}
    return means(keys, played.at_decisions(leader_right)[chose], "leader_right")


def looks_by_rank(trials: Table, task: ActiveTask) -> pd.DataFrame:
    """The share of looks at the item whose expected pay then led (rank 1), came second, and so on.

    A look at one of several tied items is shared among their ranks.
    """
    played = as_active_trials(trials, task)
    if not has_items(task):
        raise InputError("this needs two or more sources, each with the name of its choice")
    decisions, actions = played.decisions, task.actions
    items = [actions.choices.index(name) for name in actions.sources]
    looked = (decisions.action >= actions.first_source) & task.shows_at(decisions.step)
    looked &= decisions.is_own
    worths = played.at_decisions(lambda states: states.choice_values[:, items])[looked]
    own = worths[np.arange(len(worths)), decisions.action[looked] - actions.first_source, None]
    above, not_below = ((worths > own + side * 1e-9 * task.stake).sum(axis=1) for side in (1, -1))
    looks, rows = np.maximum(played.samples - task.given, 0), []
    for rank in range(len(items) if looks.any() else 0):
        shares = ((above <= rank) & (rank < not_below)) / (not_below - above)
        by_trial = np.bincount(decisions.trial[looked], shares, len(played))
        share = by_trial.sum() / looks.sum()
        # A trial's looks are not independent, so the error is that of a ratio of sums over trials.
        half = Z95 * np.linalg.norm(by_trial - share * looks) / looks.sum()
        rows.append((rank + 1, looks.sum(), share, max(share - half, 0), min(share + half, 1)))
    return pd.DataFrame(rows, columns=["rank", "count", "share", "low", "high"])
