"""From draws of the coefficients to draws of what a user reads: means, effects and SDs."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import qr

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.fitting.layout import FreeParameter
from hetevidence_gym.experiments.fitting.model_fit import Solved
from hetevidence_gym.experiments.inference.hierarchy import SHARED

MEAN = "mean"
_MOST_ROWS = 100
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()


@dataclass(frozen=True, eq=False)
class ParameterDraws:
    """Of one parameter. The first axis of every array is the draw."""

    fit: Solved
    free: FreeParameter

    @cached_property
    def _coefficients(self) -> Floats:
        return self.fit.posterior.coefficients[:, self.free.coefficients]

    @cached_property
    def _sds(self) -> Floats:
        hierarchy = self.fit.problem.hierarchy
        return hierarchy.sds(self.fit.posterior.log_sds)[:, self.free.dimensions]

    @cached_property
    def _rows(self) -> tuple[Ints, Floats]:
        """Trials that stand for the design, and the share of it that each stands for."""
        columns = self.free.design.columns
        _, rows, counts = np.unique(columns.round(9), axis=0, return_index=True, return_counts=True)
        if len(rows) > _MOST_ROWS:
            spread = np.searchsorted(
                counts.cumsum() / counts.sum(), (np.arange(_MOST_ROWS) + 0.5) / _MOST_ROWS
            )
            spanning = qr(columns[rows].T, mode="r", pivoting=True)[1][: columns.shape[1]]
            counts = np.append(np.ones(len(spread)), np.full(len(spanning), 1e-3))
            rows = rows[np.append(spread, spanning)]
        return rows, counts / counts.sum()

    def _over_subjects(self, scaled: Floats) -> Floats:
        """The parameter on its reporting scale, at each node of the population."""
        value = self.free.value(scaled[:, None] + self._sds[:, :1] * _NODES)
        return np.asarray(self.free.parameter.to_scale(value))

    @cached_property
    def _by_row(self) -> Floats:
        """The mean over subjects, on the reporting scale."""
        scaled = self.free.design.columns[self._rows[0]] @ self._coefficients.T
        return np.column_stack([self._over_subjects(each) @ _NODE_WEIGHTS for each in scaled])

    @cached_property
    def mean(self) -> Floats:
        """Over trials and subjects."""
        return np.asarray(self.free.parameter.from_scale(self._by_row @ self._rows[1]))

    @cached_property
    def effects(self) -> dict[str, Floats]:
        """By term, as the formula has them. Where the transform bends, these fit the means best."""
        if self.free.terms is None or self.free.terms.columns.empty:
            return {}
        (rows, shares), terms = self._rows, self.free.terms.columns
        weighed = np.sqrt(shares)[:, None]
        matrix = np.column_stack([np.ones(len(rows)), terms.to_numpy()[rows]]) * weighed
        sizes = np.linalg.norm(matrix, axis=0)
        found = np.linalg.lstsq(matrix / sizes, self._by_row.T * weighed)[0] / sizes[:, None]
        return dict(zip([INTERCEPT, *terms], found, strict=True))

    @cached_property
    def sds(self) -> dict[str, tuple[Floats, int]]:
        """Across subjects, on the reporting scale, by term; and which SD each is of."""
        design, found = self.free.design, {}
        index = self.fit.problem.hierarchy.sd_index[self.free.dimensions]
        if index[0] == SHARED:
            return {}
        at_nodes = self._over_subjects(self._coefficients[:, 0])
        sd = np.sqrt((at_nodes - (at_nodes @ _NODE_WEIGHTS)[:, None]) ** 2 @ _NODE_WEIGHTS)
        found[INTERCEPT] = sd, int(index[0])
        for column, (term, per_unit) in enumerate(design.own_terms, start=1):
            if index[column] != SHARED:
                found[term] = (
                    sd * self._sds[:, column] / self._sds[:, 0] * per_unit,
                    int(index[column]),
                )
        return found

    @cached_property
    def prior_shares(self) -> Floats:
        """Each coefficient's variance as a share of its prior's. At 1 the data said nothing."""
        prior_sd = self.fit.problem.hierarchy.prior_sd[self.free.coefficients]
        return np.minimum(self._coefficients.var(axis=0) / prior_sd**2, 1)


def draws_by_parameter(fit: Solved) -> dict[str, ParameterDraws]:
    return {each.parameter.name: ParameterDraws(fit, each) for each in fit.problem.free}


def draw_table(by_parameter: dict[str, ParameterDraws]) -> pd.DataFrame:
    """`term` is "mean", a term of a formula, or "sd(term)" for an SD across subjects."""
    columns = {}
    for name, draws in by_parameter.items():
        columns[name, MEAN] = draws.mean
        columns |= {(name, term): each for term, each in draws.effects.items()}
        columns |= {(name, f"sd({term})"): each for term, (each, _) in draws.sds.items()}
    values = np.array(list(columns.values()))
    keys = pd.DataFrame(list(columns), columns=["parameter", "term"])
    table = keys.loc[keys.index.repeat(values.shape[1])].reset_index(drop=True)
    table.insert(0, "draw", np.tile(np.arange(values.shape[1]), len(keys)))
    return table.assign(value=values.ravel())


def as_inference_data(by_parameter: dict[str, ParameterDraws], chains: int) -> Any:
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            import arviz  # it announces its next version
    except ImportError:
        raise InputError('to_arviz needs: pip install "hetevidence-gym[nuts]"') from None
    groups = draw_table(by_parameter).groupby(["parameter", "term"], sort=False)["value"]
    posterior = {
        name if term == MEAN else f"{name}: {term}": values.to_numpy().reshape(chains, -1)
        for (name, term), values in groups
    }
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(posterior=posterior)
    return arviz.from_dict({"posterior": posterior})
