"""`ask`, and the questions that both it and `fit` take."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.cli.flags import Json
from hetevidence_gym.experiments.cli.output import print_json, print_table, reserve
from hetevidence_gym.files import write_file
from hetevidence_gym.progress import messages

if TYPE_CHECKING:
    from hetevidence_gym.experiments import Fit

_Asked = list[tuple[str, str, str]]  # a method of `Fit`, and its two arguments
_TITLES = {
    "contrasts": "Contrasts",
    "correlations": "Correlations of subjects' true values with traits",
    "reliabilities": "Correlations of subjects' true values across parts of the study",
}


@Parameter(name="*", group="Questions")
@dataclass(frozen=True)
class Questions:
    contrast: list[str] | None = None
    """A sum of effects, as in "bound_log10 ~ condition[T.b] - condition[T.c]". Repeatable."""
    correlation: list[str] | None = None
    """With a trait, as in "leak ~ anxiety". Repeatable."""
    reliability: list[str] | None = None
    """As in "bound_log10 ~ session" or "bound_log10 ~ halves". Each fits the model again."""

    def parsed(self) -> _Asked:
        asked = []
        for kind, texts in vars(self).items():
            for text in texts or ():
                parameter, tilde, rest = (part.strip() for part in text.partition("~"))
                if not tilde:
                    raise InputError(f'--{kind} takes "PARAMETER ~ ..."; got {text!r}')
                asked.append((kind, parameter, rest))
        return asked


NO_QUESTIONS = Questions()


def answer(result: "Fit", asked: _Asked, model: str | None = None) -> list[str]:
    """`result` remembers the answers. Returns why any question was refused."""
    refusals = []
    for kind, parameter, rest in asked:
        try:
            getattr(result, kind)(parameter, rest, model)
        except InputError as error:
            refusals.append(f"--{kind} {parameter} ~ {rest}: {error}")
    return refusals


def print_answers(result: "Fit") -> None:
    for kind, title in _TITLES.items():
        if len(table := getattr(result, kind)):
            print(f"\n{title}, with 95% intervals:")
            print_table(table, digits=3)


def ask(
    folder: Path,
    *,
    questions: Questions = NO_QUESTIONS,
    model: str | None = None,
    steps: Path | None = None,
    log_likelihood: Path | None = None,
    trials: Annotated[Path | None, Parameter(name="--trials")] = None,
    out: Path | None = None,
    trusted: bool = False,
    as_json: Json = False,
) -> None:
    """Ask more of a stored fit: contrasts, correlations, reliability, regressors, likelihoods.

    Args:
        folder: The --out of fit.
        model: By default, the best.
        steps: A new CSV file for a row a decision: the lead, the bound and the chance of stopping.
        log_likelihood: A new CSV file for the trials, each with its log likelihood.
        trials: New trials by the same subjects, for --log-likelihood.
        out: A new folder for the fit with these answers, and its report.
        trusted: Allow formulas that call more than the usual functions, and so run as Python.
    """
    from hetevidence_gym.experiments import Fit, report
    from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
    from hetevidence_gym.experiments.people.loading import as_fitted_trials

    asked = questions.parsed()
    if not (asked or steps or log_likelihood):
        raise InputError("ask for something: see hetevidence ask --help")
    if trials is not None and log_likelihood is None:
        raise InputError("--trials is for --log-likelihood")
    for path in (each for each in (steps, log_likelihood) if each is not None):
        if path.exists() or steps == log_likelihood:
            raise InputError(f"{path} is already taken; choose a new file")
    if out is not None:
        reserve(out)
    result = Fit.load(folder, trusted=trusted)
    if refusals := answer(result, asked, model):
        raise InputError("; ".join(refusals))
    if steps is not None:
        write_file(steps, csv_bytes(result.steps(model)))
        messages.print(f"Wrote {steps}")
    if log_likelihood is not None:
        table = result.trials
        if trials is not None and "reading" in result.method:
            table = as_fitted_trials(trials, table, result.task, result.method)
        found = result.log_likelihood(None if trials is None else table, model)
        write_file(log_likelihood, csv_bytes(table.assign(log_likelihood=found)))
        messages.print(f"Wrote {log_likelihood}")
    if as_json:
        print_json({kind: getattr(result, kind) for kind in _TITLES})
    elif asked:
        print_answers(result)
    if out is not None:
        result.save(out)
        messages.print(f"Wrote {report(out)}")
