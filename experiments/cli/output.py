"""Where a command's results go: a reserved path, and tables or JSON on stdout."""

import json
import math
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hetevidence_gym.files import reserved

if TYPE_CHECKING:
    import pandas as pd


reservations = ExitStack()  # `main` closes it when the command ends


def reserve(out: Path) -> None:
    """Refuse, before any work, an `out` that is in use or that another command will write."""
    reservations.enter_context(reserved(out))


def _plain(value: Any) -> Any:
    if hasattr(value, "columns"):
        return _plain(value.to_dict("records"))
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(result: Any) -> None:
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def print_rate(score: Mapping[str, Any], label: str = "") -> None:
    if (rate := score["rate"]) is not None:
        best = score["optimal_rate"]
        print(f"{label}reward a second {rate:.5f}, {rate / best:.1%} of the best, {best:.5f}")


def print_table(table: "pd.DataFrame", digits: int = 4) -> None:
    # na_rep does not reach columns of nullable integers.
    table = table.copy()
    for name in table.select_dtypes("Int64"):
        table[name] = table[name].astype("string").fillna("")
    print(table.to_string(index=False, na_rep="", float_format=f"{{:.{digits}f}}".format))
