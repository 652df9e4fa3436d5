import io
import json
import pickle
import tempfile
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    EvalCallback,
    StopTrainingOnMaxEpisodes,
)
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecMonitor

from hetevidence_gym import InputError, Task
from hetevidence_gym.agents import GruPolicy, HetEvidenceVecEnv, RecurrentA2C, kernels, load_agent
from hetevidence_gym.agents.batch import Losses, advantages, backpropagate
from hetevidence_gym.agents.exploring import Exploring
from hetevidence_gym.agents.general_rollout import GeneralRollout, draw_actions
from hetevidence_gym.agents.heads import FusedHeads, TorchHeads
from hetevidence_gym.agents.native_rollout import NativeRollout
from hetevidence_gym.agents.policy import CELLS
from hetevidence_gym.agents.tree import Tree
from hetevidence_gym.experiments import evaluate
from hetevidence_gym.wrappers import SufficientState

ID = "HetEvidence-v0"


def small(env=None, **arguments):
    arguments = {"seed": 0, "hidden_size": 8, "batch_episodes": 32} | arguments
    return RecurrentA2C("GruPolicy", gym.make(ID) if env is None else env, **arguments)


def weights(model):
    return torch.cat([each.detach().ravel() for each in model.policy.parameters()])


@pytest.mark.parametrize("kind", CELLS.values())
@given(level_sizes=st.lists(st.integers(1, 6), min_size=1, max_size=6), seed=st.integers(0, 99))
def test_hand_written_backward_pass_equals_autograd(kind, level_sizes, seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    cell = kind(3, 21)
    tree, histories, above = Tree(cell), [], [-1]
    tree.start()
    for size in level_sizes:
        parents = rng.choice(above, size)
        inputs = (rng.normal(size=(size, 3)) * rng.choice([0, 1, 30], (size, 3))).astype(np.float32)
        above = np.arange(size) + len(histories)
        histories += [
            [*(histories[p] if p >= 0 else []), x] for p, x in zip(parents, inputs, strict=True)
        ]
        tree.grow(parents, inputs)
    expected = torch.stack([cell(torch.tensor(np.array(each)))[0][-1] for each in histories])
    found, pull = tree.outputs(), torch.randn(len(histories), 21)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    gradients = [torch.autograd.grad(each, cell.parameters(), pull) for each in (found, expected)]
    for ours, torchs in zip(*gradients, strict=True):
        assert (ours - torchs).abs().max() <= 1e-5 + 1e-4 * torchs.abs().max()


def test_fused_heads_equal_autograd():
    policy, states = small().learn(500).policy, torch.randn(2_500, 8, requires_grad=True)
    results, pull = [], torch.randn(2_500, 4)
    for heads in (FusedHeads(policy), TorchHeads(policy)):
        heads.start()
        acting = np.vstack([heads.logits(each.detach().numpy()) for each in states.split(700)])
        outputs = torch.column_stack(heads.outputs(states))
        wanted = [states, *(p for name, p in policy.named_parameters() if "lstm" not in name)]
        results.append([acting, outputs, *torch.autograd.grad(outputs, wanted, pull)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_actions_are_drawn_from_the_softmax():
    logits = np.tile(np.log([0.1, 0.2, 0.7]) + 3, (100_000, 1))
    shares = np.bincount(draw_actions(logits, np.random.default_rng(0))) / 100_000
    assert shares == pytest.approx([0.1, 0.2, 0.7], abs=0.006)
    actions, uniform = np.empty(1_000, np.intp), (np.arange(1_000) + 0.5) / 1_000
    logits = (np.log([[1, 1, 1, 1, 1], [0.1, 0.2, 0.4, 0.05, 0.25]]) + 3).astype(np.float32)
    kernels.draw_actions(logits, np.ones(1_000, np.intp), uniform, logits.copy(), actions)
    assert np.bincount(actions).tolist() == [100, 200, 400, 50, 250]


@pytest.mark.parametrize("path", ["native", "general"])
def test_loss_is_the_studys_episode_by_episode(path):
    model, rng, exploring = small(), np.random.default_rng(0), Exploring(0.3, 3)
    if path == "native":
        batch = NativeRollout(Task(), model.policy, rng, 1).collect(200, exploring)
        assert len(batch.values) < len(batch.action)
    else:
        env = HetEvidenceVecEnv(7, max_episode_steps=2)
        env.seed(1)
        batch = GeneralRollout(env, model.policy, rng).collect(70, lambda _: True, exploring)
        assert batch.episodes == 70
    logits, values = (each.detach().requires_grad_() for each in (batch.logits * 50, batch.values))
    advantage = advantages(batch, batch.reward, values.detach().numpy().astype(float), 1.0, 1.0)
    weights = Losses(policy=1, value=0.05, entropy=-0.3, barrier=0.1)
    losses = backpropagate(replace(batch, logits=logits, values=values), advantage, weights)

    expected, truncated = 0, 0
    for episode in range(batch.episodes):
        rows = np.flatnonzero(batch.episode == episode)
        cut = batch.action[rows[-1]] == 2
        truncated += cut
        tail = values[batch.next_node[rows[-1]]].item() if cut else 0
        assert (batch.action[rows[~batch.chosen[rows]]] == 2).all()
        assert batch.outcomes.explored[episode] != batch.chosen[rows[0]]
        for index, row in enumerate(rows):
            if not batch.chosen[row]:
                continue
            policy = torch.distributions.Categorical(logits=logits[batch.node[row]])
            error = batch.reward[rows[index:]].sum() + tail - values[batch.node[row]]
            gain = policy.logits[batch.action[row]] * error.detach()
            gain += 0.1 * policy.logits.mean()
            expected -= (gain - 0.05 * error**2 + 0.3 * policy.entropy()) / batch.episodes
    assert 0.15 < batch.outcomes.explored.mean() < 0.45
    assert bool(truncated) == (path == "general")
    assert np.dot(losses, weights) == pytest.approx(expected.item(), abs=1e-5)
    gradients = torch.autograd.grad(expected, (logits, values))
    torch.testing.assert_close((logits.grad, values.grad), gradients, atol=1e-6, rtol=1e-4)


def test_training_comes_near_the_optimum():
    task = Task(cost=0.03, deadline=6)
    model = RecurrentA2C("GruPolicy", gym.make(ID, **task.to_dict()), seed=0).learn(3_000_000)
    assert model.uses_native_env
    assert evaluate(model, task, 20_000).regret < 0.005
    assert evaluate(model, task, 20_000, greedy=True).regret < 0.003


@pytest.mark.parametrize(
    "task", [Task(prior_b=0.9), Task(strength=[0, 0, 0, 0, 1], deadline=14)], ids=["prior", "late"]
)
@pytest.mark.slow
def test_training_does_not_stick_at_never_sampling(task):
    model = RecurrentA2C("GruPolicy", gym.make(ID, task=task), seed=0, episodes=400_000).learn()
    # Never sampling loses 0.039 and 0.354.
    assert evaluate(model, task, 10_000, greedy=True).regret < 0.015


def test_a_wrapper_is_obeyed():
    flipped = gym.wrappers.vector.TransformReward
    paid_to_err = type(
        "Flip", (flipped,), {"__init__": lambda self, env: flipped.__init__(self, env, np.negative)}
    )
    env = HetEvidenceVecEnv(64, [paid_to_err], deadline=1, cost=0, penalty=1)
    model = small(env, batch_episodes=64, hidden_size=16).learn(12_000)
    assert not model.uses_native_env
    assert evaluate(model, model.task, 2_000, greedy=True).accuracy < 0.35


@pytest.mark.parametrize(
    ("make", "native"),
    [
        (lambda: ID, True),
        (lambda: gym.make_vec(ID, num_envs=4), True),
        (lambda: HetEvidenceVecEnv(4), True),
        (lambda: gym.make(ID, max_episode_steps=3), False),
        (lambda: Monitor(gym.make(ID)), False),
        (lambda: VecMonitor(HetEvidenceVecEnv(4)), False),
        (lambda: SufficientState(gym.make(ID)), False),
        (lambda: gym.make("CartPole-v1"), False),
        (lambda: gym.make("FrozenLake-v1"), False),
    ],
)
def test_any_discrete_env_trains_and_round_trips(make, native, tmp_path):
    model = small(make(), batch_episodes=8)
    before = weights(model)
    model.learn(400)
    assert model.uses_native_env == native
    assert not torch.equal(before, weights(model))
    model.save(tmp_path / "agent")
    loaded = RecurrentA2C.load(tmp_path / "agent", env=make())
    assert torch.equal(weights(model), weights(loaded))
    assert (loaded.settings, loaded.learning_curve) == (model.settings, model.learning_curve)
    assert loaded.learn(50, reset_num_timesteps=False).num_timesteps >= model.num_timesteps + 50


def test_the_seed_fixes_the_result():
    first, again, other = (weights(small(seed=seed).learn(2_000)) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_the_payoff_unit_does_not_matter():
    plain, scaled = (small(gym.make(ID, reward=k, cost=k / 64)).learn(2_000) for k in (1, 128))
    torch.testing.assert_close(weights(plain), weights(scaled))


def test_study_preset_is_the_published_network():
    model = RecurrentA2C("GruPolicy", ID, preset="study")
    gru, heads = 3 * 64 * (8 + 64 + 2), 2 * 65 * 128 + 129 * 3 + 129
    assert len(weights(model)) == gru + heads
    progress = (0, 0.25, 0.5, 0.9)
    rates = [model.settings.learning_rate_at(each) for each in progress]
    assert rates == pytest.approx([1e-3, 5.05e-4, 1e-5, 1e-5])
    bonuses = [model.settings.ent_coef_at(each) for each in progress]
    assert bonuses == pytest.approx([0.05, 0.0255, 0.001, 0.001])


def test_callbacks_logger_and_progress_bar(tmp_path, capsys):
    class Episodes(BaseCallback):
        ended = 0

        def _on_step(self):
            self.ended += "episode" in self.locals["infos"][0]
            return True

    model, episodes = small(), Episodes()
    model.set_logger(configure(str(tmp_path), ["csv"]))
    evaluation = EvalCallback(
        Monitor(gym.make(ID)), eval_freq=10_000, deterministic=False, best_model_save_path=tmp_path
    )
    model.learn(
        20_000, [episodes, evaluation, CheckpointCallback(10_000, tmp_path)], progress_bar=True
    )
    assert episodes.n_calls == model.num_timesteps
    assert episodes.ended == model.learning_curve[-1]["episodes"]
    assert load_agent(tmp_path / "rl_model_10000_steps.zip").num_timesteps == 10_000
    assert load_agent(tmp_path / "best_model").task == Task()
    assert "rollout/ep_rew_mean" in (tmp_path / "progress.csv").read_text()
    assert "100%" in capsys.readouterr().err
    returns, _ = evaluate_policy(
        model, VecMonitor(HetEvidenceVecEnv(500)), 10_000, False, return_episode_rewards=True
    )
    assert np.mean(returns) == pytest.approx(evaluate(model, Task(), 10_000).value, abs=0.02)
    assert small().learn(10**9, StopTrainingOnMaxEpisodes(100)).num_timesteps < 1_000


def test_learning_leaves_no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    small().learn(100)
    assert not list(tmp_path.glob("SB3*"))


@pytest.mark.slow
def test_policy_trains_under_stock_recurrent_ppo(tmp_path):
    env = HetEvidenceVecEnv(64, deadline=1, cost=0)
    model = RecurrentPPO(
        GruPolicy, env, 1e-2, 8, 256, 2, seed=0, ent_coef=0.05, policy_kwargs={"hidden_size": 16}
    )
    before = model.policy.gru.weight_ih_l0.clone()
    model.learn(20_000)
    assert not torch.equal(before, model.policy.gru.weight_ih_l0)
    assert evaluate(model, env.native.task, 2_000, greedy=True).accuracy > 0.68
    model.policy.save(tmp_path / "policy")
    assert GruPolicy.load(tmp_path / "policy").gru.hidden_size == 16


def test_maskable_ppo_is_given_its_masks():
    env = HetEvidenceVecEnv(8, [SufficientState], deadline=1)
    model = MaskablePPO("MlpPolicy", env, n_steps=8, seed=0).learn(64)
    assert evaluate(model, env.native.task, 500, wrappers=[SufficientState]).timeouts == 0


def test_loading_unpickles_nothing_and_keeps_policy_arguments(monkeypatch):
    model, file = small(policy_kwargs={"activation_fn": torch.nn.Tanh}).learn(100), io.BytesIO()
    model.save(file)
    for module, name in ((pickle, "loads"), (pickle, "load"), (torch, "load")):
        monkeypatch.setattr(module, name, None)
    loaded = RecurrentA2C.load(file)
    assert loaded.policy.activation_fn is torch.nn.Tanh
    states = (each.policy.optimizer.state_dict()["state"] for each in (loaded, model))
    torch.testing.assert_close(*states)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("weights.safetensors", lambda data: data[:-4] + b"\1\2\3\4", "checksum"),
        ("weights.safetensors", None, "lacks weights.safetensors"),
        ("agent.json", lambda data: data[:50], "not valid JSON"),
        ("agent.json", lambda data: data.replace(b'"settings"', b'"x"'), "'settings' is missing"),
        ("agent.json", lambda data: data.replace(b'"hidden_size": 8', b'"hidden_size": 9'), "size"),
        (
            "agent.json",
            lambda data: json.dumps(json.loads(data) | {"format_version": 9}).encode(),
            "upgrade",
        ),
    ],
)
def test_a_damaged_agent_is_refused(name, damage, message, tmp_path):
    for each, data in small().stored().files().items():
        if each != name or damage:
            (tmp_path / each).write_bytes(damage(data) if each == name else data)
    with pytest.raises(InputError, match=message):
        load_agent(tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: small(batch_episodes=10**6), "batch_episodes.*65,536"),
        (lambda: small(learning_rat=0.1), "Did you mean 'learning_rate'"),
        (lambda: small(preset="fast"), "preset"),
        (lambda: small(gym.make("Pendulum-v1")), "discrete actions"),
        (lambda: small(SufficientState.vector_form(gym.make_vec(ID))), "vector wrappers"),
        (lambda: small().set_env(gym.make(ID, evidence="gaussian")), "another kind of env"),
        (lambda: evaluate(small(), Task(evidence="gaussian")), "expects observations"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("cell", ["gru", "relu"])
def test_the_cost_of_activity_has_the_gradient_that_torch_gives(cell):
    model, task = small(cell=cell), Task(deadline=5)
    found = []
    for by_torch in (False, True):
        rollout = NativeRollout(task, model.policy, np.random.default_rng(0), 1)
        batch = rollout.collect(900)
        model.policy.zero_grad()
        if by_torch:
            (300 * batch.states[batch.node].square().mean(dim=1).sum() / 900).backward()
        else:
            backpropagate(batch, np.zeros(len(batch.node)), Losses(0, 0, 0, 0), activity_cost=300)
        found.append(model.policy.cell.weight_hh_l0.grad.clone())
    assert found[1].abs().max() > 1e-3
    assert torch.allclose(*found, atol=1e-6)


def test_costs_shrink_the_activity_and_the_weights_on_the_fast_path():
    def sizes(**settings):
        model = small(cell="relu", **settings).learn(60_000)
        assert model.uses_native_env
        batch = NativeRollout(Task(), model.policy, np.random.default_rng(0), 1).collect(500)
        assert batch.states.min() >= 0
        return batch.states.square().mean(), model.policy.cell.weight_hh_l0.square().sum()

    free = sizes()
    assert sizes(activity_cost=0.1)[0] < free[0] / 2
    assert sizes(weight_cost=0.01)[1] < free[1] / 2
