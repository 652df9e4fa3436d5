"""The part of the kernel that follows the sum on from the decision to the answer.

Without it a trial is forgotten once it is decided. A rating needs the lead at the answer, and so
does a trace of the lead at every step.
"""

import math

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.observers.arrays import (
    BIAS,
    BY_LEAD,
    BY_SD,
    CHANCE,
    DECIDES,
    LEAD_MEAN,
    LEAD_SD,
    NOISE,
    UNDECIDED,
    Inputs,
    Outputs,
    Passes,
    Path,
)
from hetevidence_gym.experiments.observers.compiled import compiled


@compiled
def look_ahead(given: Inputs, trial: int, passes: Passes) -> None:
    """The chance of the rating, carried back to each step at which the decision may have been."""
    last, ahead = given.length[trial], passes.ahead
    first = max(last - given.longest_wait[given.response_set[trial]], 0)
    ahead[last] = given.rating[trial, CHANCE]
    for step in range(last - 1, first - 1, -1):
        np.dot(passes.forward[step], ahead[step + 1], ahead[step])


@compiled
def carry_to_the_answer(
    given: Inputs, out: Outputs, trial: int, path: Path, by_path: Path, passes: Passes
) -> None:
    """Moves the decided mass on, each part weighed by the chance of the answer that followed."""
    own, last, count = given.response_set[trial], given.length[trial], passes.ahead.shape[1]
    weights = given.weights[own, given.ending[trial]] * math.exp(-out.log_likelihood[trial])
    held, waits = np.zeros(count), len(weights) // 2
    for step in range(max(last - given.longest_wait[own], 0), last + 1):
        passes.smoothed[step] += held * passes.ahead[step]
        either, chosen = weights[last - step], weights[waits + last - step]
        held += passes.stopped[step] * (either + chosen * passes.agrees[step])
        if step < last:
            slopes = np.dot(passes.ahead[step + 1], passes.slopes[step])
            by_path.correlation[step + 1] += np.sum(held * slopes)
            held = np.dot(held, passes.forward[step])
    if len(given.rating):
        through_rating(given, out, trial, held + weights[-1] * passes.left, path, by_path)


@compiled
def through_rating(
    given: Inputs, out: Outputs, trial: int, by_rating: Floats, path: Path, by_path: Path
) -> None:
    out.rating[trial] = by_rating
    by_lead = np.sum(by_rating * given.rating[trial, BY_LEAD])
    by_sd = np.sum(by_rating * given.rating[trial, BY_SD])
    through_last_lead(given, out, trial, by_lead, by_sd, path, by_path)


@compiled
def through_last_lead(
    given: Inputs, out: Outputs, trial: int, by_lead: float, by_sd: float, path: Path, by_path: Path
) -> None:
    last = given.length[trial]
    root = math.sqrt(path.variance[last])
    by_path.mean[last] += by_lead
    out.scalars[trial, BIAS] += by_lead
    out.scalars[trial, NOISE] += by_sd * root
    if last:
        by_path.variance[last] += by_sd * given.scalars[given.cell[trial], NOISE] / (2 * root)


@compiled
def carry_back(last: int, likelihood_of_end: Floats, prior: Floats, passes: Passes) -> None:
    """`smoothed` for a trial in which nothing was decided on the way."""
    later = likelihood_of_end
    for step in range(last, -1, -1):
        passes.smoothed[step] = prior * later
        if step:
            later = np.dot(passes.forward[step - 1], later)


@compiled
def write_trace(given: Inputs, out: Outputs, trial: int, path: Path, passes: Passes) -> None:
    scalars, points = given.scalars[given.cell[trial]], given.noise_grid[0]
    for step in range(given.length[trial] + 1):
        row, total = out.trace[given.start[trial] + trial + step], passes.smoothed[step].sum()
        # A trial that the model all but rules out has no posterior, and gets the prior.
        chances = passes.smoothed[step] / total if total > 0 else given.noise_grid[1]
        sd, mean = scalars[NOISE] * math.sqrt(path.variance[step]), np.sum(chances * points)
        row[LEAD_MEAN] = path.mean[step] + scalars[BIAS] - given.centre[step] + sd * mean
        row[LEAD_SD] = sd * math.sqrt(np.sum(chances * (points - mean) ** 2))
        row[UNDECIDED], row[DECIDES] = passes.mass[step].sum(), passes.stopped[step].sum()
