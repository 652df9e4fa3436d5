"""What a network loses without some of its units."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError, is_list, whole
from hetevidence_gym.experiments.analyses.states import states_in
from hetevidence_gym.experiments.evaluation.evaluate import evaluate
from hetevidence_gym.experiments.evaluation.seeing import is_our_network
from hetevidence_gym.experiments.trials.intervals import Z95
from hetevidence_gym.task import Task


def unit_lesions(
    agent: Any,
    steps: pd.DataFrame,
    task: Task,
    units: Sequence[int | Sequence[int]] | None = None,
    trials: int = 2_000,
    seed: int = 0,
) -> pd.DataFrame:
    """The regret with each unit held at its mean in `steps`, and how much that adds.

    Held at 0, a unit would also shift whatever reads it, though it carried no information.

    Args:
        units: Which to hold, one lesion an entry; a list holds several at once. By default each.
    """
    from hetevidence_gym.agents.surgery import with_units_held

    if not is_our_network(agent):
        raise InputError(f"unit_lesions needs a RecurrentA2C, got {agent!r}")
    levels = states_in(steps).mean(axis=0)
    listed: Any = range(len(levels)) if units is None else units
    intact, rows = evaluate(agent, task, whole("trials", trials, 2, 10**7), seed), []
    for entry in listed:
        held = [
            whole("each of units", k, 0, len(levels) - 1)
            for k in (entry if is_list(entry) else [entry])
        ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the agent")  # unfinished trials get a column
            score = evaluate(with_units_held(agent, held, levels[held]), task, trials, seed)
        added = score.regret - intact.regret
        half = Z95 * np.hypot(score.regret_se or 0, intact.regret_se or 0)
        rows.append(
            {"units": " ".join(map(str, held)), "regret": score.regret, "added_regret": added}
            | {"low": added - half, "high": added + half, "unfinished": score.unfinished}
        )
    return pd.DataFrame(rows)
