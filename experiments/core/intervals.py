"""95% intervals of shares and means, and the bins in which trials are counted."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.normative.grid import Grid
from hetevidence_gym.task import Task

Z95 = float(ndtri(0.975))


def wilson(successes: Any, count: Any) -> tuple[Any, Any]:
    centre = (successes + Z95**2 / 2) / (count + Z95**2)
    half = Z95 * np.sqrt(successes * (count - successes) / count + Z95**2 / 4) / (count + Z95**2)
    return centre - half, centre + half


def bin_width(task: Task) -> float:
    """The lattice's own unit where it is wide enough to draw, or about a quarter of a sample."""
    usual = float(task.source.usual_weight_log10 * np.max(task.strength)) or 1.0
    grid = Grid(task)
    return grid.spacing if grid.exact and grid.spacing > usual / 6 else float(f"{usual / 4:.1g}")


def binned(evidence_log10: Floats, task: Task) -> Floats:
    width = bin_width(task)
    # Rounding first sends every sum that lies on a bin's edge the same way.
    return np.asarray((np.round((evidence_log10 / width).round(6)) * width).round(9) + 0.0)


def proportions(keys: dict[str, Any], happened: Bools, name: str) -> pd.DataFrame:
    """The share of rows that `happened` in each group, with Wilson's interval."""
    groups = pd.DataFrame(keys | {name: happened}).groupby(list(keys))[name]
    table = groups.agg(count="size", **{name: "mean"}).reset_index()
    low, high = wilson(table[name] * table["count"], table["count"])
    return table.assign(low=low, high=high)


def means(keys: dict[str, Any], values: ArrayLike, name: str) -> pd.DataFrame:
    """The mean of `values` in each group, with its SD and Student's interval."""
    groups = pd.DataFrame(keys | {name: values}).groupby(list(keys))[name]
    table = groups.agg(count="count", **{name: "mean"}, sd="std").reset_index()
    half = stdtrit(table["count"] - 1, 0.975) * table["sd"] / np.sqrt(table["count"])
    return table.assign(low=table[name] - half, high=table[name] + half)


def clustered_mean(values: Floats, cluster: Ints) -> tuple[float, float, float]:
    """(mean, low, high) of values that are independent only of other clusters, such as trials."""
    mean = float(values.mean())
    deviations = np.bincount(pd.factorize(cluster)[0], values - mean)
    if (clusters := len(deviations)) < 2:
        return mean, np.nan, np.nan
    error = np.sqrt(deviations @ deviations * clusters / (clusters - 1)) / len(values)
    half = float(stdtrit(clusters - 1, 0.975) * error)
    return mean, mean - half, mean + half


def clustered_means(
    keys: dict[str, Any], values: ArrayLike, name: str, cluster: Ints
) -> pd.DataFrame:
    """`clustered_mean` in each group."""
    groups = pd.DataFrame(keys | {name: values, "cluster": cluster}).groupby(list(keys))
    rows = [
        (*key, len(own), *clustered_mean(own[name].to_numpy(float), own["cluster"].to_numpy()))
        for key, own in groups
    ]
    return pd.DataFrame(rows, columns=[*keys, "count", name, "low", "high"])


def mean_interval(values: pd.Series) -> tuple[float, float, float]:
    """(mean, low, high); the interval of a single value is NaN."""
    row = means({"all": 0}, values.to_numpy(float), "mean").iloc[0]
    return float(row["mean"]), float(row["low"]), float(row["high"])


def across_seeds(tables: list[pd.DataFrame], keys: list[str], value: str) -> pd.DataFrame:
    """The mean of one analysis over the seeds for which it has any rows.

    The interval is Student's across the seeds, widened if need be to the mean of their own.
    """
    tables = [each for each in tables if len(each)] or tables[:1]
    if len(tables) == 1:
        return tables[0].assign(seeds=1)
    stacked = pd.concat(tables, ignore_index=True)
    mean = stacked.groupby(keys, sort=False).mean(numeric_only=True).reset_index()
    spread = means({key: stacked[key] for key in keys}, stacked[value], value)
    spread = mean[keys].merge(spread, on=keys, how="left")
    return mean.assign(
        low=np.fmin(mean["low"], spread["low"]),
        high=np.fmax(mean["high"], spread["high"]),
        seeds=spread["count"],
    )
