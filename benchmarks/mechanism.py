"""How does a network come to stop when it does? Each claim is set beside its controls.

python benchmarks/mechanism.py [--seeds N] [--only claims|collapse|cost]
"""

import argparse
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from hetevidence_gym import SAMPLE, Task
from hetevidence_gym.agents import Cell, RecurrentA2C
from hetevidence_gym.experiments import analyses, evaluate
from hetevidence_gym.experiments.analyses.interventions import UsualState
from hetevidence_gym.experiments.analyses.states import states_in
from hetevidence_gym.experiments.core.kinds_of_trials import as_trials

MIDDLE, LATE = 4, 9
TIMED, ENDLESS = Task(cost=0.01, deadline=10), Task(cost=0.01)
COSTS = {"cheap": ENDLESS, "dear": Task(cost=0.04)}


def bound_at(step: int, agent, task, intervene=None) -> float:
    """The evidence at which it stops half the time. An end stands in if there is none."""
    made = as_trials(evaluate(agent, task, 6_000, intervene=intervene).trials, task).decisions
    here = made.step == step
    if here.sum() < 100:
        return np.nan
    stops = pd.Series(made.action[here] != SAMPLE).groupby(
        np.abs(made.evidence_log10[here]).round(1)
    )
    rates = isotonic_regression(stops.mean(), weights=stops.size()).x
    return float(np.interp(0.5, rates + 1e-9 * np.arange(len(rates)), stops.mean().index))


def parts_at(step: int, steps: pd.DataFrame) -> np.ndarray:
    """A state is a clock, plus the evidence times a gain, plus its square times a bend."""
    rows = steps[(steps["step"] == step) & (steps["evidence_log10"].abs() < 1.45)]
    return np.linalg.lstsq(np.vander(rows["evidence_log10"], 3, increasing=True), states_in(rows))[
        0
    ]


def collapse(agent, steps, task, turn) -> dict[str, float]:
    """How far the late bound rises when parts of the state are set back to the middle."""
    back, intact = parts_at(MIDDLE, steps) - parts_at(LATE, steps), bound_at(LATE, agent, task)

    def set_back(states, step, evidence_log10, powers):
        moves = evidence_log10[:, None] ** np.array(powers) @ back[powers]
        return states + (step == LATE)[:, None] * turn(moves)

    parts = {"clock": [0], "gain": [1], "bend": [2], "all three": [0, 1, 2]}
    return {
        name: bound_at(LATE, agent, task, partial(set_back, powers=powers)) - intact
        for name, powers in parts.items()
    }


def cost(agent, task, turn, dear: dict) -> dict[str, float]:
    """How far the bound after four samples moves when the cue says dear at one step alone."""
    if agent not in dear:  # an untrained network has no dear twin
        return {}
    cell, intact = Cell(dear[agent]), bound_at(MIDDLE, agent, task)

    def dear_at(states, step, previous, observation, when):
        moves = cell.step(previous, observation) - states
        return states + (step == when)[:, None] * turn(moves)

    return {
        f"step {when}": bound_at(MIDDLE, agent, task, partial(dear_at, when=when)) - intact
        for when in range(MIDDLE + 1)
    }


def weights_in_the_policy(agent, points, task, turn) -> float:
    moves = analyses.stimulus_moves(agent, points, task, turn)
    return moves["move_log10"].corr(moves["true_log10"])


def push_and_real_stimulus(agent, task) -> dict[str, float]:
    """The change in P(stop), where the last shape has a neighbour 0.4 stronger for the leader."""
    cell, played = Cell(agent), as_trials(evaluate(agent, task, 5_000).trials, task)
    steps = analyses.replay(agent, played, task)
    states, step, lead = (
        states_in(steps),
        steps["step"].to_numpy(),
        steps["evidence_log10"].to_numpy(),
    )
    used, side = np.flatnonzero((step >= 2) & (step <= LATE)), np.sign(lead.round(9))
    usual, weights = (
        UsualState(states[used], lead[used], 1.0 * step[used]),
        task.source.weights_log10,
    )
    wanted = lead[used] - lead[used - 1] + 0.4 * side[used]
    shape = np.abs(wanted[:, None] - weights).argmin(axis=1)
    exists = (np.abs(weights[shape] - wanted) < 0.01) & (side[used] != 0)
    rows, at = used[exists], 1.0 * step[used[exists]]
    changed = {
        "push": states[rows] + usual(lead[rows] + 0.4 * side[rows], at) - usual(lead[rows], at),
        "stimulus": cell.step(states[rows - 1], np.eye(len(weights))[shape[exists]]),
    }
    before = cell.probabilities(states[rows])[:, SAMPLE]
    return {k: (before - cell.probabilities(each)[:, SAMPLE]).mean() for k, each in changed.items()}


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.round(3).to_string(index=False)}", flush=True)


if __name__ == "__main__":
    studies = ["claims", "collapse", "cost"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=studies, default=studies)
    given = parser.parse_args()

    def trained(env: gym.Env) -> list[RecurrentA2C]:
        return [RecurrentA2C("GruPolicy", env, seed=seed).learn() for seed in range(given.seeds)]

    if {"claims", "collapse"} & set(given.only):
        timed = trained(gym.make("HetEvidence-v0", task=TIMED))
    if "claims" in given.only:
        show("read-outs", analyses.with_controls(analyses.linear_readout, timed, draws=2))
        show(
            "r with the true weights", analyses.with_controls(weights_in_the_policy, timed, draws=8)
        )
        pushes = analyses.with_controls(analyses.causal_push, timed, draws=8, trials=1_000)
        show("pushes", pushes[pushes["push"] == 1])
        show("a real stimulus", pd.DataFrame(push_and_real_stimulus(each, TIMED) for each in timed))
    if "collapse" in given.only:
        bounds = [{step: bound_at(step, each, TIMED) for step in (MIDDLE, LATE)} for each in timed]
        show("the bound, by samples taken", pd.DataFrame(bounds))
        show("its late rise", analyses.with_controls(collapse, timed, trials=8_000, draws=6))
    if "cost" in given.only:
        cued = trained(gym.make("HetEvidenceCued-v0", conditions=COSTS))
        twins = dict(tuple(each.for_condition(name) for name in COSTS) for each in cued)
        bounds = [[bound_at(MIDDLE, each, each.task) for each in pair] for pair in twins.items()]
        show("the bound after 4 samples", pd.DataFrame(bounds, columns=list(COSTS)))
        show("its move", analyses.with_controls(partial(cost, dear=twins), list(twins), draws=4))
