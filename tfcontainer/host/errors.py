"""The failures that users are told about. The command line prints them without a traceback."""

from tfcontainer.diagnosis.findings import without_secrets


class Error(Exception):
    """What happened, the evidence for it, and what to do next."""

    exit_code = 1

    def __init__(self, summary: str, *, fix: str, evidence: str = "") -> None:
        super().__init__(summary)
        self.summary = summary
        self.fix = fix
        self.evidence = evidence

    def __str__(self) -> str:
        lines = [self.summary, *self.evidence.splitlines(), f"Fix: {self.fix}"]
        return without_secrets("\n  ".join(lines))


class UsageError(Error):
    """The request itself is wrong."""

    exit_code = 2
