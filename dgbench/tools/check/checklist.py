"""What a check found, and how it is printed."""

import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dgbench.errors import DgbenchError
from dgbench.plugins import describe_error


class Unsound(Exception):
    """A check's verdict. The message gives the evidence and the remedy."""


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str

    @classmethod
    def failure(cls, check: str, detail: str) -> "Check":
        return cls(check, "failed", detail)


@dataclass(frozen=True)
class Checklist:
    name: str
    checks: tuple[Check, ...]

    @property
    def failures(self) -> dict[str, str]:
        """The explanation of each check that failed."""
        return {check.name: check.detail for check in self.checks if check.status == "failed"}

    def __str__(self) -> str:
        lines = [self.name]
        for check in self.checks:
            if check.status == "failed":
                lines.append(f"  FAILED   {check.name}")
                lines += [f"{'':11}{line}" for line in _wrapped(check.detail)]
            else:
                lines.append(f"  {check.status:8} {check.name}: {check.detail}")
        return "\n".join(lines)


def attempt(check: str, test: Callable[[], str], plugin: Path) -> Check:
    """Run a test, which returns its evidence or raises `Unsound`. Any other error in the plugin fails it too."""
    try:
        return Check(check, "ok", test())
    except (Unsound, DgbenchError) as error:
        return Check.failure(check, str(error))
    except (Exception, SystemExit) as error:
        return Check.failure(check, describe_error(error, plugin))


def in_turn(name: str, steps: Iterable[tuple[str, Callable[[], str], str | None]], plugin: Path) -> Checklist:
    """Each step is a check's name, its test, and the earlier check that must have passed, if any."""
    results: dict[str, Check] = {}
    for check, test, needs in steps:
        if needs and results[needs].status != "ok":
            results[check] = Check(check, "skipped", f"needs '{needs}' to pass")
        else:
            results[check] = attempt(check, test, plugin)
    return Checklist(name, tuple(results.values()))


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, 105, break_long_words=False, break_on_hyphens=False)
