"""The kinds of array that the whole package passes around, and its unit of evidence."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

LN10 = math.log(10)  # evidence is in log10 units
