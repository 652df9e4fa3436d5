"""A trained network, scored on a lab's trials. Only its lapse is fitted."""

from typing import Any

import numpy as np
from scipy.optimize import brentq, minimize_scalar

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.evaluation.replay import replay
from hetevidence_gym.experiments.trials.dataset import Dataset
from hetevidence_gym.experiments.trials.intervals import Z95
from hetevidence_gym.task import SAMPLE

_HIGHEST_LAPSE = 0.9


class ReplayedNetwork:
    """An action's chance is linear in the lapse: `own` at 0, and `lapsed` at 1."""

    def __init__(self, agent: Any, data: Dataset) -> None:
        trial, own, lapsed = [], [], []
        for rows, trials in data.parts.values():
            columns = ["p_a", "p_b", "p_sample"]
            blocks = [
                replay(agent, each, trials.task, hidden=False)[columns]
                for each in trials.blocks(200_000)
            ]
            chances, decisions = np.maximum(np.concatenate(blocks), 1e-300), trials.decisions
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

    def best_lapse(self, used: Any = slice(None)) -> float:
        def loss(lapse: float) -> float:
            return -float(self.by_trial(lapse)[used].sum())

        return float(minimize_scalar(loss, bounds=(0, _HIGHEST_LAPSE), options={"xatol": 1e-6}).x)

    def held_out(self, fold: Ints) -> float:
        return sum(
            float(self.by_trial(self.best_lapse(fold != k))[fold == k].sum())
            for k in np.unique(fold)
        )

    def estimate(self, lapse: float) -> dict[str, Any]:
        """With its profile-likelihood interval."""
        floor = self.by_trial(lapse).sum() - Z95**2 / 2

        def margin(each: float) -> float:
            return float(self.by_trial(each).sum() - floor)

        low, high = (
            end if margin(end) > 0 else brentq(margin, lapse, end) for end in (0, _HIGHEST_LAPSE)
        )
        inside = 1e-5 < lapse < _HIGHEST_LAPSE - 1e-5
        return {
            "estimate": lapse,
            "low": float(low),
            "high": float(high),
            "identified": inside and high - low < 0.2,
        }
