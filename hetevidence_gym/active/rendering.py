"""An active trial so far, as a line of text or as a picture of what each choice is worth."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.rendering import HEIGHT, MARGIN, WIDTH

if TYPE_CHECKING:
    from hetevidence_gym.active.task import ActiveTask

_OPEN, _CHOSEN, _BEST, _SAMPLE = (150, 150, 150), (0, 114, 178), (0, 158, 115), (213, 94, 0)


def render_active_trial(
    mode: str, task: "ActiveTask", seen: Sequence[int], outcome: Mapping[str, Any]
) -> str | NDArray[np.uint8]:
    worths = task.beliefs(np.bincount(seen, minlength=len(task.source_of))) @ task.pay
    if mode == "rgb_array":
        return _picture(task, worths, len(seen), outcome)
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


def _picture(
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
