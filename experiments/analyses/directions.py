"""Random directions in a network's state, as controls for a chosen one."""

from collections.abc import Callable

import numpy as np
from scipy.stats import ortho_group

from hetevidence_gym.evidence import Floats

Turn = Callable[[Floats], Floats]


def random_turn(states: Floats, rng: np.random.Generator, as_states_vary: bool = True) -> Turn:
    """A function that points moves elsewhere. Each keeps its length, and equal ones stay equal.

    Most directions are ones in which the state never moves, so that nothing reads them. With
    `as_states_vary`, directions are drawn from the covariance of `states`: a harder control.
    """
    units = states.shape[1]
    matrix = (
        ortho_group.rvs(units, random_state=rng) if units > 1 else rng.choice([-1.0, 1], (1, 1))
    )
    if as_states_vary:
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(states.T)))
        matrix = matrix @ (axes * np.sqrt(variances.clip(0))).T

    def turn(moves: Floats) -> Floats:
        turned = moves @ matrix
        wanted, found = (np.linalg.norm(each, axis=-1, keepdims=True) for each in (moves, turned))
        return np.asarray(turned * wanted / np.maximum(found, 1e-30))

    return turn
