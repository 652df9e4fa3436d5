"""Maximum likelihood when all trials share their coefficients."""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.fitting.problem import Optimum, Problem

TOLERANCE = 0.003  # of log likelihood
_ON_THE_KINK_LOG10 = 1e-3
_MOST_ROUNDS, _STEPS_A_ROUND = 12, 15


def inverse(information: Floats) -> Floats:
    """Coefficients differ in scale by many powers of ten, so they are evened out first."""
    scale = np.sqrt(information.diagonal())
    even = information / np.outer(scale, scale) + 1e-12 * np.eye(len(scale))
    return np.asarray(np.linalg.inv(even) / np.outer(scale, scale))


def square_root(information: Floats) -> Floats:
    """Upper triangular."""
    scale = np.sqrt(information.diagonal())
    even = information / np.outer(scale, scale) + 1e-10 * np.eye(len(scale))
    return np.asarray(np.linalg.cholesky(even).T * scale)


class _Climb:
    """Remembers the best point that was tried, which a search need not end on."""

    def __init__(self, problem: Problem, used: Any) -> None:
        self._problem, self._used = problem, used
        self.height = -np.inf
        self.free = np.ones(len(problem.low), bool)

    def at(self, point: Floats) -> tuple[float, Floats]:
        problem, point = self._problem, point.clip(self._problem.low, self._problem.high)
        if self.height > -np.inf and np.array_equal(point, self.point):
            return self.height, self.gradient
        by_trial, scores = problem.evaluate(point, used=self._used)
        scores = problem.by_coefficient(scores)
        height, gradient = float(by_trial.sum()), scores.sum(axis=0)
        if height > self.height:
            self.point: Floats = point
            self.gradient: Floats = gradient
            self.height, self.by_trial, self.information = height, by_trial, scores.T @ scores
        return height, gradient

    def round(self, tolerance: float) -> bool:
        """SLSQP, in coordinates in which the trials' information is the identity, as it assumes."""
        problem, origin, base = self._problem, self.point, self.height
        free, information = self.free, self.information + np.diag(problem.step_precision)
        axes = np.zeros((len(origin), free.sum()))
        axes[free] = solve_triangular(
            square_root(information[np.ix_(free, free)]), np.eye(free.sum())
        )
        lengths = np.tile(np.linalg.norm(axes[free], axis=1), 2)
        walls = np.vstack([axes[free], -axes[free]]) / lengths[:, None]
        room = np.append((origin - problem.low)[free], (problem.high - origin)[free]) / lengths

        def loss(move: Floats) -> tuple[float, Floats]:
            height, gradient = self.at(origin + axes @ move)
            return base - height, -gradient @ axes

        inside = {"type": "ineq", "fun": lambda move: room + walls @ move, "jac": lambda _: walls}
        options = {"maxiter": _STEPS_A_ROUND, "ftol": tolerance}
        start = np.zeros(free.sum())
        ended = minimize(loss, start, jac=True, method="SLSQP", constraints=inside, options=options)
        return bool(ended.success)

    def settle(self, tolerance: float) -> bool:
        for _ in range(_MOST_ROUNDS):
            before = self.height
            converged = self.round(tolerance)
            # After a long way, the coordinates that the round began with no longer fit.
            if self.height - before < tolerance * (300 if converged else 10):
                return True
        return False


def maximise(
    problem: Problem, start: Floats, used: Any = None, tolerance: float = TOLERANCE
) -> Optimum:
    """Never ends below `start`. `used` marks the trials that count."""
    climb = _Climb(problem, used)
    climb.at(start)
    settled = climb.settle(tolerance)
    # |lead + bias| has a kink at a bias of 0. A peak there would stall the other coefficients.
    is_bias = np.array([each.key == ("bias_log10", INTERCEPT) for each in problem.coefficients])
    if (np.abs(climb.point[is_bias]) < _ON_THE_KINK_LOG10).any():
        climb.free = ~is_bias
        settled = climb.settle(tolerance)
    covariance = inverse(climb.information + np.diag(problem.range_precision))
    return Optimum(problem, climb.point, climb.height, climb.by_trial, covariance, settled)
