"""The text of a formula: which columns it names, and the habits of other packages that it shows."""

import re
from collections.abc import Collection, Iterator

from hetevidence_gym.checks import InputError, known_keys
from hetevidence_gym.experiments.trials.labels import column_key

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
