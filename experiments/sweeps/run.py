"""One run of a sweep, as a description that can be checked and sent without loading torch."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from hetevidence_gym.agents.settings import Settings
from hetevidence_gym.experiments.processes import OnProgress, ignore_progress
from hetevidence_gym.files import Files
from hetevidence_gym.formats import fingerprint
from hetevidence_gym.protocol import AnyTask

MAX_CHECKPOINTS = 100
# How many fields each had in the first release. A later one counts only if it differs from what
# that release did: its default, unless its metadata gives another value as `first_release`.
_FIRST_RELEASE_FIELDS = {"task": 10, "settings": 21}


@dataclass(frozen=True)
class Run:
    """All that a result depends on."""

    task: AnyTask
    preset: str
    settings: Settings
    steps: int | None  # replaces settings.episodes as the length of training
    seed: int
    trials: int
    checkpoints: int = 0
    release: str | None = None  # that began its sweep, if an earlier one did

    def to_dict(self) -> dict[str, Any]:
        described = asdict(self) | {"task": self.task.to_dict()}
        del described["release"]
        return described

    @property
    def key(self) -> str:
        """Names the run in a sweep folder. A field added to `Task` or `Settings` leaves it be."""
        whole = self.to_dict()
        if not self.checkpoints:
            del whole["checkpoints"]
        for part, first_fields in _FIRST_RELEASE_FIELDS.items():
            described = getattr(self, part)
            for added in fields(described)[first_fields:]:
                if getattr(described, added.name) == added.metadata.get(
                    "first_release", added.default
                ):
                    del whole[part][added.name]
        if self.release == "0.3.0" and self.preset != "study":
            whole["settings"]["sharpening"] = 8.0  # a setting that it had, and hashed
        return fingerprint(whole)


def execute(run: Run, on_progress: OnProgress = ignore_progress) -> Files:
    from hetevidence_gym.experiments.sweeps.training import trained_files

    return trained_files(run, on_progress)
