"""Where the optimum stops, on the triangle of beliefs of a task with three hidden states.

A trial reaches only some beliefs, so for a picture the same backup runs on an even grid of them,
with values between its points interpolated.
"""

import numpy as np
from scipy import sparse
from scipy.spatial import Delaunay

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.normative.active import backup

_DIVISIONS = 150
# Where each hidden state is certain. Equal sides make the mesh the same in any order of the states.
CORNERS = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])


def values_on_the_triangle(task: ActiveTask, step: int) -> tuple[Floats, Floats]:
    """The grid's beliefs, and the value of each action at each after `step` samples."""
    if len(task.pay) != 3:
        raise InputError(f"the triangle needs 3 hidden states, but this task has {len(task.pay)}")
    if len(task.limited):
        raise InputError("the triangle cannot show a task whose sources can be used up")
    first, upper = np.triu_indices(_DIVISIONS + 1)
    beliefs = np.column_stack([first, upper - first, _DIVISIONS - upper]) / _DIVISIONS
    pay, moves, later = beliefs @ task.pay, _transitions(task, beliefs), None
    is_open = np.ones((len(beliefs), len(task.sources)), bool)
    for now in range(task.deadline, step - 1, -1):
        layer = backup.Layer(now, pay, None if now == task.deadline else moves, is_open)
        values, later = backup.backed_up(task, layer, later, np.zeros(1), 0)
    return beliefs, values[:, :, 0]


def _transitions(task: ActiveTask, beliefs: Floats) -> sparse.csr_array:
    mesh, sources = Delaunay(beliefs @ CORNERS), len(task.sources)
    rows, columns, weights = [], [], []
    for outcome, source in enumerate(task.source_of):
        joint = beliefs * task.chances[:, outcome]
        before = np.flatnonzero(chance := joint.sum(axis=1))
        after = joint[before] / chance[before, None]
        after = (after * (1 - 3e-9) + 1e-9) @ CORNERS  # so that rounding leaves none outside
        simplex = mesh.find_simplex(after)
        to_shares = mesh.transform[simplex]
        shares = np.einsum("nij,nj->ni", to_shares[:, :2], after - to_shares[:, 2])
        shares = np.column_stack([shares, 1 - shares.sum(axis=1)])
        rows.append(np.repeat(before * sources + source, 3))
        columns.append(mesh.simplices[simplex].ravel())
        weights.append((shares * chance[before, None]).ravel())
    places = np.concatenate(rows), np.concatenate(columns)
    return sparse.csr_array(
        (np.concatenate(weights), places), (len(beliefs) * sources, len(beliefs))
    )
