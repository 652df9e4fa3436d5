"""How does a network come to stop when it does? Three interventions, each with a control.

python benchmarks/mechanism.py [--seeds N]

Each changes the state, reads the policy again, and finds the evidence at which it stops half the
time. No new trials are played, but for the question about noise.
"""

import argparse
import io
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from hetevidence_gym import Task
from hetevidence_gym.agents import Cell, RecurrentA2C
from hetevidence_gym.experiments import analyses, evaluate
from hetevidence_gym.experiments.processes import available_cores, call_all
from hetevidence_gym.normative import FixedSamples

MIDDLE, LATE = 4, 9
TIMED, ENDLESS = Task(cost=0.01, deadline=10), Task(cost=0.01)
COSTS = {"cheap": ENDLESS, "dear": Task(cost=0.04)}


def half_stop(cell: Cell, states, evidence) -> float:
    """Of both sides together. The ends stand in if it always stops, or never does."""
    stops = pd.Series(1 - cell.probabilities(states)[:, 2]).groupby(np.abs(evidence).round(1))
    rates = isotonic_regression(stops.mean(), weights=stops.size()).x
    return float(np.interp(0.5, rates + 1e-9 * np.arange(len(rates)), stops.mean().index))


def at_step(steps: pd.DataFrame, step: int):
    rows = steps[steps["step"] == step]
    return rows.filter(regex=r"^h\d").to_numpy(float), rows["evidence_log10"].to_numpy()


def collapse(agent: RecurrentA2C, rng) -> dict:
    """A state is a part that ignores the evidence (a clock), plus the evidence times a gain."""
    cell, task = Cell(agent), agent.task
    steps = analyses.replay(agent, evaluate(agent, task, 40_000).trials, task)
    (early, then), (late, now) = at_step(steps, MIDDLE), at_step(steps, LATE)
    parts = []
    for states, evidence in ((early, then), (late, now)):
        near = np.abs(evidence) < 1.45  # a range that both steps hold
        parts.append(
            np.linalg.lstsq(np.vander(evidence[near], 3, increasing=True), states[near])[0]
        )
    clock, gain, _ = parts[0] - parts[1]
    random = rng.standard_normal(late.shape)
    random *= np.linalg.norm(clock) / np.linalg.norm(random, axis=1, keepdims=True)
    moves = {
        "late": 0,
        "clock set back": clock,
        "gain set back": np.outer(now, gain),
        "random": random,
    }
    moves["both"] = clock + moves["gain set back"]
    found = {name: half_stop(cell, late + move, now) for name, move in moves.items()}
    return {"middle": half_stop(cell, early, then)} | found


def cost(agent: RecurrentA2C) -> dict:
    """The cheap condition, with the dear one's cue at some steps only."""
    cells = [Cell(agent.for_condition(name)) for name in COSTS]
    trials = evaluate(FixedSamples(ENDLESS, MIDDLE), ENDLESS, 20_000).trials
    stimuli = np.array([each.split() for each in trials["stimuli"]], int)
    seen = [np.zeros((len(trials), 8)), *np.eye(8)[stimuli.T]]
    evidence = ENDLESS.source.weights_log10[stimuli].sum(axis=1)
    dear_at = {
        "cheap": [],
        "dear": range(5),
        "at the start": [0],
        "in between": [1, 2, 3],
        "at the last": [4],
    }
    found, slopes = {}, {}
    for name, dear in dear_at.items():
        states = np.zeros((len(trials), 64))
        for step, observation in enumerate(seen):
            states = cells[step in dear].step(states, observation)
        found[name], near = half_stop(cells[0], states, evidence), np.abs(evidence) < 1
        slopes[name] = np.linalg.lstsq(np.vander(evidence[near], 2), states[near])[0]
        if name == "cheap":
            cheap = states
    gain, offset = slopes["dear"] - slopes["cheap"]
    return found | {
        "dear offset only": half_stop(cells[0], cheap + offset, evidence),
        "dear gain only": half_stop(cells[0], cheap + np.outer(evidence, gain), evidence),
    }


def noise(agent: RecurrentA2C) -> list[dict]:
    """The same weights, with noise at test or none."""
    agent.save(stored := io.BytesIO())
    rows = []
    for sd in (0.0, 0.1):
        result = evaluate(RecurrentA2C.load(stored, test_noise=sd), agent.task, 20_000)
        calls = analyses.verdict(result.trials, agent.task, most_trials=3_000)
        early = calls[calls["effect"] == "early commitment"].set_index("measure")
        sizes = early["size_log10"].drop("constant bound predicts").to_dict()
        rows.append(
            {"noise": sd, "regret": result.regret}
            | sizes
            | {"call": early["finding"]["in the bound"]}
        )
    return rows


def study(seed: int) -> dict[str, pd.DataFrame]:
    timed, endless = (
        RecurrentA2C("GruPolicy", gym.make("HetEvidence-v0", task=task), seed=seed).learn()
        for task in (TIMED, ENDLESS)
    )
    env, rng = gym.make("HetEvidenceCued-v0", conditions=COSTS), np.random.default_rng(seed)
    tables = {
        "the bound after 9 samples, with a deadline": [collapse(timed, rng)],
        "the same with no deadline (control)": [collapse(endless, rng)],
        "the bound after 4 samples, by when the cue is dear": [
            cost(RecurrentA2C("GruPolicy", env, seed=seed).learn())
        ],
        "early commitment, by the noise at test": noise(endless),
    }
    return {name: pd.DataFrame(rows).assign(seed=seed) for name, rows in tables.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    results = call_all(
        [partial(study, s) for s in range(parser.parse_args().seeds)], available_cores()
    )
    for title in results[0]:
        table = pd.concat(each[title] for each in results)
        print(f"\n{title}\n{table.round(3).to_string(index=False)}")
