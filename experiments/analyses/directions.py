"""Random directions in a network's state, as controls for a chosen one."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.stats import ortho_group

from hetevidence_gym.evidence import Floats

Turn = Callable[[Floats], Floats]


def random_turns(
    states: Floats, rng: np.random.Generator, count: int, as_states_vary: bool = True
) -> list[Turn]:
    """Functions that point moves elsewhere. Each keeps its length, and equal ones stay equal.

    Most directions are ones in which the state never moves, so that nothing reads them. With
    `as_states_vary`, directions are drawn from the covariance of `states`: a harder control.
    """
    units = states.shape[1]
    stretch = np.eye(units)
    if as_states_vary and count:
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(states.T)))
        stretch = (axes * np.sqrt(variances.clip(0))).T
    return [partial(_turned, _rotation(units, rng) @ stretch) for _ in range(count)]


def _rotation(units: int, rng: np.random.Generator) -> Floats:
    if units == 1:
        return rng.choice([-1.0, 1], (1, 1))
    return np.asarray(ortho_group.rvs(units, random_state=rng))


def _turned(matrix: Floats, moves: Floats) -> Floats:
    turned = moves @ matrix
    wanted, found = (np.sqrt(np.vecdot(each, each))[..., None] for each in (moves, turned))
    return np.asarray(turned * (wanted / np.maximum(found, 1e-30)))
