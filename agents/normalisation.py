"""What `VecNormalize` did to an agent's observations, in a form that can be stored with it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecNormalize


@dataclass(frozen=True)
class Normalisation:
    mean: list[Any]
    sd: list[Any]
    limit: float

    @classmethod
    def of(cls, env: VecNormalize) -> "Normalisation | None":
        if not env.norm_obs:
            return None
        moments: Any = env.obs_rms
        limit = min(float(env.clip_obs), float(np.finfo(np.float32).max))  # JSON has no infinity
        return cls(moments.mean.tolist(), np.sqrt(moments.var + env.epsilon).tolist(), limit)

    def normalize_obs(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        scores = (observations - np.array(self.mean)) / np.array(self.sd)
        return scores.clip(-self.limit, self.limit).astype(np.float32)
