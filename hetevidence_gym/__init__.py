"""When should an agent stop gathering evidence of uneven quality? Importing registers the env."""

from hetevidence_gym import interrupts as _interrupts  # noqa: F401

# isort: split
from pathlib import Path as _Path

import gymnasium as _gymnasium

from hetevidence_gym import suite
from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.task import CHOOSE_A, CHOOSE_B, SAMPLE, Task

__version__ = "0.3.0"
__all__ = [
    "CHOOSE_A",
    "CHOOSE_B",
    "SAMPLE",
    "ActiveTask",
    "BlockTask",
    "InputError",
    "Task",
    "suite",
]

# In a checkout the subpackages lie beside this folder; a wheel puts them inside it.
if not (_Path(__file__).parent / "agents").is_dir():
    __path__.append(str(_Path(__file__).parent.parent))

_gymnasium.register(
    "HetEvidence-v0",
    entry_point="hetevidence_gym.env:HetEvidenceEnv",
    vector_entry_point="hetevidence_gym.vector:HetEvidenceVectorEnv",
)
_gymnasium.register(
    "HetEvidenceCued-v0",
    entry_point="hetevidence_gym.cued_env:HetEvidenceCuedEnv",
    vector_entry_point="hetevidence_gym.cued_env:HetEvidenceCuedVectorEnv",
)
_gymnasium.register(
    "HetEvidenceActive-v0",
    entry_point="hetevidence_gym.active.env:HetEvidenceActiveEnv",
    vector_entry_point="hetevidence_gym.active.env:HetEvidenceActiveVectorEnv",
)
_gymnasium.register(
    "HetEvidenceBlocks-v0",
    entry_point="hetevidence_gym.blocks.env:HetEvidenceBlocksEnv",
    vector_entry_point="hetevidence_gym.blocks.env:HetEvidenceBlocksVectorEnv",
)
suite.register()
