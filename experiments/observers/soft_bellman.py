"""The soft Bellman equation of `SoftOptimal`, compiled. A `Row` here holds so many subjects."""

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.observers.arrays import Plan
from hetevidence_gym.experiments.observers.compiled import compiled, inlined
from hetevidence_gym.experiments.observers.grids import NOISE_POINTS
from hetevidence_gym.experiments.observers.logistic import softplus
from hetevidence_gym.experiments.observers.rows import Row, clipped, filled, load, store


def log_odds_of_stopping(plan: Plan, own: Floats, steps: int) -> Floats:
    """(subjects, steps, leads). The three rows of `own` are the cost, urgency and temperature."""
    subjects, leads = own.shape[1], plan.pay_later.shape[1]
    stop = np.empty((subjects, steps, leads))
    for first in range(0, subjects, NOISE_POINTS):
        some = own.take(np.arange(first, first + NOISE_POINTS), axis=1, mode="clip")
        _back_up(plan, some, stop[first : first + NOISE_POINTS])
    return stop


@inlined
def _expected(plan: Plan, step: int, lead: int, premium: Floats) -> Row:
    found = filled(plan.pay_later[step, lead])
    for move in range(plan.moves_from[step, lead], plan.moves_from[step, lead + 1]):
        found += plan.move_chance[move] * load(premium, (plan.move_to[move],))
    return found


@compiled
def _back_up(plan: Plan, own: Floats, stop: Floats) -> None:
    cost, urgency, temperature = load(own, (0,)), load(own, (1,)), load(own, (2,))
    (horizon, leads), sharpness = plan.pay_later.shape, 1 / temperature
    # The premium is a state's value over its better choice's pay.
    premium, earlier = np.zeros((leads, NOISE_POINTS)), np.empty((leads, NOISE_POINTS))
    for_choice, logits = np.empty((leads, NOISE_POINTS)), np.empty((leads, NOISE_POINTS))
    for step in range(horizon - 1, -1, -1):
        # A falling cost stops at 0. If late samples paid, the plan would hang on where it ends.
        at_first = cost * plan.cost_share[step]
        price = at_first + clipped(urgency * step, clipped(0 - at_first, -np.inf, 0), np.inf)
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
