"""The findings that `check`, `explain` and the watcher report, as text and as JSON."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from tfcontainer.diagnosis.causes import CAUSES

if TYPE_CHECKING:  # Python 3.7 has no Literal
    from typing import Literal

    Severity = Literal["error", "warning", "info"]

SCHEMA = 1
"""The version of the JSON output."""
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
"""Worst first. Only an error fails a check."""

_URL_SECRETS = re.compile(
    r"(?<=://)(?:[^/\s]+|[^/\s:]+:(?!\d+/)\S+)(?=@)"  # a user and password
    r"|(?<=/t/)[\w-]{16,}(?=/)"  # a conda token
    r"|(?<=[?&])(?:[\w-]+=[^\s&'\"]+)"  # a parameter of the query
)


@dataclass
class Finding:
    """One thing that is wrong, or worth knowing, and what to do about it."""

    cause: str
    """An id from causes.py."""
    severity: Severity
    summary: str
    fix: str
    evidence: list[str]

    def __str__(self) -> str:
        lines = [f"{self.severity}: {self.summary} [{self.cause}]", *self.evidence]
        if self.cause != "harmless":
            lines.append(f"Fix: {self.fix}")
        return "\n  ".join(lines)


def finding(
    severity: Severity, cause: str, *evidence: str, summary: str = "", fix: str = ""
) -> Finding:
    """Makes a finding, with the summary and the fix that causes.py has for `cause`.

    Pass `summary` or `fix` where the facts allow a more exact one.
    """
    known = CAUSES[cause]
    # Evidence quotes other programs, and is pasted into tickets.
    quoted = [without_secrets(line) for line in evidence]
    return Finding(cause, severity, summary or known.title, fix or known.fix, quoted)


def error(cause: str, *evidence: str, summary: str = "", fix: str = "") -> Finding:
    return finding("error", cause, *evidence, summary=summary, fix=fix)


def warning(cause: str, *evidence: str, summary: str = "", fix: str = "") -> Finding:
    return finding("warning", cause, *evidence, summary=summary, fix=fix)


def info(cause: str, *evidence: str, summary: str = "", fix: str = "") -> Finding:
    return finding("info", cause, *evidence, summary=summary, fix=fix)


def without_secrets(text: str) -> str:
    """Hides the passwords, conda tokens and queries of URLs."""
    return _URL_SECRETS.sub("***", text)


def worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: SEVERITIES.index(each.severity))


def passed(findings: list[Finding]) -> bool:
    """Whether none of the findings is an error."""
    return all(each.severity != "error" for each in findings)


def as_json(findings: list[Finding], facts: dict[str, Any]) -> str:
    listed = [asdict(each) for each in findings]
    report = {"schema": SCHEMA, "ok": passed(findings), "findings": listed, "facts": facts}
    return json.dumps(report, indent=2)
