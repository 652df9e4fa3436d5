"""The fast way to collect a batch: a cohort of the native vector env, and a tree of GRU states."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor
from torch import nn

from hetevidence_gym.agents.batch import NONE, Batch, Outcomes, row_budget
from hetevidence_gym.agents.exploring import NO_EXPLORING, Exploring
from hetevidence_gym.agents.gru_tree import GRU_PARAMETERS, Array, GruTree
from hetevidence_gym.agents.policy import GruAsLstm, GruPolicy
from hetevidence_gym.evidence import Ints
from hetevidence_gym.task import SAMPLE
from hetevidence_gym.vector import HetEvidenceVectorEnv


def draw_actions(logits: Array, rng: np.random.Generator) -> Ints:
    """One action for each row of `logits`, by the Gumbel-max trick."""
    return np.asarray((logits - np.log(rng.standard_exponential(logits.shape))).argmax(axis=1))


def _is_stock(module: nn.Module, *kinds: type[nn.Module]) -> bool:
    """Whether calling it does only what its class does. Pruning works by a hook."""
    names = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
    hooked = any(
        getattr(module, f"_{name}") or getattr(nn.modules.module, f"_global_{name}")
        for name in names
    )
    return type(module) in kinds and not hooked and "forward" not in vars(module)


def _inherits(policy: GruPolicy, *methods: str) -> bool:
    return all(
        getattr(getattr(policy, name), "__func__", None) is getattr(GruPolicy, name)
        for name in methods
    )


def fits_the_tree(policy: GruPolicy) -> bool:
    """Whether `GruTree`, which calls no module, gives the states that the policy itself would."""
    return (
        _inherits(policy, "extract_features", "features", "recur")
        and _is_stock(policy.features_extractor, FlattenExtractor)
        and _is_stock(policy.features_extractor.flatten, nn.Flatten)  # type: ignore[arg-type]
        and _is_stock(policy.lstm_actor, GruAsLstm)
        and _is_stock(policy.gru, nn.GRU)
        and {name for name, _ in policy.gru.named_parameters()} == set(GRU_PARAMETERS)
        and all(p.dtype == torch.float32 and p.is_cpu for p in policy.gru.parameters())
    )


def _policy_head(policy: GruPolicy) -> Callable[[Array], Array]:
    """`policy.logits` in NumPy where that is simple: a call into torch costs more than the sums."""
    extractor, layers = policy.mlp_extractor, list(policy.mlp_extractor.policy_net)
    if not (
        _inherits(policy, "logits")
        and _is_stock(extractor, MlpExtractor)
        and _is_stock(extractor.policy_net, nn.Sequential)
        and len(layers) % 2 == 0
        and all(_is_stock(each, nn.ReLU) for each in layers[1::2])
        and all(
            _is_stock(each, nn.Linear) and each.bias is not None
            for each in (*layers[::2], policy.action_net)
        )
    ):
        return lambda states: policy.logits(torch.from_numpy(states)).numpy()
    linear: list[Any] = [*layers[::2], policy.action_net]
    *hidden, last = (
        [each.detach().numpy().T.copy() for each in (layer.weight, layer.bias)] for layer in linear
    )

    def logits(states: Array) -> Array:
        for weight, bias in hidden:
            states = np.maximum(states @ weight + bias, 0)
        return np.asarray(states @ last[0] + last[1])

    return logits


class NativeRollout:
    def __init__(self, env: HetEvidenceVectorEnv, policy: GruPolicy, rng: np.random.Generator):
        self._env, self._policy, self._rng = env, policy, rng
        self._tree = GruTree(policy.gru)

    def collect(self, episodes: int, exploring: Exploring = NO_EXPLORING) -> Batch:
        if self._tree.gru is not self._policy.gru:
            self._tree = GruTree(self._policy.gru)
        source, tree = self._env.task.source, self._tree
        cohort = self._env.cohort(episodes)
        logits_of = _policy_head(self._policy)
        tree.start()
        states = tree.grow(np.array([NONE]), source.observe(np.zeros(1, int), np.zeros(1, bool)))
        live, local = np.arange(episodes), np.zeros(episodes, np.intp)
        forced = exploring.forced_samples(self._rng, episodes)
        levels: list[tuple[Any, ...]] = []
        outcomes_by_level = []
        rows, budget = 0, row_budget(episodes)
        with torch.no_grad():
            while len(live) and rows < budget and not cohort.at_cap:
                node = local + (tree.nodes - len(states))
                action = draw_actions(logits_of(states).take(local, axis=0), self._rng)
                chosen = forced[live] <= len(levels)
                action[~chosen] = SAMPLE
                outcome, running = cohort.step(action)
                rows += len(live)
                parents, stimulus = node[running], outcome.stimulus[running]
                shown = outcome.shown[running]
                if len(states) < len(live) and source.stimulus_count:
                    history = parents * (source.stimulus_count + 1) + (stimulus + 1) * shown
                    _, first, local = np.unique(history, return_index=True, return_inverse=True)
                    parents, stimulus, shown = parents[first], stimulus[first], shown[first]
                else:
                    local = np.arange(len(running))
                children = local + tree.nodes
                continuing = running + rows - len(live)
                levels.append((live, node, action, chosen, continuing, children))
                outcomes_by_level.append((outcome.reward, outcome.hidden, outcome.seconds))
                live = live[running]
                if len(live):
                    states = tree.grow(parents, source.observe(stimulus, shown))

        episode, node, action, chosen, continued, child = map(
            np.concatenate, zip(*levels, strict=True)
        )
        reward, hidden, seconds = (
            None if each[0] is None else np.concatenate(each)
            for each in zip(*outcomes_by_level, strict=True)
        )
        assert reward is not None and hidden is not None
        next_row, next_node = np.full((2, rows), NONE)
        next_node[continued] = child
        next_row[continued[: rows - episodes]] = np.arange(episodes, rows)
        sizes = [len(level[0]) for level in levels]
        right = (action == hidden & 1) & (next_node == NONE)
        outcomes = Outcomes(
            returns=np.bincount(episode, reward).astype(float),
            lengths=np.bincount(episode),
            success=np.bincount(episode, right).astype(float),
            explored=forced > 0,
        )
        return Batch(
            tree.states(),
            sizes,
            outcomes,
            episode,
            node,
            action,
            chosen,
            reward,
            seconds,
            next_row,
            next_node,
        )
