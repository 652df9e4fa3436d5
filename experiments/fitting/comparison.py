"""All the models on one set of trials."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.analyses import fit_constant_bound, replay
from hetevidence_gym.experiments.fitting.likelihood import ModelFit, Observations, fit_model
from hetevidence_gym.experiments.fitting.models import LAPSE, MODELS, States, Values, make_model
from hetevidence_gym.experiments.trials.table import Trials

if TYPE_CHECKING:
    from hetevidence_gym.agents import RecurrentA2C

NETWORK = "network"


class _ReplayedNetwork:
    """The network's own chances at each decision. Only the lapse is fitted."""

    parameters = (LAPSE,)

    def __init__(self, agent: "RecurrentA2C", trials: Trials) -> None:
        columns = ["p_a", "p_b"]
        blocks = [
            replay(agent, each, trials.task, hidden=False)[columns]
            for each in trials.blocks(200_000)
        ]
        for_a, for_b = np.maximum(np.concatenate(blocks), 1e-300).T
        self._intentions = np.minimum(for_a + for_b, 1), for_b / (for_a + for_b)

    def intentions(self, values: Values, states: States) -> tuple[Floats, Floats]:
        return self._intentions


def fit_all(
    trials: Trials,
    fold: Ints | None,
    agent: "RecurrentA2C | None" = None,
    pooled: Mapping[str, ModelFit] | None = None,
) -> dict[str, ModelFit]:
    """One subject's search for the optimal model starts from the `pooled` fit."""
    seen, longest = Observations.of(trials), int(trials.samples.max())
    rough = fit_constant_bound(trials, trials.task)
    typical = 1.0 if rough is None else float(np.clip(rough.bound_log10[0], 0.1, 20))
    fits: dict[str, ModelFit] = {}
    for name in MODELS:
        if name == "optimal":
            starts: list[Values] = [pooled[name].values if pooled else {}]
        elif name == "rise-and-fall":
            # From each of its halves, since either may lead to the better peak.
            starts = [
                fits["rising"].values | {"fall_log10": 0},
                fits["collapsing"].values | {"rise_log10": 0},
            ]
        else:
            starts = [fits["constant"].values if fits else {}]
        fits[name] = fit_model(make_model(name, trials.task, longest, typical), seen, starts, fold)
    if agent is not None:
        each_decision = Observations.of(trials, merged=False)
        fits[NETWORK] = fit_model(_ReplayedNetwork(agent, trials), each_decision, [{}], fold)
    return fits


def best_of(fits: Mapping[str, ModelFit]) -> str:
    """The lowest BIC among the five models. A replayed network is scored but does not compete."""
    return min(MODELS, key=lambda name: fits[name].bic)
