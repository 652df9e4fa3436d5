"""A trained network, scored on a lab's trials with a fitted lapse, and fitted as a subject."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize_scalar

from hetevidence_gym.actions import SAMPLE
from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.experiments.core.dataset import Dataset, as_dataset
from hetevidence_gym.experiments.core.evaluate import evaluate
from hetevidence_gym.experiments.core.intervals import Z95
from hetevidence_gym.experiments.core.replay import replay
from hetevidence_gym.experiments.people.fitting.data import usual_formulas
from hetevidence_gym.experiments.people.fitting.parameters import Layout
from hetevidence_gym.experiments.people.fitting.posterior import Fitted

_HIGHEST_LAPSE = 0.9
_OWN_TRIALS = 2_000


def network_for(agent: Any, condition: str) -> Any:
    return agent if agent.cues is None else agent.for_condition(condition)


def as_subject(agent: Any, problem: Layout, seed: int) -> Fitted:
    """The same model and options, on the network's own trials of the same conditions."""
    tasks = problem.prepared.data.tasks
    tables = [
        evaluate(
            network_for(agent, name), task, max(_OWN_TRIALS // len(tasks), 200), seed
        ).trials.assign(condition=name)
        for name, task in tasks.items()
    ]
    data = as_dataset(pd.concat(tables), tasks)
    own = replace(problem.prepared, data=data, formulas=usual_formulas(data), population=False)
    return Fitted.of(problem.on(own), seed)


class ReplayedNetwork:
    """An action's chance is linear in the lapse: `own` at 0, and `lapsed` at 1."""

    def __init__(self, agent: Any, data: Dataset, fixed_lapse: float | None = None) -> None:
        self._fixed = fixed_lapse
        trial, own, lapsed = [], [], []
        for name, (rows, trials) in data.parts.items():
            network = network_for(agent, name)
            columns = ["p_a", "p_b", "p_sample"]
            parts = [
                replay(network, each, trials.task, hidden=False)[columns]
                for each in trials.chunks(200_000)
            ]
            chances, decisions = np.maximum(np.concatenate(parts), 1e-300), trials.decisions
            taken = chances[np.arange(len(chances)), decisions.action]
            # Where stopping was not the decider's to choose, only the side is scored.
            side = taken / chances[:, :SAMPLE].sum(axis=1)
            scored = decisions.free | (decisions.action != SAMPLE)
            trial.append(rows[decisions.trial[scored]])
            own.append(np.where(decisions.free, taken, side)[scored])
            lapsed.append(np.where(decisions.free, 1 / 3, (side + 1) / 3)[scored])
        self._trial, self._own, self._lapsed = map(np.concatenate, (trial, own, lapsed))
        self._count = len(data)

    def by_trial(self, lapse: float) -> Floats:
        chances = np.maximum((1 - lapse) * self._own + lapse * self._lapsed, 1e-12)
        return np.bincount(self._trial, np.log(chances), self._count).astype(float)

    def best_lapse(self, used: Bools | slice = slice(None)) -> float:
        if self._fixed is not None:
            return self._fixed

        def loss(lapse: float) -> float:
            return -float(self.by_trial(lapse)[used].sum())

        return float(minimize_scalar(loss, bounds=(0, _HIGHEST_LAPSE), options={"xatol": 1e-6}).x)

    def held_out(self, fold: Ints) -> Floats:
        return np.sum(
            [self.by_trial(self.best_lapse(fold != k)) * (fold == k) for k in np.unique(fold)],
            axis=0,
        )

    def estimate(self, lapse: float) -> dict[str, Any]:
        """With its profile-likelihood interval."""
        if self._fixed is not None:
            return dict.fromkeys(("estimate", "low", "high"), lapse)
        floor = self.by_trial(lapse).sum() - Z95**2 / 2

        def margin(each: float) -> float:
            return float(self.by_trial(each).sum() - floor)

        low, high = (
            end if margin(end) > 0 else brentq(margin, lapse, end) for end in (0, _HIGHEST_LAPSE)
        )
        return {"estimate": lapse, "low": float(low), "high": float(high)}
