"""The env that plays a task, whichever its kind."""

from typing import Any

from hetevidence_gym.active.env import HetEvidenceActiveEnv, HetEvidenceActiveVectorEnv
from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.env import HetEvidenceBlocksEnv, HetEvidenceBlocksVectorEnv
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.cued_env import HetEvidenceCuedEnv, HetEvidenceCuedVectorEnv
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.task import ACTIVE_KEYS, BLOCK_KEYS
from hetevidence_gym.vector import HetEvidenceVectorEnv

_PLAIN = HetEvidenceEnv, HetEvidenceVectorEnv
_CUED = HetEvidenceCuedEnv, HetEvidenceCuedVectorEnv
_ACTIVE = HetEvidenceActiveEnv, HetEvidenceActiveVectorEnv
_BLOCKS = HetEvidenceBlocksEnv, HetEvidenceBlocksVectorEnv
SCALAR_ENVS, VECTOR_ENVS = zip(_PLAIN, _CUED, _ACTIVE, _BLOCKS, strict=True)


def _classes(arguments: dict[str, Any]) -> tuple[Any, Any]:
    if "conditions" in arguments:
        return _CUED
    if isinstance(arguments.get("task"), ActiveTask) or ACTIVE_KEYS & arguments.keys():
        return _ACTIVE
    if isinstance(arguments.get("task"), BlockTask) or BLOCK_KEYS & arguments.keys():
        return _BLOCKS
    return _PLAIN


def scalar_env(**arguments: Any) -> Any:
    return _classes(arguments)[0](**arguments)


def native_env(*positional: Any, **arguments: Any) -> Any:
    return _classes(arguments)[1](*positional, **arguments)
