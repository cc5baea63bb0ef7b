"""What a signature is, and the ways to write one."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Signature:
    causes: tuple[str, ...]
    """Likeliest first. One, and no note, means that the message settles it."""
    phrases: tuple[str, ...]
    note: str = ""
    """What would tell the causes apart; or, for a harmless message, why it is."""
    severity: str = "error"
    weight: float = 10
    gpu_absent: bool = False
    """It says only that there is no GPU, so it is moot if one was used or none was wanted."""


def shows(cause: str, *phrases: str, severity: str = "error") -> Signature:
    return Signature((cause,), phrases, severity=severity)


def suggests(
    causes: str, *phrases: str, note: str = "", weight: float = 4, gpu_absent: bool = False
) -> Signature:
    note = note or "To settle it, run `tfcontainer check` in the same kind of job and environment."
    return Signature(tuple(causes.split()), phrases, note, weight=weight, gpu_absent=gpu_absent)


def besides(cause: str, *phrases: str) -> Signature:
    """It did happen, but may be a consequence or beside the point, so it is listed last."""
    return Signature((cause,), phrases, weight=0)


def harmless(why: str, *phrases: str) -> Signature:
    return Signature(("harmless",), phrases, why, severity="info")
