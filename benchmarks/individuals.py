"""Are careless subjects caught, and do intervals about individuals cover the truth?

python benchmarks/individuals.py careless [--seeds N]
python benchmarks/individuals.py traits [--seeds N]
python benchmarks/individuals.py confidence [--seeds N]

The subjects come from `ReferenceSubject`, which shares no code with the likelihood.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

from hetevidence_gym import Task
from hetevidence_gym.experiments import fit
from hetevidence_gym.experiments.fitting.careless import flags
from hetevidence_gym.experiments.fitting.reference_subject import ReferenceSubject as Subject
from hetevidence_gym.experiments.processes import available_cores, call_all
from hetevidence_gym.experiments.trials.dataset import as_dataset

BEADS = Task(evidence={"kind": "table", "p_a": [0.7, 0.3], "p_b": [0.3, 0.7]}, deadline=15)
SHAPES = Task(deadline=10)
GUESSER = Subject([1e6], lapse=0.2, noise=100)


def played(subjects, task, trials, rng, prefix="p") -> pd.DataFrame:
    return pd.concat(
        each.play(task, trials, int(rng.integers(2**32)), f"{prefix}{index:02}")
        for index, each in enumerate(subjects)
    )


def careless(seed: int) -> dict[str, float]:
    """21 careful people, of whom the patients' bound is 0.3 lower, and 3 patients who guess."""
    rng = np.random.default_rng([seed, 31])
    bounds = rng.normal(1.2, 0.2, 21) - 0.3 * (np.arange(21) >= 12)
    clean = played([Subject([each], 0.12, 0.15) for each in bounds], BEADS, 60, rng)
    clean["group"] = np.where(clean["subject"] >= "p12", "patient", "control")
    guessers = played([GUESSER] * 3, BEADS, 60, rng, "x").assign(group="patient")
    options = {"models": ["constant"], "effects": {"bound_log10": "group"}}
    both = fit(pd.concat([clean, guessers]), BEADS, **options)
    # Another seed, or with all three caught the two fits would be the same to the last digit.
    alone = fit(clean, BEADS, seed=1, **options)
    is_flagged = both.subjects["flag"] != ""
    effect, truth = (each.effects["estimate"][1] for each in (both, alone))
    row = {
        "guessers flagged": is_flagged[21:].mean(),
        "others flagged": is_flagged[:21].mean(),
        "error in the effect": abs(effect - truth),
        "within 0.05": abs(effect - truth) <= 0.05,
    }
    for name, subject in {
        "noisy": Subject(noise=0.6),
        "hasty": Subject([0.15], noise=0.15),
    }.items():
        row[f"{name} flagged"] = (
            len(flags(as_dataset(played([subject] * 10, BEADS, 60, rng), BEADS))) / 10
        )
    if len(kept := both.with_careless.query("careless == 'with' and term != 'mean'")):
        row["error if kept"] = abs(kept["estimate"].iloc[0] - truth)
    return row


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


if __name__ == "__main__":
    studies = {"careless": careless, "traits": traits, "confidence": confidence}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=studies)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--workers", type=int, default=available_cores())
    given = parser.parse_args()
    jobs = [partial(studies[given.what], seed) for seed in range(given.seeds)]
    rows = pd.DataFrame(call_all(jobs, given.workers)).astype(float)
    print(rows.agg(["mean", "max"]).T.round(3).to_string())
