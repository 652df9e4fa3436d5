"""From the arguments of `fit` to its data, models and network."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, is_list, one_of
from hetevidence_gym.conditions import as_any_conditions
from hetevidence_gym.experiments.fitting.comparison import NETWORK
from hetevidence_gym.experiments.observers.accumulators import Leaky
from hetevidence_gym.experiments.observers.builtin import ACCUMULATOR_ONLY, DEFAULT_MODEL, as_model
from hetevidence_gym.experiments.observers.model import FLAWS, Model
from hetevidence_gym.experiments.reading.collected import read_collected
from hetevidence_gym.experiments.reading.layouts import Options, read_trial_table
from hetevidence_gym.experiments.reading.records import (
    DATA,
    Experiment,
    is_experiment,
)
from hetevidence_gym.protocol import AnyTask
from hetevidence_gym.task import require_task


def checked_tasks(data: Any, task: Any) -> tuple[Any, bool]:
    """The task or the named ones, by default an experiment's own; and whether they are active."""
    if is_experiment(data):
        experiment = Experiment.open(Path(data))
        if task is not None:
            experiment.require(task if isinstance(task, AnyTask) else as_any_conditions(task))
        task = experiment.tasks
    tasks = task if isinstance(task, AnyTask) else as_any_conditions(task)
    first = next(iter(tasks.values())) if isinstance(tasks, dict) else tasks
    if not isinstance(first, ActiveTask):
        require_task(first)
    return tasks, isinstance(first, ActiveTask)


def refuse_for_active(**given: object) -> None:
    if unusable := [name for name, is_given in given.items() if is_given]:
        raise InputError(
            f"{unusable[0]} does not apply to an active task, which has one model, soft-optimal. "
            "To leave out its lapse or stay, fix that at 0"
        )


def read_data(
    data: Any, tasks: Any, options: Options
) -> tuple[pd.DataFrame, list[str], pd.DataFrame | None]:
    """The trial table, notes on reading it, and an experiment's participants."""
    if not is_experiment(data):
        return *_read(data, tasks, options), None
    collected = read_collected(Path(data))
    if collected.trials.empty:
        raise InputError(f"{Path(data) / DATA} holds no trials yet. {' '.join(collected.notes)}")
    if len(collected.answers):
        given = () if options.participants is None else (options.participants,)
        options = replace(options, participants=(collected.answers, *given))
    table, notes = _read(collected.trials, tasks, options)
    return table, collected.notes + notes, collected.participants


def grus_apart(models: Any) -> tuple[list[str], Any]:
    """A yardstick needs something to measure, so alone it is set beside the default model."""
    named = [each for each in models if isinstance(each, str)] if is_list(models) else []
    if not (grus := [each for each in dict.fromkeys(named) if each.startswith("gru")]):
        return [], models
    for name in (each for each in grus if not re.fullmatch(r"gru(-[1-8])?", each)):
        raise InputError(f"the small GRU is gru, or gru-1 to gru-8 by its units; got {name!r}")
    return grus, [each for each in models if each not in grus] or None


def checked_models(models: object) -> list[Model]:
    listed: Any = [DEFAULT_MODEL] if models is None else models
    if not is_list(listed) or not len(listed):
        raise InputError(f"models must be a list of names or Models, got {models!r}")
    chosen = [as_model(each) for each in listed]
    if len({each.name for each in chosen} - {NETWORK}) < len(chosen):
        raise InputError(f"models must have different names, and none may be {NETWORK!r}")
    return chosen


def accumulators_of(models: list[Model]) -> list[Model]:
    """With no stopping to explain, models differ only in their accumulators."""
    own = (
        replace(ACCUMULATOR_ONLY, name=m.name, accumulator=m.accumulator, description=m.description)
        for m in models
        if type(m.accumulator) is not Leaky
    )
    return [ACCUMULATOR_ONLY, *own]


def with_only(flaws: object, models: Sequence[Model], declared: Sequence[str]) -> list[Model]:
    """The models without whatever `flaws` leaves out of the `declared` ones."""
    known = list(dict.fromkeys([*FLAWS, *declared]))
    if isinstance(flaws, bool):
        kept = known if flaws else []
    elif is_list(flaws):
        kept = [one_of("each of flaws", each, known) for each in flaws]  # type: ignore[attr-defined]
    else:
        raise InputError(f"flaws must be True, False or a list of names, got {flaws!r}")
    lacking = [each for each in known if each not in kept]
    return [replace(each, without=(*each.without, *lacking)) for each in models]


def checked_mapping(name: str, given: object, of_what: str) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{name} must be a dict from parameters to {of_what}, got {given!r}")
    return dict(given or {})


def checked_priors(priors: object) -> dict[str, Any]:
    """Each is a frozen SciPy distribution, or a dict of its name and arguments as in a design."""
    from scipy import stats  # loads slowly

    checked = {}
    for name, prior in checked_mapping("priors", priors, "SciPy distributions").items():
        try:
            if isinstance(prior, Mapping):
                arguments = dict(prior)
                family = getattr(stats, str(arguments.pop("distribution", "")), None)
                prior = family(**arguments) if isinstance(family, stats.rv_continuous) else None
            is_frozen = isinstance(getattr(prior, "dist", None), stats.rv_continuous)
            if not is_frozen or not np.isfinite(float(prior.ppf(0.5))):
                raise TypeError("it is not a continuous distribution with valid arguments")
        except (TypeError, ValueError) as error:
            raise InputError(
                f"the prior for {name} must be like scipy.stats.halfnorm(scale=0.5), or in a "
                f'design {{ distribution = "halfnorm", scale = 0.5 }}: {error}'
            ) from None
        checked[name] = prior
    return checked


def checked_agent(agent: Any) -> Any:
    if isinstance(agent, str | Path):
        from hetevidence_gym.agents import load_agent

        return load_agent(agent)
    if agent is not None and not hasattr(agent, "stored"):
        raise InputError(f"agent must be a RecurrentA2C or its folder, got {agent!r}")
    return agent


def _read(data: Any, task: Any, options: Options) -> tuple[pd.DataFrame, list[str]]:
    first, *others = task.values() if isinstance(task, Mapping) else [task]
    if not isinstance(first, ActiveTask):
        return read_trial_table(data, task, options)
    if any((t.actions, t.state_names) != (first.actions, first.state_names) for t in others):
        raise InputError(
            "the conditions must have the same names of choices, sources and hidden states; fit "
            "them one at a time with --where"
        )
    if options.choice_labels == Options.choice_labels:
        options = replace(options, choice_labels=first.actions.choices)
    table, notes = read_trial_table(data, task, options)
    if "start_log10" in table or ("stopped" in table and (table["stopped"] == "imposed").any()):
        raise InputError("an active task has no head start, and no trials that are ended for it")
    return table, notes
