"""From formulas such as "condition + group" to a column of numbers for each term."""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError, known_keys
from hetevidence_gym.experiments.core.labels import (
    about_slips,
    column_key,
    is_missing,
    label_key,
    merged,
    number_in,
    slips,
    some_of,
    with_decimal_points,
)
from hetevidence_gym.experiments.people.reading.header import WITHIN

_TOKEN = re.compile(
    r"""`(?P<quoted>[^`]+)`|(?P<text>"[^"\\]*"|'[^'\\]*')|(?P<number>\d+\.?\d*(e-?\d+)?|\.\d+)"""
    r"|(?P<name>[^\W\d][\w.]*)(?P<called>\s*(\(|=(?!=)))?"
)
_CONSTANT = re.compile(r"True|False|None|np\.(pi|e)|contr\.(sum|treatment|helmert|diff|poly|SAS)")
_PLAIN_FUNCTION = re.compile(
    r"C|I|scale|center|standardize|poly|bs|cr|cs|cc|Treatment|Sum|Helmert|Diff|Poly|abs"
    r"|(np\.)?(log|log2|log10|exp)|np\.(log1p|sqrt|abs|sign|minimum|maximum|tanh|sin|cos)"
    r"|contr\.(sum|treatment|helmert|diff|poly|SAS)"
)
_BY_SUBJECT = re.compile(r"\+?\s*\((?P<slopes>[^()|]*)\|+\s*(?P<unit>[^()|]*?)\s*\)")
INTERCEPT = "Intercept"
MAX_TERMS = 100
_ALWAYS_TEXT = ("subject", "condition", "group")
_OUTCOMES = ("stimuli", "samples", "choice", "rt")
CHOICE, OUTCOME = "previous_choice", "previous_outcome"
_MEANINGS = {
    CHOICE: "1 after B and -1 after A",
    OUTCOME: "1 after a right choice and -1 after a wrong one",
}


def _columns_in(formula: str) -> Iterator[re.Match[str]]:
    for token in _TOKEN.finditer(formula):
        name = token["name"]
        if token["quoted"] or (name and not token["called"] and not _CONSTANT.fullmatch(name)):
            yield token


def columns_named(formula: str) -> list[str]:
    """As the formula spells them. formulaic's own list loses those inside `scale` or with a dot."""
    return list(dict.fromkeys(each["quoted"] or each["name"] for each in _columns_in(formula)))


def with_dotted_names_quoted(formula: str) -> str:
    for token in reversed(list(_columns_in(formula))):
        if token["name"] and "." in token["name"]:
            formula = f"{formula[: token.start()]}`{token['name']}`{formula[token.end() :]}"
    return formula


def column_for(name: str, columns: Collection[str]) -> str:
    by_spelling = {column_key(each): each for each in columns}
    known_keys("column", [column_key(name)], by_spelling)
    return name if name in columns else by_spelling[column_key(name)]


def is_plain(formula: str) -> bool:
    """Whether it can only do arithmetic on columns. Any other formula can run any Python."""
    for token in _TOKEN.finditer(formula):
        if (token["called"] or "").endswith("(") and not _PLAIN_FUNCTION.fullmatch(token["name"]):
            return False
        if token["text"] and re.search(r"\w$", formula[: token.start()]):  # as in an f-string
            return False
        if token["quoted"] and not re.fullmatch(r"[\w .\-/%]+", token["quoted"]):
            return False
    return bool(re.fullmatch(r"[-+*/:()\[\],=<>!^{}%&|\s]*", _TOKEN.sub("", formula)))


def without_subject_terms(parameter: str, formula: str, population: bool) -> tuple[str, list[str]]:
    """lme4's (1 | subject) asks for what a population fit always does."""
    for found in _BY_SUBJECT.finditer(formula):
        if not re.fullmatch(r"subj(ect)?|participant|id", found["unit"], re.I) or not population:
            raise InputError(
                f"the effect {parameter} ~ {formula}: only subjects can have effects of their own, "
                f"and only in a population. Leave that term out, or write C({found['unit']})"
            )
    rest = _BY_SUBJECT.sub("", formula).strip().lstrip("+").strip() or "1"
    for found in _BY_SUBJECT.finditer(formula):
        if lacking := set(columns_named(found["slopes"])) - set(columns_named(rest)):
            raise InputError(
                f"the effect {parameter} ~ {formula}: write {min(lacking)} as a term too. Subjects "
                "then differ in its effect"
            )
    if not _BY_SUBJECT.search(formula):
        return formula, []
    return rest, [
        f"{parameter} ~ {formula} is fitted as {parameter} ~ {rest}: subjects always differ, in "
        "their means and in every effect that is measured within them"
    ]


class Terms(NamedTuple):
    """A formula's columns, without the intercept."""

    columns: pd.DataFrame
    # The columns that belong together, such as a variable's levels, with how many variables each
    # group multiplies.
    groups: list[tuple[int, list[str]]]
    levels: dict[str, list[str] | None]  # of each variable, the reference first; None for numbers
    specification: Any  # formulaic's, which remembers such things as the mean that `scale` took
    notes: list[str]
    variables: pd.DataFrame

    @property
    def references(self) -> dict[str, str]:
        """For each variable with levels, the one that has no column."""
        return {name: levels[0] for name, levels in self.levels.items() if levels}

    def of_other_trials(self, labels: pd.DataFrame) -> pd.DataFrame:
        variables = {}
        for name, levels in self.levels.items():
            text = _filled_in(name, labels)
            text = text if levels else with_decimal_points(text, name)
            meanings: Any = {label_key(each): each for each in levels or ()}
            known = {
                cell: meanings.get(label_key(cell)) if levels else number_in(cell)
                for cell in text.unique()
            }
            if unknown := [cell for cell, meaning in known.items() if meaning is None]:
                expected = f"one of {', '.join(levels)}" if levels else "a number"
                raise InputError(f"{name} is {unknown[0]!r}, but in the fit it was {expected}")
            kind = pd.CategoricalDtype(levels) if levels else float
            variables[name] = text.astype(object).map(known).astype(kind)
        try:
            matrix = self.specification.get_model_matrix(pd.DataFrame(variables, labels.index))
        except Exception as error:  # such as a value beyond a spline's ends
            raise InputError(f"the formula does not apply to these trials: {error}") from None
        return pd.DataFrame(matrix).astype(float)[self.columns.columns]


def terms_of(parameter: str, formula: object, labels: pd.DataFrame) -> Terms:
    """The formula is run as code; nothing from `labels` ever is."""
    from formulaic import Formula, SimpleFormula

    if not isinstance(formula, str):
        raise InputError(f"the effect on {parameter} must be a formula, as text; got {formula!r}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # what is not finite is refused below
            parsed = Formula(with_dotted_names_quoted(formula))
            if not isinstance(parsed, SimpleFormula):
                raise InputError("give only the terms, with no ~ or |")
            variables, notes = {}, []
            for name in columns_named(formula):
                variables[name], more = _variable(name, labels)
                notes += more
            frame = pd.DataFrame(variables, labels.index)
            matrix = parsed.get_model_matrix(frame, context={}, na_action="raise")
        groups = [
            (term.degree, list(matrix.columns[indices]))
            for term, indices in matrix.model_spec.term_indices.items()
            if term.degree and indices
        ]
        levels = {
            name: list(values.cat.categories) if values.dtype == "category" else None
            for name, values in variables.items()
        }
        columns = _checked(pd.DataFrame(matrix).astype(float))
        return Terms(columns, groups, levels, matrix.model_spec, notes, frame)
    except Exception as error:  # a formula may call anything
        first_line = str(error).strip().partition("\n")[0]
        raise InputError(f"the effect {parameter} ~ {formula}: {first_line}") from None


def _filled_in(name: str, labels: pd.DataFrame) -> pd.Series:
    text = labels[column_for(name, list(labels))].astype("string").fillna("")
    if name == "condition":  # each has a task, whatever it is called
        return text
    if (missing := text.isin([cell for cell in text.unique() if is_missing(cell)])).any():
        whose = some_of(list(labels["subject"][missing].unique())) if "subject" in labels else "all"
        raise InputError(
            f"{name} is missing in {missing.sum():,} trials, of {whose}; fill it in or leave them "
            "out"
        )
    return text


def _variable(name: str, labels: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    text = _filled_in(name, labels) if column_key(name) not in _OUTCOMES else None
    if text is None:
        raise InputError(f"{name} is what the model explains, so it cannot be a regressor")
    if column_key(name) not in _ALWAYS_TEXT:
        text = with_decimal_points(text, name)
    numbers = {cell: number_in(cell) for cell in text.unique()}
    if column_key(name) not in _ALWAYS_TEXT:
        if not (words := [cell for cell, number in numbers.items() if number is None]):
            return text.map(numbers).astype(float), []
        if len(words) < len(numbers) / 2:
            raise InputError(f"{name} holds numbers, but also {words[0]!r}")
    if len(numbers) > MAX_TERMS:
        raise InputError(f"{name} has {len(numbers):,} different values; the limit is {MAX_TERMS}")
    text, notes = (text, []) if name in ("subject", "condition") else merged(text, name)
    if text.nunique() == 1:
        raise InputError(f"{name} is {text.iloc[0]!r} in every trial")
    doubtful = slips(text)  # these come last, so that none is the reference
    levels = sorted(text.unique(), key=lambda level: (level in doubtful, level))
    return text.astype(object).astype(pd.CategoricalDtype(levels)), notes + about_slips(text, name)


def _checked(terms: pd.DataFrame) -> pd.DataFrame:
    if INTERCEPT not in terms:
        raise InputError(
            "the intercept cannot be removed. Leave out the 0 or -1; a level's own mean is then a "
            "contrast, such as Intercept + condition[T.dear]"
        )
    if terms.shape[1] > MAX_TERMS + 1:
        raise InputError(f"it has {terms.shape[1] - 1} terms; the limit is {MAX_TERMS}")
    if not np.isfinite(terms.to_numpy()).all():
        raise InputError("a term is not a finite number in every trial")
    rows = terms.drop_duplicates().to_numpy()
    rows = rows / np.maximum(np.linalg.norm(rows, axis=0), 1e-300)
    for count in range(2, rows.shape[1] + 1):
        if np.linalg.matrix_rank(rows[:, :count], tol=1e-8) < count:
            shares = np.linalg.lstsq(rows[:, : count - 1], rows[:, count - 1])[0]
            others = terms.columns[: count - 1][np.abs(shares) > 1e-6]
            raise InputError(
                f"{terms.columns[count - 1]} is confounded with "
                f"{', '.join(others) or 'nothing at all'}, so their effects cannot be told apart"
            )
    return terms.drop(columns=INTERCEPT)


def with_history(table: pd.DataFrame, formulas: Iterable[str]) -> tuple[pd.DataFrame, list[str]]:
    """Adds whichever of the two the formulas name, unless the table has a column of that name."""
    named = {column_key(name) for each in formulas for name in columns_named(each)}
    wanted = [name for name in _MEANINGS if name in named - set(map(column_key, table))]
    if not wanted:
        return table, []
    number = pd.to_numeric(table["trial"], errors="coerce")
    # Conditions may be interleaved, so they divide the trials only if their numbers restart.
    within = [name for name in WITHIN if name in table and name != "condition"]
    if "condition" in table and table.duplicated([*within, "trial"]).any():
        within.append("condition")
    if number.isna().any() or table.duplicated([*within, "trial"]).any():
        raise InputError(
            f"{wanted[0]} needs trial to be a number that does not repeat within a subject's block"
        )
    side = table["choice"].map({"A": -1, "B": 1}).fillna(0).astype(float)
    target = table.get("target", pd.Series("", table.index)).map({"A": -1, "B": 1})
    if OUTCOME in wanted and target.isna().all():
        raise InputError(f"{OUTCOME} needs a target column")
    own = {CHOICE: side, OUTCOME: side * target.fillna(0).astype(float)}
    keys = [table[name].astype(str) for name in within]
    before = pd.MultiIndex.from_arrays([*keys, number]).get_indexer(
        pd.MultiIndex.from_arrays([*keys, number - 1])
    )
    columns = {name: np.append(own[name], 0)[before] for name in wanted}
    notes = [
        f"{name} is {_MEANINGS[name]}, and 0 in the {(column == 0).sum():,} trials that open a "
        "block or follow a gap or a trial without one"
        for name, column in columns.items()
    ]
    return table.assign(**columns), notes
