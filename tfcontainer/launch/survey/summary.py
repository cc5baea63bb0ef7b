"""A survey's results, for people and for programs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from tfcontainer.diagnosis.findings import SCHEMA, Finding, by_cause
from tfcontainer.launch.survey.results import Health, Result, slowness
from tfcontainer.slurm.nodes import hostlist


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
        judged = {result.node.name: slowness(result, self.results) for result in self.results}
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
