"""Stored records carry the version of their format, and older ones are upgraded as they open."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hetevidence_gym.checks import InputError

Record = dict[str, Any]


class DamagedError(InputError):
    """Stored files are missing or were changed."""


def fingerprint(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Format:
    """`upgraders[0]` turns a version 1 record into version 2, and so on. Append, never edit.

    Args:
        sealed_from: The first version whose records hold a checksum of their own content.
    """

    kind: str
    upgraders: tuple[Callable[[Record], Record], ...] = ()
    sealed_from: int | None = None

    @property
    def version(self) -> int:
        return len(self.upgraders) + 1

    def encode(self, content: Mapping[str, Any]) -> bytes:
        record = {"format": f"hetevidence-{self.kind}", "format_version": self.version, **content}
        if self.sealed_from is not None:
            record["checksum"] = fingerprint(record)
        return (json.dumps(record, indent=2, allow_nan=False) + "\n").encode()

    def decode(self, content: bytes, where: object) -> Record:
        """The record in today's form. Its `format_version` stays that of the file."""
        try:
            record = json.loads(content)
        except ValueError as error:
            raise DamagedError(f"{where} is damaged: it is not valid JSON ({error})") from error
        if not isinstance(record, dict) or record.get("format") != f"hetevidence-{self.kind}":
            raise DamagedError(f"{where} is not a hetevidence {self.kind} record")
        version = record.get("format_version")
        if type(version) is not int or version < 1:
            raise DamagedError(f"{where} is damaged: its format_version is {version!r}")
        if version > self.version:
            raise InputError(
                f"{where} has format version {version}, and this release reads up to version "
                f"{self.version}; upgrade hetevidence-gym"
            )
        sealed = self.sealed_from is not None and version >= self.sealed_from
        if (sealed or "checksum" in record) and record.pop("checksum", "") != fingerprint(record):
            raise DamagedError(f"{where} is damaged or was edited")
        try:
            return self.upgraded(record)
        except (KeyError, TypeError) as error:
            raise DamagedError(f"{where} is damaged: {error} is missing or misshapen") from error

    def upgraded(self, record: Record) -> Record:
        for upgrade in self.upgraders[int(record["format_version"]) - 1 :]:
            record = upgrade(record)
        return record
