"""The fast way to collect a batch: a cohort of the native vector env, and a tree of GRU states."""

from collections.abc import Callable

import numpy as np
import torch

from hetevidence_gym.agents.batch import NONE, Batch, row_budget
from hetevidence_gym.agents.gru_tree import Array, GruTree
from hetevidence_gym.agents.policy import GruPolicy
from hetevidence_gym.evidence import Ints, TableEvidence
from hetevidence_gym.vector import HetEvidenceVectorEnv


def draw_actions(logits: Array, rng: np.random.Generator) -> Ints:
    """One action for each row of `logits`, by the Gumbel-max trick."""
    return np.asarray((logits - np.log(rng.standard_exponential(logits.shape))).argmax(axis=1))


def _policy_head(policy: GruPolicy) -> Callable[[Array], Array]:
    """`policy.logits` in NumPy where that is simple: a call into torch costs more than the sums."""
    if type(policy) is not GruPolicy or policy.activation_fn is not torch.nn.ReLU:
        return lambda states: policy.logits(torch.from_numpy(states)).numpy()
    linear = [*list(policy.mlp_extractor.policy_net)[::2], policy.action_net]
    *hidden, last = ([p.detach().numpy().T.copy() for p in layer.parameters()] for layer in linear)

    def logits(states: Array) -> Array:
        for weight, bias in hidden:
            states = np.maximum(states @ weight + bias, 0)
        return np.asarray(states @ last[0] + last[1])

    return logits


class NativeRollout:
    def __init__(self, env: HetEvidenceVectorEnv, policy: GruPolicy, rng: np.random.Generator):
        self._env, self._policy, self._rng = env, policy, rng
        self._tree = GruTree(policy.gru)

    def collect(self, episodes: int) -> Batch:
        source, tree = self._env.task.source, self._tree
        cohort = self._env.cohort(episodes)
        logits_of = _policy_head(self._policy)
        tree.start()
        states = tree.grow(np.array([NONE]), source.observe(np.zeros(1, int), np.zeros(1, bool)))
        live, local = np.arange(episodes), np.zeros(episodes, np.intp)
        levels = []
        rows, budget = 0, row_budget(episodes)
        with torch.no_grad():
            while len(live) and rows < budget and not cohort.at_cap:
                node = local + (tree.nodes - len(states))
                action = draw_actions(logits_of(states).take(local, axis=0), self._rng)
                outcome, running = cohort.step(action)
                rows += len(live)
                parents, stimulus = node[running], outcome.stimulus[running]
                shown = outcome.shown[running]
                if len(states) < len(live) and isinstance(source, TableEvidence):
                    history = parents * (source.count + 1) + (stimulus + 1) * shown
                    _, first, local = np.unique(history, return_index=True, return_inverse=True)
                    parents, stimulus, shown = parents[first], stimulus[first], shown[first]
                else:
                    local = np.arange(len(running))
                children = local + tree.nodes
                levels.append(
                    (live, node, action, outcome.reward, running + rows - len(live), children)
                )
                live = live[running]
                if len(live):
                    states = tree.grow(parents, source.observe(stimulus, shown))

        episode, node, action, reward, continued, child = map(
            np.concatenate, zip(*levels, strict=True)
        )
        next_row, next_node = np.full((2, rows), NONE)
        next_node[continued] = child
        next_row[continued[: rows - episodes]] = np.arange(episodes, rows)
        sizes = [len(level[0]) for level in levels]
        return Batch(tree.states(), sizes, episode, node, action, reward, next_row, next_node)
