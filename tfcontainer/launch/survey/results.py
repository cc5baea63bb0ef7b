"""What one node's job showed, and how it compares with its peers."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain
from pathlib import Path
from typing import Any

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, error, passed, worst_first
from tfcontainer.diagnosis.logs.reports import JSON_REPORT
from tfcontainer.node.probes.files import read_text
from tfcontainer.slurm.nodes import Node
from tfcontainer.slurm.records import Record
from tfcontainer.slurm.survey_jobs import NodeOutcome

_SLOW_GPU_FRACTION = 0.7
_SLOW_CHECK_FACTOR, _SLOW_CHECK_MARGIN_SECONDS = 3, 10
_FILE_DELAY_SECONDS = 30


class Health(Enum):
    OK = "ok"
    FAILED = "failed"
    NOT_CHECKED = "not-checked"


@dataclass(frozen=True)
class Result:
    node: Node
    why_not_checked: str = ""
    findings: Sequence[Finding] = ()
    gpus: tuple[str, ...] = ()
    """The names of those that were checked."""
    driver: str | None = None
    seconds: int | None = None
    teraflops: dict[str, float] = field(default_factory=dict)
    logs: tuple[Path, ...] = ()

    @property
    def health(self) -> Health:
        if self.why_not_checked:
            return Health.NOT_CHECKED
        return Health.OK if passed(list(self.findings)) else Health.FAILED


def read(outcome: NodeOutcome) -> Result:
    """Returns a node's result, from the report that check left in its job's log."""
    record = outcome.record
    if not record:
        return Result(outcome.node, outcome.why_not)
    report = _report(record)
    findings = _findings(record, report["findings"] if report else [])
    if not report:
        if passed(findings):
            summary = "The job ended with no report from check."
            fix = "Read its log. If there is none, the node cannot write in this folder."
            findings.insert(
                0, error(Cause.UNKNOWN, record.state_and_code, summary=summary, fix=fix)
            )
        return Result(outcome.node, findings=findings, seconds=record.seconds, logs=record.logs)
    facts = report["facts"]
    driver, nvml, run = (facts.get(name) or {} for name in ("driver", "nvml", "run"))
    return Result(
        outcome.node,
        findings=findings,
        gpus=tuple(gpu["name"] for gpu in driver.get("gpus", ()) if gpu["name"]),
        driver=nvml.get("driver_version") or facts["host"].get("kernel_driver"),
        seconds=record.seconds,
        teraflops=run.get("teraflops", {}),
        logs=record.logs,
    )


def _report(record: Record) -> dict[str, Any] | None:
    """Returns check's JSON, from among what a site's prolog and epilog printed around it."""
    deadline = time.monotonic() + _FILE_DELAY_SECONDS
    while record.logs:
        for printed in JSON_REPORT.findall(read_text(record.logs[0]).encode("utf-8", "replace")):
            with suppress(ValueError):
                return dict(json.loads(printed))
        # A shared file system may show a file, or the end of it, only after a while.
        is_awaited = not record.exit_code or not any(map(read_text, record.logs))
        if not is_awaited or time.monotonic() > deadline:
            break
        time.sleep(1)
    return None


def _findings(record: Record, reported: list[dict[str, Any]]) -> list[Finding]:
    """Returns the judge's findings. For a cause that check reported, they are check's, in full."""
    from tfcontainer.history import evidence  # slow to import

    checked = defaultdict(list)
    for fields in reported:
        finding = Finding(**fields)
        checked[finding.cause].append(finding)
    findings = []
    for judged in evidence.of_job([record], others=()).findings:  # its logs are in a new folder
        findings += checked.pop(judged.cause, [judged])
    return worst_first([*findings, *chain.from_iterable(checked.values())])


def slowness(result: Result, results: Sequence[Result]) -> str | None:
    """Says how a working node is much slower than others with its GPUs. None if it is not."""
    peers = [
        other
        for other in results
        if other is not result and other.health is Health.OK and other.gpus == result.gpus
    ]
    if result.health is not Health.OK:
        return None
    speeds = [speed for peer in peers for speed in peer.teraflops.values()]
    if speeds and result.teraflops:
        usual = statistics.median(speeds)
        device, speed = min(result.teraflops.items(), key=lambda pair: pair[1])
        if speed < usual * _SLOW_GPU_FRACTION:
            return f"{device} does {speed:.1f} TFLOP/s, and its peers {usual:.1f}"
    times = [peer.seconds for peer in peers if peer.seconds is not None]
    if times and result.seconds:
        usual = statistics.median(times)
        if result.seconds >= max(usual * _SLOW_CHECK_FACTOR, usual + _SLOW_CHECK_MARGIN_SECONDS):
            return f"its check took {result.seconds} s, and its peers' {usual:g} s"
    return None
