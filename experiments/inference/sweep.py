"""Inverting many small matrices. LAPACK takes ten times as long, most of it between them."""

from hetevidence_gym.compiling import compiler
from hetevidence_gym.evidence import Floats


@compiler(nogil=True, error_model="numpy")
def sweep(matrices: Floats, pivots: Floats) -> None:
    """Gauss-Jordan elimination in place. Positive definite matrices need no exchange of rows."""
    count, size = pivots.shape
    for index in range(count):
        matrix = matrices[index]
        for k in range(size):
            pivot = pivots[index, k] = matrix[k, k]
            matrix[k, k] = 1
            for column in range(size):
                matrix[k, column] /= pivot
            for row in range(size):
                if row != k:
                    factor, matrix[row, k] = matrix[row, k], 0
                    for column in range(size):
                        matrix[row, column] -= factor * matrix[k, column]
