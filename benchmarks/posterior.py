"""Is a fit the posterior that it claims to be?

python benchmarks/posterior.py nuts [FILE --design FILE] [--only TEXT] [--draws N]
python benchmarks/posterior.py ranks [--seeds N]
python benchmarks/posterior.py coverage [--seeds N] [--only TEXT]
python benchmarks/posterior.py invariance FILE --design FILE [--models a,b] [--every N]

nuts: the default sampler against NUTS, on two small cases, and on six subjects of any FILE.
ranks: simulation-based calibration. Each data set is drawn from the prior, so the truth's rank
    among the posterior's draws must be uniform.
coverage: intervals and false calls, for subjects who do not come from the fitted model.
invariance: the same file fitted again with A and B mirrored, the models in reverse, the subjects
    renamed and shuffled, and another seed. FILE must have two stimuli.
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
from hetevidence_gym.experiments.fitting.model_fit import fit_model
from hetevidence_gym.experiments.fitting.prepared import PreparedData
from hetevidence_gym.experiments.fitting.problem import Problem
from hetevidence_gym.experiments.fitting.reference_subject import ReferenceSubject
from hetevidence_gym.experiments.fitting.simulation import FittedPart, simulated_table
from hetevidence_gym.experiments.inference import nuts
from hetevidence_gym.experiments.observers import FLAWS, MODELS
from hetevidence_gym.experiments.observers.builtin import DEFAULT_MODELS
from hetevidence_gym.experiments.processes import available_cores, call_all
from hetevidence_gym.experiments.trials.dataset import as_dataset

TASK = Task(cost=0.01, deadline=10)


def people(rng, bounds, trials, **flaws) -> pd.DataFrame:
    """Each flaw has an entry a subject."""
    return pd.concat(
        ReferenceSubject([bound], **{name: each[index] for name, each in flaws.items()})
        .play(TASK, trials, int(rng.integers(2**32)), f"s{index}")
        .assign(group="ab"[index % 2])
        for index, bound in enumerate(bounds)
    )


def small_case(name: str, given) -> tuple[pd.DataFrame, Task, list[str]]:
    rng = np.random.default_rng(20)
    if name == "real":
        table = pd.read_csv(given.file).fillna("")
        subjects = table["subject"].unique()
        table = table[table["subject"].isin(subjects[:: -(-len(subjects) // 6)])]
        task, _ = read_design(given.design, {})
        return table.groupby("subject").head(20), task, ["noise", "leak", "bias", "lapses"]
    if name == "a flaw left out":
        table = people(rng, rng.normal(1.3, 0.25, 6), 50, noise=[0.25] * 6, lag=[1] * 6)
        return table, TASK, ["noise", "leak"]
    table = people(rng, rng.normal(1.3, 0.25, 24), 8, noise=[0.25] * 24, leak=[0.1] * 24)
    return table, TASK, ["noise", "leak", "lapses"]


def against_nuts(name: str, given) -> str:
    nuts.TUNING, nuts.DRAWS = given.draws // 3, given.draws
    table, task, flaws = small_case(name, given)
    found, seconds = {}, {}
    for sampler in ("ep", "nuts"):
        start = time.perf_counter()
        result = fit(table, task, models=["constant"], flaws=flaws, sampler=sampler)
        seconds[sampler] = round(time.perf_counter() - start)
        means = result.draws().query("term == 'mean'")
        # A size is compared as its logarithm, since its tail is long.
        sizes = means["parameter"].isin(["softness_log10", "noise_log10", "lapse", "overrun"])
        means.loc[sizes, "value"] = np.log(means["value"][sizes])
        found[sampler] = means.groupby("parameter", sort=False)["value"].agg(["mean", "std"])
    ours, theirs = found["ep"], found["nuts"]
    table = pd.DataFrame(
        {
            "mean, in SDs": (ours["mean"] - theirs["mean"]) / theirs["std"],
            "SD, as a ratio": ours["std"] / theirs["std"],
        }
    )
    checks = result.diagnostics.query("model == 'constant'")
    return f"{name}: seconds {seconds}\n{table.round(2)}\n{checks.round(3)}\n"


def ranks(seed: int) -> dict[str, float]:
    """The priors take their scale from the data, so one pilot's scale serves every data set."""
    rng = np.random.default_rng([seed, 21])
    model = replace(MODELS["constant"], without=set(FLAWS) - {"noise", "leak", "bias", "lapses"})
    pilot = people(np.random.default_rng(0), [1.3] * 10, 30)
    pilot["stimuli"] = [
        " ".join(s.split()[:n]) for s, n in zip(pilot.stimuli, pilot.samples, strict=True)
    ]
    fixed = {"overrun": 0}
    problem = Problem(PreparedData(as_dataset(pilot, TASK), population=True, fixed=fixed), model)
    hierarchy, (part,) = problem.hierarchy, problem.prepared.parts
    coefficients = rng.normal(hierarchy.prior_mean, hierarchy.prior_sd)
    log_sds = rng.normal(hierarchy.log_sd_mean, hierarchy.log_sd_spread)
    points = rng.normal(hierarchy.design @ coefficients, hierarchy.sds(log_sds))
    values = problem.values(points, part.example)
    played = FittedPart(problem.models[0], values, part, None)
    table = simulated_table(problem.prepared.data, [played], rng)
    prepared = PreparedData(as_dataset(table, TASK), population=True, fixed=fixed)
    prepared.parts[0] = replace(prepared.parts[0], context=part.context)
    posterior = fit_model(prepared, model, seed).posterior
    names = [each.parameter.name for each in problem.free]
    found = np.append(posterior.coefficients < coefficients, posterior.log_sds < log_sds, axis=1)
    keys = [*names, *(f"sd of {name}" for name in names)]
    return dict(zip(keys, found.mean(axis=0), strict=True)) | {"passed": posterior.passed}


def rank_table(rows: pd.DataFrame) -> str:
    passed = rows.pop("passed").mean()
    table = pd.DataFrame(
        {
            "p of uniform ranks": rows.apply(lambda each: stats.kstest(each, "uniform").pvalue),
            "95% covers": ((rows > 0.025) & (rows < 0.975)).mean(),
            "50% covers": ((rows > 0.25) & (rows < 0.75)).mean(),
        }
    )
    return f"{table.round(3)}\n{passed:.0%} of {len(rows)} fits passed their checks"


POPULATIONS = {"Gaussian, 16 x 40": (16, 40), "skewed, 16 x 40": (16, 40), "8 trials": (60, 8)}


def coverage(name: str, seed: int) -> dict[str, object]:
    """The mean bound is 1.3, the noise 0.3 and the leak 0.1, in both groups."""
    rng, (subjects, trials) = np.random.default_rng([seed, 22]), POPULATIONS[name]
    if name.startswith("skewed"):
        own = rng.exponential(size=(3, subjects)) - 1
    else:
        own = rng.standard_normal((3, subjects))
    truth = {"bound_log10": 1.3, "noise_log10": 0.3, "leak": 0.1}
    bounds, noises, leaks = np.array([[1.3], [0.3], [0.1]]) + own * [[0.25], [0.07], [0.03]]
    table = people(rng, bounds, trials, noise=noises.clip(0), leak=leaks)
    result = fit(table, TASK, models=["constant"], effects={"bound_log10": "group"}, seed=seed)
    means = result.estimates.set_index("parameter")
    effects = result.effects.query("term != 'Intercept'").set_index("parameter")
    row: dict[str, object] = {
        "population": name,
        "failed": bool(result.warnings[:1] and "own checks" in result.warnings[0]),
    }
    for key, value in truth.items():
        row[f"covers {key}"] = means["low"][key] <= value <= means["high"][key]
        row[f"false effect on {key}"] = effects["low"][key] > 0 or effects["high"][key] < 0
    return row


def mirrored(table: pd.DataFrame, task):
    def of(task: Task) -> Task:
        own = task.to_dict()
        for name in ("reward", "penalty"):
            if isinstance(own[name], dict):
                own[name] = {"a": own[name]["b"], "b": own[name]["a"]}
        return Task.from_dict(own | {"prior_b": 1 - task.prior_b})

    table = table.assign(
        stimuli=table["stimuli"].str.translate(str.maketrans("01", "10")),
        **{
            name: table[name].str.translate(str.maketrans("AB", "BA"))
            for name in ("choice", "target")
        },
    )
    if "start_log10" in table:
        table["start_log10"] = -table["start_log10"].astype(float)
    return table, of(task) if isinstance(task, Task) else {k: of(v) for k, v in task.items()}


def refit(table, task, effects, models, changed: bool) -> dict[str, pd.DataFrame]:
    if changed:
        table, task = mirrored(table.sample(frac=1, random_state=0), task)
        table, models = table.assign(subject="x" + table["subject"].str[::-1]), models[::-1]
    start = time.perf_counter()
    result = fit(table, task, effects=effects or None, models=models, seed=int(changed))
    draws = result.draws().query("not term.str.startswith('sd(')")
    if changed:
        draws.loc[draws["parameter"] == "bias_log10", "value"] *= -1
    values = draws.groupby(["model", "parameter", "term"])["value"]
    low, middle, high = (values.quantile(each) for each in (0.025, 0.5, 0.975))
    return {
        "estimates": pd.DataFrame({"estimate": middle, "sd": values.std(), "width": high - low}),
        "models": result.models.set_index("model")[["log_evidence", "log_evidence_se"]],
        "calls": pd.concat([result.flaws.set_index("parameter"), result.bound])[
            ["estimate", "low", "high", "call", "borderline"]
        ],
        "failed": result.diagnostics.query("not passed"),
        "seconds": round(time.perf_counter() - start),
    }


def invariance(given) -> None:
    task, effects = read_design(given.design, {})
    table = pd.read_csv(given.file, dtype=str, keep_default_na=False)
    table = table[table["subject"].isin(table["subject"].unique()[:: given.every])]
    jobs = [partial(refit, table, task, effects, given.models.split(","), n) for n in (False, True)]
    one, other = call_all(jobs, given.workers)
    a, b = one["estimates"], other["estimates"]
    moves = pd.DataFrame(
        {
            "moved, in SDs": (a["estimate"] - b["estimate"]).abs() / ((a["sd"] + b["sd"]) / 2),
            "width changed by": np.exp(np.log(a["width"] / b["width"]).abs()) - 1,
        }
    )
    beyond = moves[(moves["moved, in SDs"] > 1 / 3) | (moves["width changed by"] > 0.25)]
    print(f"seconds: {one['seconds']}, {other['seconds']}; {len(moves)} estimates")
    print(moves.describe().loc[["50%", "max"]].round(2), beyond.round(2).to_string(), sep="\n")
    for name in ("models", "calls"):
        print(one[name].join(other[name].add_suffix(" again")).round(2).to_string())
    print("failed checks:", pd.concat([one["failed"], other["failed"]]).round(2), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["nuts", "ranks", "coverage", "invariance"])
    parser.add_argument("file", nargs="?", type=Path, help="real trials, with --design")
    parser.add_argument("--design", type=Path)
    parser.add_argument("--models", default=",".join(DEFAULT_MODELS))
    parser.add_argument("--every", type=int, default=1, help="keep every Nth subject")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--draws", type=int, default=nuts.DRAWS, help="in each chain of NUTS")
    parser.add_argument("--only", default="")
    parser.add_argument("--workers", type=int, default=available_cores())
    given = parser.parse_args()
    if given.what == "nuts":
        cases = ["real"] * bool(given.file) + ["a flaw left out", "8 trials"]
        names = [each for each in cases if given.only in each]
        print(
            *call_all([partial(against_nuts, each, given) for each in names], given.workers),
            sep="\n",
        )
    elif given.what == "ranks":
        jobs = [partial(ranks, seed) for seed in range(given.seeds)]
        print(rank_table(pd.DataFrame(call_all(jobs, given.workers))))
    elif given.what == "coverage":
        names = [each for each in POPULATIONS if given.only in each]
        jobs = [partial(coverage, name, seed) for seed in range(given.seeds) for name in names]
        rows = pd.DataFrame(call_all(jobs, given.workers)).set_index("population").astype(float)
        print(rows.groupby("population", sort=False).mean().T.round(3).to_string())
    else:
        invariance(given)
