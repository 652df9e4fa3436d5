"""The likelihood of each trial and its gradient, compiled. docs/models.md derives it.

The noisy sum is a known path plus Gaussian noise. The noise is carried on a grid in units of its
own SD, so the grid is exact with no noise, and a step costs the same however long the trial.
A second axis holds the trial's offset of the bound. A forward pass gives the chance of deciding at
every step, and a backward pass gives the derivatives.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers.arrays import (
    AT_DEADLINE,
    BIAS,
    BOUND_SD,
    CHOSEN,
    IMPOSED,
    LAPSE,
    NOISE,
    STEEPNESS,
    UNANSWERED,
    Inputs,
    Outputs,
)

# A bound sharper than this share of a cell is softened to it, or the likelihood would be a stair.
# Late in a long trial a cell is wide, and that much softening would shift the bound.
_SHARPEST_EARLY, _SHARPEST_LATE = 0.3, 0.14
_SHARPEST_OFFSET = 0.2  # the same, of the gap between the bound's offsets
_LARGEST = 1e6
_SERIES = tuple(1 / math.factorial(n) for n in reversed(range(13)))
_compiled: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"}
)


@_compiled
def _fill_moves(correlation: float, points: Floats, forward: Floats, backward: Floats) -> None:
    """P(next point | point), and its transpose beside the transpose of its derivative."""
    count, gap = len(points), points[1] - points[0]
    variance = max(1 - correlation**2, 1e-12)
    # A Gaussian under a cell wide loses its mean and variance on the grid. Three points keep them.
    narrow = min(max((0.56 - variance / gap**2) / 0.2, 0.0), 1.0)
    narrowing = 2 * correlation / gap**2 / 0.2 if 0 < narrow < 1 else 0.0
    slope = np.empty(count)
    for i in range(count):
        row, total, mean_slope = forward[i], 0.0, 0.0
        for j in range(count):
            miss = (points[j] - correlation * points[i]) / variance
            exponent = -miss * miss * variance / 2
            row[j] = math.exp(exponent) if exponent > -30 and narrow < 1 else 0.0
            slope[j] = miss * points[i] - correlation * miss * miss
            total += row[j]
            mean_slope += row[j] * slope[j]
        total = max(total, 1e-300)
        for j in range(count):
            chance = row[j] / total
            slope[j] = (1 - narrow) * chance * (slope[j] - mean_slope / total) - narrowing * chance
            row[j] = (1 - narrow) * chance
        if narrow > 0:
            drift, drifting = (correlation - 1) * points[i] / gap, points[i] / gap
            row[i] += narrow
            slope[i] += narrowing
            for side in (-1, 1):
                if 0 <= i + side < count:
                    share = (variance / gap**2 + drift**2 + side * drift) / 2
                    growth = -correlation / gap**2 + drift * drifting + side * drifting / 2
                    row[i + side] += narrow * share
                    row[i] -= narrow * share
                    slope[i + side] += narrow * growth + narrowing * share
                    slope[i] -= narrow * growth + narrowing * share
        for j in range(count):
            backward[j, i], backward[j, count + i] = row[j], slope[j]


@_compiled
def _fill_odds_against(scale: float, logits: Floats, odds: Floats) -> None:
    """Within 1e-12. A call of exp would not vectorise, so it is a series to the 512th power."""
    for j in range(len(odds)):
        x, series = min(max(scale * logits[j], -200.0), 200.0) / -512, 0.0
        for term in _SERIES:
            series = series * x + term
        for _ in range(9):
            series *= series
        odds[j] = series


@_compiled
def run(given: Inputs, out: Outputs, trials: Ints, with_gradient: bool) -> None:
    """Fills the entries of `out` that belong to these `trials`. It must start as zeros."""
    points, nodes = given.noise_grid[0], given.bound_grid[0]
    cells, offsets, leads = len(points), len(nodes), given.table.shape[2]
    steps, lags = given.length[trials].max() + 1, given.lag.shape[2]
    sharpest = np.clip(1.2 / np.sqrt(np.arange(steps) + 1), _SHARPEST_LATE, _SHARPEST_EARLY)
    cell_width = sharpest * (points[1] - points[0] if cells > 1 else 0.0)
    node_width = _SHARPEST_OFFSET * (nodes[1] - nodes[0] if offsets > 1 else 0.0)
    # By step: the path, its variance for noise of 1, and its correlation with the last step.
    mean, variance, correlation = np.zeros(steps), np.zeros(steps), np.zeros(steps)
    by_mean, by_variance, by_correlation = np.zeros(steps), np.zeros(steps), np.zeros(steps + 1)
    gain, for_any, for_choice = np.ones(steps), np.zeros(steps), np.zeros(steps)
    forward, backward = np.empty((steps, cells, cells)), np.empty((steps, cells, 2 * cells))
    filled_for = np.full(steps, 2.0)
    mass, stops = np.empty((steps, offsets, cells)), np.empty((steps, offsets, cells))
    agrees, logits = np.zeros((steps, cells)), np.zeros((steps, 2, cells))
    knot, beyond = np.zeros((steps, cells), np.intp), np.zeros((steps, cells))
    going_on, worth = np.empty((offsets, cells)), np.empty((offsets, cells))
    later, against = np.zeros((offsets, 2 * cells)), np.empty(cells)
    by_logits, by_knot, stopped = np.empty((2, cells)), np.zeros((leads, 2)), np.empty(cells)
    tail, tail_for = np.zeros((3, lags + 1)), -1
    raising = np.empty(offsets)

    for trial in trials:
        last, first, ending = given.length[trial], given.start[trial], given.ending[trial]
        cell, sign = given.cell[trial], 2.0 * given.choice[trial] - 1
        bias, noise, bound_sd, lapse, steepness = given.shared[cell]
        table, lag, by_shared = given.table[given.rule[cell]], given.lag[cell], out.shared[trial]
        guess = 2 * lapse / 3  # the chance of a random answer at a step
        heeds = (1 - lapse) / (1 - guess)  # of acting on a decision, given no such answer
        for step in range(1, last + 1):
            kept = given.kept[first + step - 1]
            moved = kept * mean[step - 1] + given.added[first + step - 1]
            mean[step] = min(max(moved, -_LARGEST), _LARGEST)
            variance[step] = min(kept * kept * variance[step - 1] + 1, _LARGEST)
            correlation[step] = min(kept * math.sqrt(variance[step - 1] / variance[step]), 1.0)
        by_mean[: last + 1], by_variance[: last + 1], by_correlation[: last + 2] = 0, 0, 0

        if ending == IMPOSED:
            sd = math.sqrt(noise**2 * variance[last] + 1e-6)
            score = sign * (mean[last] + bias - given.centre[last]) / sd
            right = math.erfc(-score / math.sqrt(2)) / 2
            chance = max(guess / 2 + (1 - guess) * right, 1e-300)
            out.log_likelihood[trial] = math.log(chance)
            by_score = (1 - guess) * math.exp(-(score**2) / 2) / math.sqrt(2 * math.pi) / chance
            by_mean[last] = by_shared[BIAS] = by_score * sign / sd
            by_variance[last] = -by_score * score * noise**2 / (2 * sd**2)
            by_shared[NOISE] = -by_score * score * noise * variance[last] / sd**2
            by_shared[LAPSE] = (0.5 - right) * 2 / 3 / chance
        else:
            if tail_for != cell:  # the chance that the lag is at least this long
                tail_for = cell
                for wait in range(lags - 1, -1, -1):
                    tail[:, wait] = tail[:, wait + 1] + lag[:, wait]
            # The answer came from a guess before any other, or from a decision and then a lag.
            guessed = 1.0 if ending == UNANSWERED else guess / 2
            decided = 0.0 if ending == UNANSWERED else 1 - guess
            timing = lag if ending == CHOSEN else tail
            for node in range(offsets):
                for j in range(cells):
                    mass[0, node, j] = given.bound_grid[1, node] * given.noise_grid[1, j]
            waiting = answering = 0.0  # the chances that those two are weighed by
            by_waiting_mean = by_waiting_spread = by_answering_mean = by_answering_spread = 0.0
            for step in range(last + 1):
                wait, sd = last - step, noise * math.sqrt(variance[step])
                in_lag = wait < lags and (wait <= 1 or tail[0, wait - 1] > 1e-12)
                coarse = (cell_width[step] * sd) ** 4 + (node_width * bound_sd) ** 4
                gain[step] = scale = 1 / math.sqrt(math.sqrt(1 + steepness**4 * coarse))
                lead = mean[step] + bias - given.centre[step]
                for j in range(cells):
                    position = (lead + sd * points[j] - given.first_lead) / given.lead_gap
                    knot[step, j] = k = int(min(max(position, 0.0), leads - 2.0))
                    beyond[step, j] = part = position - k
                    for which in range(2):
                        low = table[step, k, which]
                        logits[step, which, j] = low + part * (table[step, k + 1, which] - low)
                if in_lag:
                    _fill_odds_against(sign * scale, logits[step, 1], against)
                    for j in range(cells):
                        agrees[step, j] = 1 / (1 + against[j])
                _fill_odds_against(scale, logits[step, 0], against)
                _fill_odds_against(-scale * steepness * bound_sd, nodes, raising)
                forced = wait == 0 and ending == AT_DEADLINE
                stopped[:] = 0
                for node in range(offsets):
                    raised, most = raising[node], 0.0 if step < given.first_free else heeds
                    if forced:
                        raised, most = 0.0, 1.0
                    for j in range(cells):
                        stops[step, node, j] = stop = most / (1 + against[j] * raised)
                        stopped[j] += mass[step, node, j] * stop
                        going_on[node, j] = mass[step, node, j] * (1 - stop)
                for_any[step] = for_choice[step] = 0.0
                if in_lag:
                    either, this_side = 0.0, 0.0
                    for j in range(cells):
                        either += stopped[j]
                        this_side += stopped[j] * agrees[step, j]
                    for_any[step] = guessed * tail[0, wait]
                    for_choice[step] = decided * timing[0, wait]
                    waiting += either * tail[0, wait]
                    answering += this_side * timing[0, wait]
                    by_waiting_mean += either * tail[1, wait]
                    by_waiting_spread += either * tail[2, wait]
                    by_answering_mean += this_side * timing[1, wait]
                    by_answering_spread += this_side * timing[2, wait]
                if wait == 0:
                    waiting += going_on.sum()
                elif cells == 1:
                    for node in range(offsets):
                        mass[step + 1, node, 0] = going_on[node, 0]
                else:
                    if filled_for[step] != correlation[step + 1]:
                        filled_for[step] = correlation[step + 1]
                        _fill_moves(filled_for[step], points, forward[step], backward[step])
                    np.dot(going_on, forward[step], mass[step + 1])
            chance = max(guessed * waiting + decided * answering, 1e-280)
            unguessed = max(last - given.first_free, 0)
            out.log_likelihood[trial] = math.log(chance) + unguessed * math.log1p(-guess)
            if not with_gradient:
                continue

            out.lag[trial, 0] = (guessed * by_waiting_mean + decided * by_answering_mean) / chance
            out.lag[trial, 1] = (
                guessed * by_waiting_spread + decided * by_answering_spread
            ) / chance
            by_guess = 0.0 if ending == UNANSWERED else (waiting / 2 - answering) / chance
            by_shared[LAPSE] = (by_guess - unguessed / (1 - guess)) * 2 / 3
            later[:, :cells], later[:, cells:] = guessed / chance, 0.0
            for step in range(last, -1, -1):
                scale, root = gain[step], math.sqrt(variance[step])
                any_side, this_side = for_any[step] / chance, for_choice[step] / chance
                is_free = step >= given.first_free and not (step == last and ending == AT_DEADLINE)
                by_logits[:], stopped[:] = 0, 0
                by_offset = by_heeding = by_moves = 0.0
                for node in range(offsets):
                    by_node = 0.0
                    for j in range(cells):
                        stop, here = stops[step, node, j], mass[step, node, j]
                        benefit = any_side + this_side * agrees[step, j] - later[node, j]
                        worth[node, j] = later[node, j] + stop * benefit
                        by_moves += here * (1 - stop) * later[node, cells + j]
                        stopped[j] += here * stop
                        by_stop = here * stop * benefit
                        by_heeding += by_stop
                        by_stop *= 1 - stop / heeds
                        by_logits[0, j] += by_stop
                        by_node += by_stop
                    by_offset -= by_node * nodes[node]
                by_correlation[step + 1] = by_moves
                if not is_free:
                    by_logits[0], by_offset, by_heeding = 0, 0.0, 0.0
                by_shared[LAPSE] -= by_heeding / heeds / (3 * (1 - guess) ** 2)
                by_scale, by_lead, by_sd = by_offset * steepness * bound_sd, 0.0, 0.0
                for j in range(cells):
                    agree, k, part = agrees[step, j], knot[step, j], beyond[step, j]
                    by_logits[1, j] = stopped[j] * this_side * agree * (1 - agree) * sign
                    for which in range(2):
                        by_scale += by_logits[which, j] * logits[step, which, j]
                        by_logit = by_logits[which, j] * scale
                        by_knot[k, which] += by_logit * (1 - part)
                        by_knot[k + 1, which] += by_logit * part
                        rise = table[step, k + 1, which] - table[step, k, which]
                        by_lead += by_logit * rise
                        by_sd += by_logit * rise * points[j]
                for k in range(knot[step, 0], knot[step, cells - 1] + 2):
                    for which in range(2):
                        for p in range(out.table.shape[1]):
                            slope = given.table_slopes[given.rule[cell], step, k, which, p]
                            out.table[trial, p] += by_knot[k, which] * slope
                        by_knot[k, which] = 0
                sd, by_coarseness = noise * root, -by_scale * scale**5 * steepness**3
                coarse = (cell_width[step] * sd) ** 4 + (node_width * bound_sd) ** 4
                by_sd = (
                    by_sd / given.lead_gap
                    + by_coarseness * steepness * cell_width[step] ** 4 * sd**3
                )
                by_mean[step] = by_lead / given.lead_gap
                by_variance[step] = by_sd * noise / (2 * root) if step else 0.0
                by_shared[BIAS] += by_mean[step]
                by_shared[NOISE] += by_sd * root
                by_shared[STEEPNESS] += by_offset * scale * bound_sd + by_coarseness * coarse
                by_shared[BOUND_SD] += steepness * (
                    by_offset * scale + by_coarseness * node_width**4 * bound_sd**3
                )
                if step and cells > 1:
                    np.dot(worth, backward[step - 1], later)
                else:
                    for node in range(offsets):
                        later[node, 0] = worth[node, 0]

        for step in range(last, 0, -1):
            kept, at = given.kept[first + step - 1], first + step - 1
            by_variance[step] -= by_correlation[step] * correlation[step] / (2 * variance[step])
            out.added[at] = by_mean[step]
            out.kept[at] = (
                by_mean[step] * mean[step - 1]
                + by_variance[step] * 2 * kept * variance[step - 1]
                + by_correlation[step] * math.sqrt(variance[step - 1] / variance[step])
            )
            by_mean[step - 1] += by_mean[step] * kept
            by_variance[step - 1] += by_variance[step] * kept * kept
            if step > 1:
                by_variance[step - 1] += (
                    by_correlation[step] * correlation[step] / (2 * variance[step - 1])
                )
