"""From the arguments of `fit` to the models that are fitted, with a note on what was assumed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hetevidence_gym.checks import InputError, is_list, known_keys, one_of
from hetevidence_gym.describing import in_words
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.observers.accumulators import Leaky, LeakyWithOwnWeights
from hetevidence_gym.experiments.observers.builtin import ACCUMULATOR_ONLY, DEFAULT_MODEL, as_model
from hetevidence_gym.experiments.observers.model import FLAWS, Model
from hetevidence_gym.experiments.people.fitting.data import OF_THE_LEVEL, PreparedData
from hetevidence_gym.experiments.people.fitting.held_out import NETWORK
from hetevidence_gym.experiments.people.fitting.network import network_for
from hetevidence_gym.experiments.people.fitting.parameters import Layout
from hetevidence_gym.experiments.people.fitting.two_choices import Problem


def refuse_for_active(**given: object) -> None:
    if unusable := [name for name, is_given in given.items() if is_given]:
        raise InputError(
            f"{unusable[0]} does not apply to an active task, which has one model, soft-optimal. "
            "To leave out its lapse or stay, fix that at 0"
        )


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


def models_for(
    prepared: PreparedData,
    models: list[Model],
    were_named: bool,
    flaws: Any,
    stimulus_weights: bool,
) -> tuple[list[Model], list[str]]:
    """The models as these trials and these `flaws` need them, and notes on what was changed."""
    notes = []
    if prepared.data.gathered(lambda trials: trials.imposed).all():
        if were_named:
            notes.append("every stop was imposed, so only the models' accumulators are compared")
        models = accumulators_of(models if were_named else [])
        if flaws is False or (is_list(flaws) and not len(flaws)):
            flaws = ["lapses"]
            notes.append("lapses are allowed for, or there would be nothing to fit")
    if stimulus_weights:
        models = [
            replace(m, accumulator=LeakyWithOwnWeights()) if type(m.accumulator) is Leaky else m
            for m in models
        ]
    declared = [p for each in models for p in Problem(prepared, each).declared]
    return with_only(flaws, models, [each.flaw for each in declared if each.flaw]), notes


def require_known_parameters(
    prepared: PreparedData, problems: Sequence[Layout], effects: Mapping[str, str]
) -> None:
    """Whatever has a prior, or one of the user's `effects`, must be fitted in some model."""
    for name, others in (("effects", effects), ("priors", prepared.priors)):
        if both := prepared.fixed.keys() & others.keys():
            raise InputError(f"{min(both)} is fixed, so it cannot be in {name} too")
    declared = list(dict.fromkeys(p.name for each in problems for p in each.declared))
    known_keys("parameter in fixed", prepared.fixed, declared)
    free = list(dict.fromkeys(name for each in problems for name in each.fitted))
    known_keys("parameter in priors", prepared.priors, free)
    if any(each.level for each in problems) and OF_THE_LEVEL not in free:
        free.append(OF_THE_LEVEL)
    known_keys("parameter in effects", effects, free)


def about_the_tasks(data: Dataset, task: Any, agent: Any) -> list[str]:
    notes = []
    if isinstance(task, Mapping) and (unused := [name for name in task if name not in data.parts]):
        notes.append(f"no trial is in the design's condition {in_words(unused)}")
    if agent is not None and any(
        network_for(agent, name).task != each for name, each in data.tasks.items()
    ):
        notes.append("the network was trained on a task that differs from this one")
    return notes
