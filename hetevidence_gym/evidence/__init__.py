"""Sources of evidence, one class a file. docs/evidence.md shows how to add one."""

from hetevidence_gym.evidence.gaussian import GaussianEvidence
from hetevidence_gym.evidence.numbers import LN10, Bools, Floats, Ints
from hetevidence_gym.evidence.source import CONCLUSIVE_LOG10, Evidence
from hetevidence_gym.evidence.table import DependentTable, TableEvidence, WeightsEvidence
from hetevidence_gym.evidence.tokens import Tokens

__all__ = [
    "CONCLUSIVE_LOG10",
    "LN10",
    "Bools",
    "DependentTable",
    "Evidence",
    "Floats",
    "GaussianEvidence",
    "Ints",
    "TableEvidence",
    "Tokens",
    "WeightsEvidence",
]
