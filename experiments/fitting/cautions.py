"""What a reader of a fit should be told, in words."""

import re
from collections.abc import Mapping
from typing import Any

from hetevidence_gym.describing import value_text
from hetevidence_gym.experiments.fitting import estimates
from hetevidence_gym.experiments.fitting.comparison import is_nested
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.fitting.fitted import Fitted
from hetevidence_gym.experiments.fitting.problem import FOLLOW_THE_BOUND, MOST_FOLLOWED_VALUES
from hetevidence_gym.experiments.trials.dataset import Dataset

FEWEST_TRIALS = 100  # for a fit of one subject's trials alone
DECISIVE_BIC = 6
_FEWEST_SUBJECTS = 6
_MEANINGS = {
    "bound_log10": "the height of the bound",
    "softness_log10": "how sharp the bound is",
    "rise_log10": "how far the bound rises",
    "rise_steps": "how quickly the bound rises",
    "fall_log10": "how far the bound falls",
    "fall_power": "how late the bound falls",
    "cost": "the subjective cost of a sample",
    "urgency": "how that cost grows",
    "temperature": "how random the actions are",
    "noise_log10": "the noise",
    "leak": "the leak",
    "weight_power": "how the weights are bent",
    "bias_log10": "the side bias",
    "bound_sd_log10": "how much the bound varies across trials",
    "lag_samples": "the lag",
    "lag_spread": "how much the lag varies",
    "overrun": "the chance of sampling at the deadline",
    "lapse": "the rate of lapses",
}
# These shape another parameter, or are a plain count.
_MINOR = ("lag_spread", "overrun")


def meaning(parameter: str) -> str:
    if found := re.fullmatch(r"weight_(\d+)_log10", parameter):
        return f"the weight of stimulus {found[1]}"
    return _MEANINGS.get(parameter, parameter)


def in_words(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def about_the_data(data: Dataset) -> list[str]:
    notes = []
    chose = (trials for _, trials in data.parts.values() if not trials.imposed.all())
    if assumed := [trials.task for trials in chose if "cost" in trials.task.assumed]:
        notes.append(
            f"no cost was given, so regret assumes {value_text(assumed[0].cost)} a sample against "
            f"a reward of {value_text(assumed[0].reward)}. Whether the subjects stop too soon or "
            "too late depends on it"
        )
    tasks = data.tasks.values()
    if any(task.timing for task in tasks):
        notes.append(
            "rates count the seconds that the task's timing gives, not response times; and each "
            "condition is taken to have its own rate, as when conditions come in blocks"
        )
    if any(task.hazard for task in tasks):
        notes.append(
            "the models let old evidence fade as an ideal observer of this hazard does. A leak "
            "above 0 is more forgetting than that, and below 0 less"
        )
    if unfinished := int(data.gathered(lambda trials: trials.unfinished).sum()):
        notes.append(
            f"{unfinished:,} trials have no choice and did not reach a timeout deadline. Their "
            "samples are modelled, and what came next is taken as unobserved"
        )
    if imposed := int(data.gathered(lambda trials: trials.imposed).sum()):
        notes.append(
            f"in {imposed:,} of the {len(data):,} trials the stop was imposed. They inform the "
            "weights, leak and noise, and say nothing of when to stop; their regret counts only "
            "the side chosen"
        )
    return notes


def about_pooling(trial_counts: list[int]) -> list[str]:
    notes = [
        "pooling subjects whose bounds differ can mimic a rising bound, because the hasty ones "
        "drop out first; pooled intervals also treat all trials as independent"
    ]
    if (few := sum(count < FEWEST_TRIALS for count in trial_counts)) == len(trial_counts):
        notes.append(
            f"with at most {max(trial_counts)} trials a subject, only the pooled fits mean "
            f"anything; a subject's own fit needs {FEWEST_TRIALS}"
        )
    elif few:
        notes.append(
            f"{few} subjects have under {FEWEST_TRIALS} trials, and count in the pooled fits only"
        )
    return notes


def _is_beaten(fitted: Fitted, name: str) -> bool:
    """On real data, integrated BIC can move by a point a subject between starting points."""
    only_larger = is_nested(fitted.optima[fitted.best].problem, fitted.optima[name].problem)
    decisive = DECISIVE_BIC if only_larger else max(DECISIVE_BIC, fitted.study.subject_count)
    return fitted.bic(name) - fitted.bic(fitted.best) >= decisive


def _won_by_differing(fitted: Fitted) -> list[str]:
    """A subject's own rise or fall may be negative, so a model can win on a mean change of 0."""
    if fitted.frequencies is None:
        return []
    commonest = list(fitted.optima)[fitted.frequencies.frequency.argmax()]
    notes = []
    for model, claim in {commonest: "is commonest", fitted.best: "wins"}.items():
        found = estimates.means(fitted.optima[model])
        notes += [
            f"{model} {claim} because subjects differ in {meaning(name)}, in either direction; on "
            "average that is not clearly above 0"
            for name in ("rise_log10", "fall_log10")
            if name in found and found[name]["low"] <= 0
        ]
    return notes


def about_the_fit(
    fitted: Fitted, record: Mapping[str, Any], flaws: list[dict[str, Any]]
) -> list[str]:
    """`record` and `flaws` are the best model's."""
    found = record["estimates"]
    study, best, notes = fitted.study, fitted.best, []
    if len(study.data) < FEWEST_TRIALS:
        notes.append(f"with only {len(study.data)} trials in all, the fits mean little")
    if 1 < study.subject_count < _FEWEST_SUBJECTS:
        notes.append(
            f"{study.subject_count} subjects say little about a population, so its intervals are "
            "wide; each subject's own estimates are not affected"
        )
    close = [name for name in fitted.optima if name != best and not _is_beaten(fitted, name)]
    if close:
        notes.append(
            f"the data cannot tell {best} from {in_words(close)}: the gap in BIC is too small"
        )
    notes += _won_by_differing(fitted)
    # A flaw that is estimated as absent is on its limit, but that is an answer.
    vague = [
        meaning(each.name)
        for each in fitted.optima[best].problem.parameters
        if not (row := found[each.name])["identified"]
        and each.name not in _MINOR
        and not (row["estimate"] == each.absent == 0 and row["high"] < (each.useful_width or 0))
    ]
    if vague:
        notes.append(
            f"in the {best} model the data cannot identify {in_words(vague)}: the interval is too "
            "wide to use, or the estimate is at the end of its range"
        )
    problem = fitted.optima[best].problem
    followers = [
        meaning(each.name)
        for each in problem.parameters
        if each.name in FOLLOW_THE_BOUND and each.name not in study.formulas
    ]
    of_bound = study.terms.get("bound_log10", ())
    if followers and len(list(study.terms_for_followers)):
        notes.append(
            f"{in_words(followers)} may also differ by {study.formulas['bound_log10']}, so that a "
            "difference in them is not taken for one in the bound"
        )
    if fine := [term for term in of_bound if term not in study.terms_for_followers]:
        notes.append(
            f"{in_words(fine)} has over {MOST_FOLLOWED_VALUES} values for a subject, so it acts "
            "on the bound alone: not on the noise, the leak or the optimal model's cost"
        )
    if len(study.data.parts) > 1 and not any("condition" in term.casefold() for term in of_bound):
        notes.append(
            "the bound is the same in all conditions; if it is not, that can mimic a rising bound"
        )
    clear = {
        row["parameter"]
        for row in record["effects"]
        if row["term"] != INTERCEPT and row["low"] * row["high"] > 0
    }
    if doubtful := [
        meaning(row["parameter"])
        for row in flaws
        if row["parameter"] in clear and not row["supported"]
    ]:
        notes.append(
            f"BIC is no worse without {in_words(doubtful)}, so do not rely on the effects on that"
        )
    if unsettled := [name for name, each in fitted.optima.items() if not each.settled]:
        notes.append(f"the search did not settle for {in_words(unsettled)}")
    return notes


def yardstick_finding(gain: Mapping[str, Any]) -> str:
    plain = "Yes" if gain["low"] > 0 else "None is found"
    return (
        f"Do the models miss something? {plain}: on held-out trials, a small network fitted to the "
        f"actions has a log likelihood {gain['gain']:+,.0f} ({gain['low']:,.0f} to "
        f"{gain['high']:,.0f}) from that of {gain['over']}, the best of them."
    )
