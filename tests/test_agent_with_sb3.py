"""What users of SB3 and torch do to an agent."""

import io

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, LogEveryNTimesteps
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecNormalize
from test_agent import ID, small, weights
from torch.nn.utils import prune

from hetevidence_gym import InputError, Task
from hetevidence_gym.agents import GruPolicy, HetEvidenceVecEnv, RecurrentA2C
from hetevidence_gym.experiments import analyses, evaluate


def saved(model):
    model.save(file := io.BytesIO())
    return file


class Blind(GruPolicy):
    def extract_features(self, *arguments):
        return 0 * super().extract_features(*arguments)


def test_a_subclass_is_obeyed_in_learning_and_in_acting():
    model = RecurrentA2C(Blind, ID, seed=0, hidden_size=4, batch_episodes=8)
    before = model.policy.gru.weight_ih_l0.clone()
    assert torch.equal(before, model.learn(200).policy.gru.weight_ih_l0)
    states = model.predict(np.eye(8)[:2])[1][0][0]
    np.testing.assert_array_equal(*states)


def test_a_hook_on_the_cell_is_obeyed():
    model, silenced = small(batch_episodes=8), torch.tensor([0.0] + [1] * 7)
    model.policy.gru.register_forward_hook(
        lambda _, __, out: (out[0] * silenced, out[1] * silenced)
    )
    before = model.policy.gru.weight_hh_l0.clone()
    changed = before != model.learn(200).policy.gru.weight_hh_l0
    assert not changed[:, 0].any()
    assert changed[:, 1].any()
    assert not analyses.replay(model, evaluate(model, Task(), 20).trials, Task())["h0"].any()


def test_a_hook_on_a_head_is_obeyed_on_the_fast_path():
    model = small(exploring_share=0)
    model.policy.action_net.register_forward_hook(lambda _, __, out: out - torch.tensor([0, 0, 50]))
    assert model.uses_native_env
    assert {update["mean_length"] for update in model.learn(200).learning_curve} == {1}


def test_a_pruned_cell_trains_and_reloads():
    model = small(batch_episodes=8)
    prune.l1_unstructured(model.policy.gru, "weight_hh_l0", 0.5)
    loaded = RecurrentA2C.load(saved(model.learn(200)), ID)
    pd.testing.assert_frame_equal(*(evaluate(each, Task(), 50).trials for each in (model, loaded)))
    assert (loaded.learn(100).policy.gru.weight_hh_l0 == 0).float().mean() == 0.5

    # Removing a pruning reorders the parameters, which must make no difference.
    plain, reordered = small(), small()
    prune.remove(prune.identity(reordered.policy.gru, "weight_ih_l0"), "weight_ih_l0")
    assert reordered.uses_native_env
    assert plain.learn(300).learning_curve == reordered.learn(300).learning_curve


@pytest.mark.parametrize("first", [lambda env: env, Monitor])
@pytest.mark.parametrize("second", [lambda env: env, Monitor])
def test_a_curriculum_changes_what_is_trained_on(first, second):
    class Curriculum(BaseCallback):
        def _on_step(self):
            if self.n_calls == 200:
                self.model.set_env(second(gym.make(ID, reward=100)))
            return True

    model = small(first(gym.make(ID))).learn(600, Curriculum())
    assert model.learning_curve[0]["mean_return"] < 1 < 20 < model.learning_curve[-1]["mean_return"]


def test_a_single_update_moves_the_weights_and_leaves_evaluation_mode():
    model = small()
    before = weights(model)
    model.predict(np.zeros(8))
    assert len(model.learn(1).learning_curve) == 1
    assert (weights(model) - before).abs().max() == pytest.approx(
        model.settings.learning_rate, rel=0.01
    )
    assert model.policy.training


def test_a_lowered_start_never_anneals_upwards():
    built = small(preset="study", learning_rate=1e-6, ent_coef=0)
    loaded = RecurrentA2C.load(saved(small(preset="study")), learning_rate=1e-6, ent_coef=0)
    for model in (built, loaded):
        assert (model.settings.learning_rate_at(0.9), model.settings.ent_coef_at(0.9)) == (1e-6, 0)
    assert small(learning_rate=1e-6, final_learning_rate=1e-3).settings.final_learning_rate == 1e-3


def test_loading_with_other_arguments():
    file = saved(small(learning_rate=lambda left: 0.01 * left**2))
    with pytest.warns(UserWarning, match="your own rate schedule"):
        study = RecurrentA2C.load(file, preset="study").settings
    assert (study.learning_rate, study.vf_coef, study.hidden_size) == (1e-3, 0.05, 8)
    again = RecurrentA2C.load(file, None, "auto", {"lr_schedule": lambda _: 0.5}, force_reset=False)
    assert again.lr_schedule(0.3) == 0.5
    for arguments, message in (
        ({"learning_rat": 0.1}, "Did you mean 'learning_rate'"),
        ({"gamma": 7}, "^gamma must be"),
        ({"hidden_size": 9}, "does not fit the hidden_size given"),
        ({"policy_kwargs": {"net_ark": []}}, "does not fit the policy_kwargs given"),
    ):
        with pytest.raises(InputError, match=message):
            RecurrentA2C.load(saved(small()), **arguments)


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
def test_the_log_has_raw_returns_and_the_success_rate(wrap, tmp_path):
    model = small(wrap(HetEvidenceVecEnv(8, cost=0, deadline=3, reward=100)))
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(1_000, LogEveryNTimesteps(40))
    log = pd.read_csv(tmp_path / "progress.csv").dropna(subset="rollout/ep_rew_mean")
    assert len(log) > 15
    assert log["rollout/ep_rew_mean"].tolist() == pytest.approx(100 * log["rollout/success_rate"])


@pytest.mark.parametrize("envs", [1, 50, 500])
def test_checkpoints_come_as_often_as_asked(envs, tmp_path):
    model = small(HetEvidenceVecEnv(envs)).learn(3_200, CheckpointCallback(1_000 // envs, tmp_path))
    assert {each.name for each in tmp_path.iterdir()} == {
        f"rl_model_{steps}_steps.zip" for steps in (1_000, 2_000, 3_000)
    }
    assert torch.equal(weights(model), weights(small(HetEvidenceVecEnv(envs)).learn(3_200)))


def test_global_seeding_reproduces_a_run():
    def run(seed):
        set_random_seed(seed)
        return weights(small(seed=None).learn(500))

    assert torch.equal(run(1), run(1))
    assert not torch.equal(run(1), run(2))
