"""A small GRU fitted to subjects' own actions (after Ji-An, Benna & Mattar 2025).

It assumes almost nothing, so what it gains on held-out trials is what the other models miss.
"""

import copy
import re

import numpy as np
import torch
from torch import Tensor, nn

from hetevidence_gym.actions import SAMPLE
from hetevidence_gym.agents.threads import one_thread
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.core.processes import OnProgress

_USUAL_UNITS, _TRAITS = 4, 3
_BATCH_TRIALS, _STEPS_BETWEEN_CHECKS, _MOST_CHECKS, _PATIENCE = 256, 25, 80, 4
_VALIDATION_SHARE = 0.15


def units_of(name: str) -> int:
    return int(found[0]) if (found := re.search(r"\d", name)) else _USUAL_UNITS


class _Steps:
    """Every decision, end to end. What is scored is what the other models score."""

    def __init__(self, data: Dataset) -> None:
        kinds = max(task.source.stimulus_count or 0 for task in data.tasks.values())
        self.counts = data.gathered(lambda t: np.bincount(t.decisions.trial, minlength=len(t)))
        self.starts, self.subject = self.counts.cumsum() - self.counts, data.subjects[0]
        inputs = np.zeros((self.counts.sum(), 2 + kinds + len(data.parts)), np.float32)
        action, free = np.zeros((2, len(inputs)), np.intp)
        for index, (rows, trials) in enumerate(data.parts.values()):
            task, decisions = trials.task, trials.decisions
            at = self.starts[rows[decisions.trial]] + decisions.step
            action[at], free[at], inputs[at, 2 + kinds + index] = (
                decisions.action,
                decisions.free,
                1,
            )
            shown = (decisions.step > 0) & task.shows_at(decisions.step - 1)
            latest = (trials.starts[decisions.trial] + decisions.step - 1)[shown]
            inputs[at[shown], 0] = 1
            inputs[at[shown], 1] = trials.weights_log10[latest] / (
                task.source.usual_weight_log10 or 1
            )
            first = decisions.step == 0
            inputs[at[first], 1] = decisions.evidence_log10[first] / (
                task.source.usual_weight_log10 or 1
            )
            if task.source.stimulus_count:
                inputs[at[shown], 2 + trials.stimuli[latest].astype(np.intp)] = 1
        self.inputs, self.action, self.free = map(
            torch.as_tensor, (inputs.clip(-8, 8), action, free > 0)
        )


class _Gru(nn.Module):
    """Each subject has a few numbers of their own, which the cell and the read-out both get."""

    def __init__(self, steps: _Steps, units: int) -> None:
        super().__init__()
        self.cell = nn.GRU(steps.inputs.shape[1] + _TRAITS, units)
        self.cell.get_parameter("bias_hh_l0").data[units : 2 * units] += 2  # begins by remembering
        self.read = nn.Linear(units + _TRAITS, 3)
        self.traits = nn.Parameter(torch.zeros(int(steps.subject.max()) + 1, _TRAITS))

    def forward(self, steps: _Steps, trials: Ints) -> Tensor:
        """Each trial's log likelihood."""
        position = np.arange(max(steps.counts[trials].max(), 1))[:, None]
        inside = position < steps.counts[trials]
        rows = torch.as_tensor((steps.starts[trials] + position) * inside)
        traits = self.traits[steps.subject[trials]].expand(len(rows), -1, -1)
        states, _ = self.cell(torch.cat([steps.inputs[rows], traits], dim=-1))
        logits = self.read(torch.cat([4 * states, traits], dim=-1))  # a state stays within 1
        action, free = steps.action[rows], steps.free[rows]
        # Where stopping was not the subject's to choose, only the side counts.
        logits = logits - 1e4 * (~free[..., None] & (torch.arange(3) == SAMPLE))
        scored = torch.as_tensor(inside) & (free | (action != SAMPLE))
        return (logits.log_softmax(dim=-1).gather(-1, action[..., None])[..., 0] * scored).sum(
            dim=0
        )

    @torch.no_grad()
    def score(self, steps: _Steps, trials: Ints) -> Floats:
        parts = np.array_split(trials, -(-len(trials) // (4 * _BATCH_TRIALS)))
        return np.concatenate([self(steps, part).double().numpy() for part in parts])


def _trained(steps: _Steps, trials: Ints, units: int, rng: np.random.Generator) -> _Gru:
    """Some of `trials` only say when to slow down and stop."""
    checked, learned = np.split(
        rng.permutation(trials), [max(int(_VALIDATION_SHARE * len(trials)), 1)]
    )
    model = _Gru(steps, units)
    optimizer = torch.optim.Adam(model.parameters(), 0.03, betas=(0.9, 0.99))
    best, best_score, waited = model, -np.inf, 0
    for _ in range(_MOST_CHECKS * bool(len(learned))):
        for _ in range(_STEPS_BETWEEN_CHECKS):
            batch = rng.choice(learned, min(_BATCH_TRIALS, len(learned)), replace=False)
            # Subjects' numbers have a standard normal prior.
            loss = (model.traits**2).sum() / (2 * len(learned)) - model(steps, batch).mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        if (score := model.score(steps, checked).sum()) > best_score:
            best, best_score, waited = copy.deepcopy(model), score, 0
        elif (waited := waited + 1) == _PATIENCE:
            if (rate := optimizer.param_groups[0]["lr"]) < 0.005:
                break
            optimizer.param_groups[0]["lr"], waited = rate / 3, 0
    return best


def held_out_by_gru(
    data: Dataset, fold: Ints, units: int, seed: int, on_progress: OnProgress
) -> tuple[Floats, int]:
    """Each trial's log likelihood when its fold is left out, and the number of weights."""
    steps, result, rng = _Steps(data), np.zeros(len(data)), np.random.default_rng([seed, 6])
    with one_thread(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        for group in range(fold.max() + 1):
            model = _trained(steps, np.flatnonzero(fold != group), units, rng)
            result[fold == group] = model.score(steps, np.flatnonzero(fold == group))
            on_progress((group + 1) / (fold.max() + 1))
    return result, sum(each.numel() for each in model.parameters())
