"""How far a study has got: who dropped out, how many slots are left, and the balance so far."""

import pandas as pd

from hetevidence_gym.experiments.reading.collected import DECLINED, FAILED, FINISHED, WITH_GAPS
from hetevidence_gym.experiments.reading.records import Experiment


def _holders(people: pd.DataFrame) -> pd.DataFrame:
    return people[(people["status"] != FAILED) & (people["slot"] > 0)]


def progress_in_words(people: pd.DataFrame, experiment: Experiment) -> str:
    counts = ", ".join(
        f"{count} {status}" for status, count in people["status"].value_counts().items()
    )
    free = experiment.slots - _holders(people)["slot"].nunique()
    advice = "" if free else " hetevidence experiment add gives more."
    return (
        f"{counts or 'Nobody has taken part yet'}. {free} of {experiment.slots} slots are "
        f"free.{advice}"
    )


def balance(people: pd.DataFrame, experiment: Experiment) -> pd.DataFrame:
    """A row for each side and order of conditions."""
    slots = pd.DataFrame(experiment.record["slots"]).set_index("slot")
    started = _holders(people[people["status"] != DECLINED])
    finished = started[started["status"].isin([FINISHED, WITH_GAPS])]
    counts = {
        "planned": 1,
        "started": started["slot"].value_counts().reindex(slots.index, fill_value=0),
        "finished": finished["slot"].value_counts().reindex(slots.index, fill_value=0),
    }
    table = slots.assign(order=slots["order"].str.join(", "), **counts)
    return table.groupby(["left", "order"])[list(counts)].sum().reset_index()
