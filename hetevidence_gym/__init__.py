"""When should an agent stop gathering evidence of uneven quality? Importing registers the env."""

from pathlib import Path as _Path

import gymnasium as _gymnasium

from hetevidence_gym import suite
from hetevidence_gym.actions import CHOOSE_A, CHOOSE_B, SAMPLE
from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.cues import Cues
from hetevidence_gym.task import Task

__version__ = "0.4.0"
__all__ = [
    "CHOOSE_A",
    "CHOOSE_B",
    "SAMPLE",
    "ActiveTask",
    "BlockTask",
    "Cues",
    "InputError",
    "Task",
    "suite",
]

# In a checkout the subpackages lie beside this folder; a wheel puts them inside it.
if not (_Path(__file__).parent / "agents").is_dir():
    __path__.append(str(_Path(__file__).parent.parent))

for _name, _kind in {"": None, "Cued": "cued", "Active": "active", "Blocks": "blocks"}.items():
    _gymnasium.register(
        f"HetEvidence{_name}-v0",
        entry_point="hetevidence_gym.env:HetEvidenceEnv",
        vector_entry_point="hetevidence_gym.vector:HetEvidenceVectorEnv",
        kwargs={"kind": _kind} if _kind else {},
    )
suite.register()
