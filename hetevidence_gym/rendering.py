"""A trial so far, as a line of text or as a picture."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.evidence import Evidence, Floats

if TYPE_CHECKING:
    from hetevidence_gym.active.task import ActiveTask
RENDER_MODES = ("ansi", "rgb_array")
HEIGHT, WIDTH, MARGIN = 160, 320, 16
_TARGET_COLOURS = ((0, 114, 178), (213, 94, 0))
_OPEN, _CHOSEN, _BEST, _SAMPLE = (150, 150, 150), (0, 114, 178), (0, 158, 115), (213, 94, 0)


def render_trial(
    mode: str, source: Evidence, stimuli: Sequence[float], samples: int, outcome: Mapping[str, Any]
) -> str | NDArray[np.uint8]:
    path = np.zeros(len(stimuli))
    for step, stimulus in enumerate(np.array(stimuli)):
        path[step] = source.advance(path[step - 1] if step else 0.0, stimulus, step)
    if mode == "rgb_array":
        return _picture(path, source.task.deadline, outcome)
    shown = " ".join(f"{stimulus:.3g}" for stimulus in stimuli) or "none"
    text = f"samples {samples} | stimuli {shown} | evidence {path[-1:].sum():+.2f} log10"
    if outcome:
        choice = ("A", "B", "nothing")[outcome["choice"]]
        text += f" | chose {choice}, target {'AB'[outcome['target']]}"
    return text + "\n"


def _picture(path: Floats, deadline: int | None, outcome: Mapping[str, Any]) -> NDArray[np.uint8]:
    """One bar a sample, up for B and down for A. At the end a stripe marks the target's side."""
    image = np.full((HEIGHT, WIDTH, 3), 255, np.uint8)
    middle = HEIGHT // 2
    slot = (WIDTH - 2 * MARGIN) / max(len(path), deadline or 0, 10)
    pixels_per_unit = (middle - MARGIN) / np.abs(path).max(initial=2.0)
    for index, evidence in enumerate(path):
        left = MARGIN + round(index * slot)
        top, bottom = sorted((middle, middle - round(evidence * pixels_per_unit)))
        right = left + max(1, round(0.8 * slot))
        image[top:bottom, left:right] = _TARGET_COLOURS[int(evidence > 0)]
    image[middle, MARGIN:-MARGIN] = 0
    if outcome:
        rows = slice(0, 6) if outcome["target"] else slice(-6, None)
        image[rows] = _TARGET_COLOURS[outcome["target"]]
    return image


def render_active_trial(
    mode: str, task: "ActiveTask", seen: Sequence[int], outcome: Mapping[str, Any]
) -> str | NDArray[np.uint8]:
    worths = task.beliefs(np.bincount(seen, minlength=len(task.source_of))) @ task.pay
    if mode == "rgb_array":
        return _bars(task, worths, len(seen), outcome)
    choices, sources = task.actions.choices, task.source_of[list(seen)]
    shown = " ".join(
        f"{task.actions.sources[source]}:{each - task.first_outcome[source]}"
        for source, each in zip(sources, seen, strict=True)
    )
    expected = " ".join(f"{name} {worth:.3g}" for name, worth in zip(choices, worths, strict=True))
    text = f"samples {len(seen)} | seen {shown or 'none'} | expected pay {expected}"
    if outcome:
        choice = "nothing" if outcome["choice"] == NO_CHOICE else choices[outcome["choice"]]
        text += f" | chose {choice}, hidden state {task.state_names[outcome['target']]}"
    return text + "\n"


def _bars(
    task: "ActiveTask", worths: NDArray[Any], samples: int, outcome: Mapping[str, Any]
) -> NDArray[np.uint8]:
    """One bar a choice, and the time spent below. At the end a stripe tops the best choices."""
    image = np.full((HEIGHT, WIDTH, 3), 255, np.uint8)
    floor, slot = HEIGHT - MARGIN, (WIDTH - 2 * MARGIN) / len(worths)
    for choice, worth in enumerate(worths):
        left = MARGIN + round(choice * slot)
        columns = slice(left, left + round(0.8 * slot))
        height = round((floor - MARGIN) * (worth - task.timeout_pay) / task.stake)
        image[floor - height : floor, columns] = (
            _CHOSEN if outcome.get("choice") == choice else _OPEN
        )
        if outcome and task.pays_most[outcome["target"], choice]:
            image[:6, columns] = _BEST
    image[floor, MARGIN:-MARGIN] = 0
    image[-6:, : round(WIDTH * samples / max(task.deadline, 1))] = _SAMPLE
    return image
