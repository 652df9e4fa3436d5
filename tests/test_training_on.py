"""Training a network that is already trained, and changing its settings in between."""

import io

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecMonitor
from test_agent import ID, small, weights
from torch.utils._python_dispatch import TorchDispatchMode

from hetevidence_gym import InputError, Task
from hetevidence_gym.agents import Cell, HetEvidenceVecEnv, RecurrentA2C
from hetevidence_gym.experiments import evaluate

TASK = Task(cost=0.02, deadline=10)


def regret(model, task=TASK):
    return evaluate(model, task, 10_000, greedy=True).regret


@pytest.fixture(scope="module")
def saved():
    model = RecurrentA2C("GruPolicy", gym.make(ID, task=TASK), seed=0, episodes=500_000).learn()
    model.save(file := io.BytesIO())
    return file


def loaded(saved, task=TASK, **arguments):
    return RecurrentA2C.load(saved, gym.make(ID, task=task), **arguments)


def test_no_steps_change_nothing(saved):
    assert torch.equal(weights(loaded(saved).learn(0)), weights(loaded(saved)))


@pytest.mark.parametrize("steps", [2_000, 100_000])
def test_training_on_does_no_harm_unless_it_restarts(steps, saved):
    before = regret(loaded(saved))
    assert regret(loaded(saved).learn(steps)) < before + 0.0005
    assert regret(loaded(saved).learn(steps, restart=True)) > before + 0.0005


@pytest.mark.parametrize(
    "source", [lambda saved: saved, lambda saved: loaded(saved).get_parameters()]
)
def test_parameters_bring_their_history(source, saved):
    model = RecurrentA2C("GruPolicy", gym.make(ID, task=TASK), seed=1)
    model.set_parameters(source(saved))
    assert regret(model.learn(2_000)) < regret(loaded(saved)) + 0.0005


def test_another_task_is_still_learned(saved):
    other = Task(cost=0.005)
    assert regret(loaded(saved, other).learn(300_000), other) < regret(loaded(saved), other) / 4


def log_of(model, steps, folder):
    model.set_logger(configure(str(folder), ["csv"]))
    model.learn(steps)
    return pd.read_csv(folder / "progress.csv")


def test_a_rate_or_bonus_that_is_given_is_the_one_used(saved, tmp_path):
    model = loaded(saved)
    model.ent_coef, model.learning_rate = 0.3, 0.002
    log = log_of(model, 30_000, tmp_path / "set")
    assert (set(log["train/ent_coef"]), set(log["train/learning_rate"])) == ({0.3}, {0.002})
    log = log_of(loaded(saved, learning_rate=0.002), 30_000, tmp_path / "loaded")
    assert log["train/learning_rate"][0] == 0.002 > log["train/learning_rate"].iloc[-1]


def test_every_setting_is_an_attribute():
    model = small()
    model.gamma, model.adam_beta1, model.recurrent_noise = 0.9, 0.5, 0.1
    assert (model.settings.gamma, model.gamma, model.policy.lstm_actor.noise) == (0.9, 0.9, 0.1)
    assert model.policy.optimizer.param_groups[0]["betas"][0] == 0.5
    for name, value in (("hidden_size", 9), ("ent_coef", -1)):
        with pytest.raises(InputError, match=name):
            setattr(model, name, value)


def test_verbose_can_be_turned_on_and_off(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path))
    model = small().learn(100)
    for model.verbose in (1, 0):
        model.learn(100)
        assert ("ep_rew_mean" in capsys.readouterr().out) == model.verbose


def test_the_log_has_every_update(tmp_path):
    model = RecurrentA2C("GruPolicy", ID, hidden_size=4, seed=0)
    assert len(log_of(model, 50_000, tmp_path)) == len(model.learning_curve) > 200


@pytest.mark.slow
def test_many_envs_waste_no_steps():
    model = RecurrentA2C("GruPolicy", VecMonitor(HetEvidenceVecEnv(256, task=TASK)), seed=0)
    model.learn(300_000)
    assert model.experience.steps > 0.98 * model.num_timesteps
    assert evaluate(model, TASK, 10_000).regret < 0.02  # 32 envs give .013


def test_episodes_that_never_end_are_cut_short_and_learned_from(monkeypatch):
    monkeypatch.setattr("hetevidence_gym.agents.general_rollout.row_budget", lambda _: 100)
    model = small(VecMonitor(HetEvidenceVecEnv(4, min_samples=900)))
    assert [each["mean_length"] for each in model.learn(300).learning_curve] == [25] * 3


def test_noise_can_be_turned_on_while_episodes_are_under_way():
    class TurnOn(BaseCallback):
        def _on_rollout_end(self):
            self.model.recurrent_noise = 0.1

        def _on_step(self):
            return True

    model = small(VecMonitor(HetEvidenceVecEnv(16))).learn(1_000, TurnOn())
    assert model.experience.steps > 500


class LikeAnAppleGpu(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        result = function(*arguments, **(named or {}))
        assert getattr(result, "dtype", None) != torch.float64, function
        return result


def test_training_needs_nothing_that_mps_lacks(monkeypatch):
    for name in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(torch.nn.utils.clip_grad, name, lambda *_: False)
    space = gym.spaces.Box(0, 1, (8,), np.float64)
    doubles = gym.wrappers.TransformObservation(gym.make(ID), np.float64, space)
    model = small(doubles, batch_episodes=8)
    before = weights(model)
    with LikeAnAppleGpu():
        model.learn(100)
        Cell(model).step(np.zeros((1, 8)), np.zeros((1, 8)))
    assert not torch.equal(before, weights(model))
