"""The soft Bellman equation of `SoftOptimal`, compiled. A `Row` here holds so many subjects."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.observers.rows import (
    LANES,
    Row,
    Rows,
    at_least,
    compiled,
    empty_rows,
    filled,
    inlined,
    load,
    softplus,
    store,
)

if TYPE_CHECKING:
    from hetevidence_gym.experiments.observers.optimal import Plan


def log_odds_of_stopping(plan: "Plan", own: Rows, steps: int) -> Floats:
    """(subjects, steps, leads). The three rows of `own` are the cost, urgency and temperature."""
    subjects, leads = own.shape[1], plan.pay_later.shape[1]
    stop: Any = np.empty((subjects, steps, leads), np.float32)
    room = empty_rows(4, leads)
    for first in range(0, subjects, LANES):
        some = own.take(np.arange(first, first + LANES), axis=1, mode="clip")
        _back_up(plan, some, room, stop[first : first + LANES])
    return stop


@inlined
def _expected(plan: "Plan", step: int, lead: int, premium: Rows) -> Row:
    found = filled(plan.pay_later[step, lead])
    for move in range(plan.moves_from[step, lead], plan.moves_from[step, lead + 1]):
        found += plan.move_chance[move] * load(premium, (plan.move_to[move],))
    return found


@compiled
def _back_up(plan: "Plan", own: Rows, room: Rows, stop: Rows) -> None:
    cost, urgency, temperature = load(own, (0,)), load(own, (1,)), load(own, (2,))
    (horizon, leads), sharpness = plan.pay_later.shape, 1 / temperature
    # The premium is a state's value over its better choice's pay.
    premium, earlier, for_choice, logits = room[0], room[1], room[2], room[3]
    premium[:] = 0
    for step in range(horizon - 1, -1, -1):
        # A falling cost stops at 0. If late samples paid, the plan would hang on where it ends.
        at_first = cost * plan.cost_share[step]
        price = at_first + at_least(urgency * step, 0 - at_least(at_first, 0))
        for lead in range(leads):
            margin = plan.margin[step, lead]
            # In most tasks the pay is the same at every step.
            if step == horizon - 1 or abs(margin - plan.margin[step + 1, lead]) > 1e-15:
                store(for_choice, (lead,), softplus(-abs(margin) * sharpness))
            sample = _expected(plan, step, lead, premium) - price
            if plan.times_out[step]:
                sample = filled(plan.timeout)
            gain = sample - plan.best_pay[step, lead]
            logit = load(for_choice, (lead,)) - gain * sharpness
            store(logits, (lead,), logit)
            if step >= plan.first_free:
                gain += temperature * softplus(logit)
            store(earlier, (lead,), gain)
        premium, earlier = earlier, premium
        for subject in range(len(stop) if step < stop.shape[1] else 0):
            for lead in range(leads):
                stop[subject, step, lead] = logits[lead, subject]
