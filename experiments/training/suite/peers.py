"""Stock SB3 agents, and their settings.

The stock defaults suit long episodes and dense rewards. Here every peer gets the native vector
env and a rate that falls to 0, as our own agent does. benchmarks/tune_peers.py chose the
settings that it lists.
"""

import copy
from dataclasses import dataclass
from typing import Any

from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule
from torch.nn import Tanh

from hetevidence_gym.agents import HetEvidenceVecEnv, RecurrentA2C
from hetevidence_gym.task import Task
from hetevidence_gym.wrappers import SufficientState


@dataclass(frozen=True)
class Learner:
    algorithm: Any
    policy: str
    envs: int
    settings: dict[str, Any]
    wrappers: tuple[type, ...] = (SufficientState,)

    def build(self, task: Task, seed: int) -> BaseAlgorithm:
        env = HetEvidenceVecEnv(self.envs, self.wrappers, task=task)
        settings = copy.deepcopy(self.settings)  # A2C writes into its policy_kwargs
        if "learning_rate" in settings:
            settings["learning_rate"] = LinearSchedule(settings["learning_rate"], 0.0, 1.0)
        model: BaseAlgorithm = self.algorithm(self.policy, env, seed=seed, device="cpu", **settings)
        model.set_logger(Logger(None, []))
        return model


_ON_POLICY = {"gamma": 1.0, "ent_coef": 0.003, "n_steps": 16}
_PPO = _ON_POLICY | {"learning_rate": 0.01, "gae_lambda": 0.8, "batch_size": 512, "n_epochs": 3}
_A2C = _ON_POLICY | {"learning_rate": 0.01, "gae_lambda": 0.95, "use_rms_prop": False}
_RECURRENT_PPO = _ON_POLICY | {
    "learning_rate": 0.002,
    "gae_lambda": 0.95,
    "batch_size": 512,
    "n_epochs": 2,
    "policy_kwargs": {"lstm_hidden_size": 64, "net_arch": [32]},
}
_DQN = {
    "learning_rate": 0.005,
    "gamma": 0.99,
    "buffer_size": 200_000,
    "learning_starts": 2_000,
    "batch_size": 256,
    "train_freq": 1,
    "target_update_interval": 5_000,
    "exploration_fraction": 0.3,
    "exploration_final_eps": 0.0,
    # The sufficient state is unbounded. With ReLU, DQN's default, it learns to sample for ever.
    "policy_kwargs": {"activation_fn": Tanh},
}

LEARNERS = {
    "RecurrentPPO": Learner(RecurrentPPO, "MlpLstmPolicy", 128, _RECURRENT_PPO, wrappers=()),
    "MaskablePPO": Learner(MaskablePPO, "MlpPolicy", 64, _PPO),
    "PPO": Learner(PPO, "MlpPolicy", 64, _PPO),
    "DQN": Learner(DQN, "MlpPolicy", 32, _DQN),
    "A2C": Learner(A2C, "MlpPolicy", 32, _A2C),
    "RecurrentA2C": Learner(RecurrentA2C, "GruPolicy", 1, {}, wrappers=()),
}
