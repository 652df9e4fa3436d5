"""The `hetevidence` command. Each subcommand imports what it needs, so that the rest start fast."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, Parameter

from hetevidence_gym import __version__
from hetevidence_gym.agents.requirements import LIBRARIES, NO_TORCH
from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.cli import interrupts, many_runs, one_task, questions, suite
from hetevidence_gym.experiments.cli.output import reservations
from hetevidence_gym.experiments.cli.people import compare, describe, fit
from hetevidence_gym.experiments.cli.studies import experiment, power, recover
from hetevidence_gym.progress import messages

app = App(
    name="hetevidence",
    help="When should an agent stop gathering evidence of uneven quality?",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for _command in (
    many_runs.reproduce,
    one_task.solve,
    one_task.train,
    one_task.evaluate,
    many_runs.sweep,
    many_runs.report,
    power,
    experiment,
    describe,
    compare,
    fit,
    questions.ask,
    recover,
    suite.score,
    suite.demonstrations,
):
    app.command(_command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 0, 1 if some of the work failed, 2 for bad input, or 130 after Ctrl-C."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # on Windows, a redirected one is cp1252
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with interrupts.quiet_during_imports(), warnings.catch_warnings(), reservations:
            warnings.showwarning = lambda message, *_: messages.print(f"warning: {message}")
            status = int(app(arguments) or 0)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again
        return 1
    except InputError as error:
        messages.print(f"error: {error}")
        return 2
    except (OSError, FloatingPointError) as error:
        messages.print(f"error: {error}")
        return 1
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in LIBRARIES:
            raise
        messages.print(f"error: {NO_TORCH}")
        return 1
    except KeyboardInterrupt:
        messages.print("interrupted")
        return interrupts.STATUS
