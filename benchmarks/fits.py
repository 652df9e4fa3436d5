"""Is a fit the posterior that it claims to be, and are its intervals right as often as they say?

python benchmarks/fits.py ranks|coverage|careless|traits|confidence [--seeds N]
python benchmarks/fits.py invariance FILE --design FILE [--every N]

ranks: each data set is drawn from the prior, so the truth's rank among the draws must be uniform.
invariance: a file with two stimuli is fitted again with A and B mirrored, the subjects renamed and
    shuffled, and another seed.
In the others, subjects come from `ReferenceSubject`, which shares no code with the likelihood.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from hetevidence_gym import Task
from hetevidence_gym.conditions import read_design
from hetevidence_gym.experiments import fit
from hetevidence_gym.experiments.core.dataset import as_dataset
from hetevidence_gym.experiments.core.processes import available_cores, call_all
from hetevidence_gym.experiments.observers import FLAWS, MODELS
from hetevidence_gym.experiments.observers.reference_subject import ReferenceSubject as Subject
from hetevidence_gym.experiments.people.fitting.data import PreparedData
from hetevidence_gym.experiments.people.fitting.posterior import Fitted
from hetevidence_gym.experiments.people.fitting.simulation import FittedPart, simulated_table
from hetevidence_gym.experiments.people.fitting.two_choices import Problem

BEADS = Task(evidence={"kind": "table", "p_a": [0.7, 0.3], "p_b": [0.3, 0.7]}, deadline=15)
SHAPES = Task(deadline=10)
GUESSER = Subject([1e6], lapse=0.2, noise=100)


def played(subjects, task, trials, rng, prefix="p") -> pd.DataFrame:
    return pd.concat(
        each.play(task, trials, int(rng.integers(2**32)), f"{prefix}{index:02}")
        for index, each in enumerate(subjects)
    )


def ranks(seed: int) -> dict[str, float]:
    """The priors take their scale from the data, so one pilot's scale serves every data set."""
    rng = np.random.default_rng([seed, 21])
    model = replace(MODELS["constant"], without=set(FLAWS) - {"noise", "leak"})
    pilot = played([Subject()] * 8, SHAPES, 20, np.random.default_rng(0))
    seen = zip(pilot["stimuli"].str.split(), pilot["samples"], strict=True)
    pilot["stimuli"] = [" ".join(stimuli[:count]) for stimuli, count in seen]
    options = {"population": True, "fixed": {"overrun": 0}, "may_be_careless": False}
    problem = Problem(PreparedData(as_dataset(pilot, SHAPES), **options), model)
    hierarchy, (part,) = problem.hierarchy, problem.prepared.parts
    truth = rng.normal(hierarchy.prior_mean, hierarchy.prior_sd)[:, None]
    points = rng.normal(hierarchy.means(truth), hierarchy.sds(truth))
    values = {k: x.ravel() for k, x in problem.values(points, problem.own[part.example]).items()}
    player = FittedPart(*problem.models.values(), values, part, None)
    table = simulated_table(problem.prepared.data, [player], rng)
    prepared = PreparedData(as_dataset(table, SHAPES), **options)
    prepared.parts[0] = replace(prepared.parts[0], context=part.context)
    posterior = Fitted.of(Problem(prepared, model), seed).posterior
    below = (posterior.numbers < truth).mean(axis=1)
    return dict(zip(problem.meanings_of_numbers, below, strict=True))


def coverage(seed: int) -> dict[str, float]:
    """16 people play 30 trials, with flat bounds. With an odd seed, each has one flaw of four."""
    rng = np.random.default_rng([seed, 22])
    own = [{"noise": 0.4}, {"leak": 0.2}, {"lag": 1}, {"bias": 0.3}]
    flaws = [own[n // 2 % 4] if seed % 2 else {"noise": 0.3, "leak": 0.1} for n in range(16)]
    subjects = [Subject([rng.normal(1.3, 0.25)], **each) for each in flaws]
    table = played(subjects, SHAPES, 30, rng)
    table["group"] = table["subject"].str[1:].astype(int).mod(2).map({0: "a", 1: "b"})
    result = fit(table, SHAPES, effects={"bound_log10": "group"}, seed=seed)
    found, effect = (
        result.estimates.set_index("parameter"),
        result.contrast("bound_log10", "group[T.b]"),
    )
    truth = {"bound_log10": 1.3, "leak": 0.05 if seed % 2 else 0.1}
    return {f"covers {k}": found["low"][k] <= x <= found["high"][k] for k, x in truth.items()} | {
        "covers the group's effect": effect["low"] <= 0 <= effect["high"],
        "false calls on the bound": result.bound["call"].isin(["found", "reversed"]).mean(),
        "passed": result.diagnostics["passed"].all(),
    }


def careless(seed: int) -> dict[str, float]:
    """21 careful people, of whom the patients' bound is 0.3 lower, and 3 patients who guess."""
    rng = np.random.default_rng([seed, 31])
    bounds = rng.normal(1.2, 0.2, 21) - 0.3 * (np.arange(21) >= 12)
    clean = played([Subject([each], 0.12, 0.15) for each in bounds], BEADS, 60, rng)
    clean["group"] = np.where(clean["subject"] >= "p12", "patient", "control")
    guessers = played([GUESSER] * 3, BEADS, 60, rng, "x").assign(group="patient")
    options = {"effects": {"bound_log10": "group"}}
    both, alone = (fit(each, BEADS, **options) for each in (pd.concat([clean, guessers]), clean))
    is_flagged = both.subjects["p_careless"] > 0.5
    return {
        "guessers flagged": is_flagged[21:].mean(),
        "others flagged": is_flagged[:21].mean(),
        "error in the effect": abs(both.effects["estimate"][1] - alone.effects["estimate"][1]),
    }


def traits(seed: int) -> dict[str, float]:
    """30 people do 2 sessions of 20 trials. Their noise goes with the trait too."""
    rng = np.random.default_rng([seed, 32])
    link, stability = (0, 0.4, -0.8)[seed % 3], (0.3, 0.6, 0.85, 0.6)[seed % 4]
    lasting, first, second, rest, other = rng.standard_normal((5, 30))
    sessions = [
        np.sqrt(stability) * lasting + np.sqrt(1 - stability) * each for each in (first, second)
    ]
    mean = np.mean(sessions, axis=0) / np.sqrt((1 + stability) / 2)
    trait = link * mean + np.sqrt(1 - link**2) * rest
    noises = 0.25 * np.exp(0.2 * rest + 0.2 * other)
    table = pd.concat(
        played(
            [Subject([1.3 + 0.25 * z], noise=n) for z, n in zip(own, noises, strict=True)],
            SHAPES,
            20,
            rng,
        ).assign(session=index)
        for index, own in enumerate(sessions)
    )
    people = pd.DataFrame({"subject": table["subject"].unique(), "trait": trait})
    result = fit(table, SHAPES, models=["constant"], flaws=["noise", "leak"], participants=people)
    found, stable = result.correlations.iloc[0], result.reliability("bound_log10")
    own = result.subject_estimates.query("parameter == 'bound_log10'")["estimate"]
    return {
        "correlation covered": found["low"] <= link <= found["high"],
        "reliability covered": stable["low"] <= stability <= stable["high"],
        "error of reliability": stable["estimate"] - stability,
        "estimate of -0.8": found["estimate"] if link == -0.8 else np.nan,
        "the same from point estimates": np.corrcoef(own, trait)[0, 1] if link == -0.8 else np.nan,
    }


def confidence(seed: int) -> dict[str, float]:
    """One subject's 500 trials, with four ratings and a lag."""
    truth = {"noise_log10": 0.3, "confidence_noise_log10": 0.3, "criterion_log10": 1.0}
    truth |= {"criterion_gap_1_log10": 0.5, "criterion_gap_2_log10": 0.5}
    subject = Subject(noise=0.3, leak=0.1, lag=1, criteria=[1, 1.5, 2], confidence_noise=0.3)
    table = subject.play(SHAPES, 500, seed)
    rated, plain = (
        fit(table, SHAPES, models=["constant"], held_out=False, responses=each).estimates.set_index(
            "parameter"
        )
        for each in (["confidence"], [])
    )
    row = {f"covers {k}": rated["low"][k] <= each <= rated["high"][k] for k, each in truth.items()}
    widths = [(each["high"] - each["low"])["noise_log10"] for each in (rated, plain)]
    return row | {"width of the noise's interval, with ratings over without": widths[0] / widths[1]}


def mirrored(table: pd.DataFrame, task):
    def of(task: Task) -> Task:
        own = task.to_dict()
        for name in ("reward", "penalty"):
            if isinstance(own[name], dict):
                own[name] = {"a": own[name]["b"], "b": own[name]["a"]}
        return Task.from_dict(own | {"prior_b": 1 - task.prior_b})

    swaps = {"stimuli": "01", "choice": "AB", "target": "AB"}
    table = table.assign(
        **{k: table[k].str.translate(str.maketrans(x, x[::-1])) for k, x in swaps.items()}
    )
    if "start_log10" in table:
        table["start_log10"] = -table["start_log10"].astype(float)
    return table, of(task) if isinstance(task, Task) else {k: of(v) for k, v in task.items()}


def invariance(table: pd.DataFrame, task, effects, workers: int = 1) -> None:
    other, other_task = mirrored(table.sample(frac=1, random_state=0), task)
    other["subject"], found = "x" + other["subject"].str[::-1], []
    for seed, given in enumerate([(table, task), (other, other_task)]):
        start = time.perf_counter()
        result = fit(*given, effects=effects or None, seed=seed, workers=workers)
        print(
            f"{time.perf_counter() - start:.0f} s", result, result.diagnostics, sep="\n", flush=True
        )
        draws = result.draws()
        is_bias = (draws["parameter"] == "bias_log10") & ~draws["term"].str.startswith("sd(")
        draws.loc[is_bias, "value"] *= (-1) ** seed
        found.append(draws.groupby(["parameter", "term"])["value"].agg(["median", "std"]))
    moves = (found[0] - found[1])["median"].abs() / (found[0] + found[1])["std"] * 2
    print(f"The largest of {len(moves)} moves, in SDs:", moves.nlargest(3).round(2), sep="\n")


if __name__ == "__main__":
    studies = {each.__name__: each for each in (ranks, coverage, careless, traits, confidence)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=[*studies, "invariance"])
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--design", type=Path)
    parser.add_argument("--every", type=int, default=1, help="keep every Nth subject")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--workers", type=int, default=available_cores())
    given = parser.parse_args()
    if given.what == "invariance":
        table = pd.read_csv(given.file, dtype=str, keep_default_na=False)
        table = table[table["subject"].isin(table["subject"].unique()[:: given.every])]
        invariance(table, *read_design(given.design, {}), given.workers)
    else:
        jobs = [partial(studies[given.what], seed) for seed in range(given.seeds)]
        rows = pd.DataFrame(call_all(jobs, given.workers)).astype(float)
        summary = rows.agg(["mean", "max"]).T
        if given.what == "ranks":
            summary["p of uniform"] = rows.apply(lambda each: stats.kstest(each, "uniform").pvalue)
            summary["95% covers"] = ((rows > 0.025) & (rows < 0.975)).mean()
        print(summary.round(3).to_string())
