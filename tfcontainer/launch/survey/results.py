"""What each node's job showed, how the nodes compare, and how a survey prints that."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from enum import Enum
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import SCHEMA, Finding, by_cause, error, passed, worst_first
from tfcontainer.diagnosis.logs.reports import JSON_REPORT
from tfcontainer.node.probes.files import read_text
from tfcontainer.slurm.nodes import Node, hostlist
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
        return Health.OK if passed(self.findings) else Health.FAILED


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


def _slowness(result: Result, results: Sequence[Result]) -> str | None:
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


@dataclass(frozen=True)
class Summary:
    results: Sequence[Result]

    @property
    def is_ok(self) -> bool:
        return bool(self._names(Health.OK)) and not self._names(Health.FAILED)

    def table(self) -> list[list[str]]:
        rows = [["NODE", "GPU", "DRIVER", "TIME", "VERDICT"]]
        for result in self.results:
            name = result.node.name
            seconds = "-" if result.seconds is None else f"{result.seconds} s"
            words = describe(result) + (", slow" if name in self._slow else "")
            rows.append([name, _gpus(result), result.driver or "-", seconds, words])
        return rows

    def paragraphs(self) -> Iterator[str]:
        """Yields the text that follows the table."""
        yield from map(str, self._by_cause())
        if self._slow:
            yield "\n  ".join(["Slow:", *(f"{name}: {how}." for name, how in self._slow.items())])
        reasons = defaultdict(list)
        for result in self.results:
            if result.why_not_checked:
                reasons[result.why_not_checked].append(result.node.name)
        if reasons:
            lines = (f"{hostlist(names)}: {reason}." for reason, names in reasons.items())
            yield "\n  ".join(["Not checked:", *lines])
        counts = (f"{len(self._names(kind))} {kind.value.replace('-', ' ')}" for kind in Health)
        lines_at_end = [f"Of {len(self.results)} node(s): {', '.join(counts)}."]
        if failed := self._names(Health.FAILED):
            lines_at_end.append(f"To keep jobs off those that failed: --exclude={hostlist(failed)}")
        if self._slow:
            which = "the slow ones too" if failed else "the slow ones"
            lines_at_end.append(
                f"To keep them off {which}: --exclude={hostlist([*failed, *self._slow])}"
            )
        yield "\n".join(lines_at_end)

    def as_json(self) -> dict[str, object]:
        nodes = [
            {
                "name": result.node.name,
                "verdict": result.health.value,
                "reason": result.why_not_checked or None,
                "findings": [asdict(finding) for finding in result.findings],
                "gpus": result.gpus,
                "driver": result.driver,
                "seconds": result.seconds,
                "teraflops": result.teraflops,
                "slow": self._slow.get(result.node.name),
                "logs": list(map(str, result.logs)),
            }
            for result in self.results
        ]
        exclude = hostlist(self._names(Health.FAILED))
        return {"schema": SCHEMA, "ok": self.is_ok, "exclude": exclude, "nodes": nodes}

    def _names(self, wanted: Health) -> list[str]:
        return [result.node.name for result in self.results if result.health is wanted]

    @cached_property
    def _slow(self) -> dict[str, str]:
        judged = {result.node.name: _slowness(result, self.results) for result in self.results}
        return {name: how for name, how in judged.items() if how}

    def _by_cause(self) -> list[Finding]:
        """Returns each cause once, with the nodes that share it, in the words of the first."""
        found = [(r.node.name, f) for r in self.results for f in r.findings if f.severity != "info"]
        grouped = []
        for members in by_cause(found):
            names, example = list(dict(members)), members[0][1]
            where = f"On {hostlist(names)}." + (f" From {names[0]}:" if len(names) > 1 else "")
            grouped.append(replace(example, evidence=[where, *example.evidence]))
        return grouped


def describe(result: Result) -> str:
    """Returns a node's health with its main cause, such as `failed: driver-kernel-mismatch`."""
    words = result.health.value.replace("-", " ")
    main = next((finding for finding in result.findings if finding.severity != "info"), None)
    if not main:
        return words
    if main.severity == "error":
        return f"{words}: {main.cause}"
    return f"{words}, warned: {main.cause}"


def _gpus(result: Result) -> str:
    """Describes the GPUs that were checked. With none, describes what Slurm says the node has."""
    present = sum(result.node.gpus.values())
    if not result.gpus:
        kinds = result.node.gpus.items()
        return ", ".join(f"{count} {kind or 'gpu'}" for kind, count in kinds) or "-"
    of = f" of {present}" if present > len(result.gpus) else ""
    return f"{len(result.gpus)}{of} {', '.join(dict.fromkeys(result.gpus))}"
