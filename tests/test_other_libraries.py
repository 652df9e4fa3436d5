"""Not in CI. Run `pip install torchrl "minari[create,hdf5]" skrl tianshou` first."""

import gymnasium as gym
import numpy as np
import pytest

import hetevidence_gym  # noqa: F401

IDS = [f"HetEvidence{name}-v0" for name in ("", "Active", "Blocks")]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.parametrize("name", IDS),
]


def test_torchrl(name):
    envs = pytest.importorskip("torchrl.envs")
    env = envs.GymEnv(name)
    envs.check_env_specs(env)
    assert env.rollout(200, break_when_any_done=False)["next", "done"].any()


def test_minari(name, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gym.make(name), record_infos=True)
    for seed in range(5):
        env.reset(seed=seed)
        while not env.step(env.action_space.sample())[2]:
            pass
    episodes = list(env.create_dataset("trials-v0"))
    assert len(episodes) == 5
    assert all(each.infos["target"][0] == -1 and each.infos["target"][-1] >= 0 for each in episodes)


def test_skrl(name):
    wrappers, torch = pytest.importorskip("skrl.envs.wrappers.torch"), pytest.importorskip("torch")
    env = wrappers.wrap_env(gym.make_vec(name, 8))
    env.reset()
    paid = sum(env.step(torch.zeros(8, 1, dtype=torch.int64))[1].sum() for _ in range(20))
    assert paid > 0


def test_tianshou(name):
    data, envs = pytest.importorskip("tianshou.data"), pytest.importorskip("tianshou.env")
    from tianshou.algorithm.algorithm_base import RandomActionPolicy

    vector = envs.DummyVectorEnv([lambda: gym.make(name)] * 4)
    policy = RandomActionPolicy(gym.make(name).action_space)
    collector = data.Collector(policy, vector, data.VectorReplayBuffer(4_000, 4))
    collected = collector.collect(n_episode=20, random=True, reset_before_collect=True)
    assert collected.n_collected_episodes == 20 and np.isfinite(collected.returns).all()
