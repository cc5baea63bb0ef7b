"""A report as one HTML page, which has no script and loads nothing.

It is built as a tree of elements, so users' text cannot become markup.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from tfcontainer.diagnosis import summary
from tfcontainer.diagnosis.findings import Finding
from tfcontainer.diagnosis.recording import Recording, Sample, merged
from tfcontainer.diagnosis.units import duration, size
from tfcontainer.diagnosis.usage import Use, memory_use, use_of
from tfcontainer.history.report import Report, heading
from tfcontainer.host import paths
from tfcontainer.host.errors import UsageError

_OWN_PAGE = re.compile(rb"<!DOCTYPE html>\n<html.*: tfcontainer report</title>")
_MOST_POINTS = 300
_MOST_OPEN = 4
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 440, 130, 62, 8, 20
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem }
.finding { border-left: 4px solid #c98500; padding: .1rem 1rem; margin: 1rem 0; background: #8881 }
.error { border-color: #d33 }
.finding p { margin: .4rem 0 }
td { padding: .15rem 1.5rem .15rem 0; vertical-align: top }
summary { font-weight: 600; cursor: pointer; margin-top: 1rem }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr)); gap: 1rem }
@media (min-width: 50rem) { .plots { grid-template-columns: 1fr 1fr } }
figure { margin: 0 } figcaption { font-size: .9rem }
svg { width: 100% } svg text { font-size: 12px; fill: currentColor; opacity: .75 }
.grid { stroke: #8885 } .area { fill: #2a78d6; opacity: .75 }
.limit { stroke: #d33; stroke-dasharray: 5 3 }
"""


@dataclass(frozen=True)
class _Plot:
    caption: str
    value: Callable[[Sample], float | None]
    label: Callable[[float], str]
    top: float
    """The axis reaches at least this."""
    limit: float | None = None


def require_writable(path: Path) -> None:
    """Refuses a path that has anything but an earlier page."""
    if not path.parent.is_dir():
        raise UsageError(f"there is no folder {path.parent}.", fix="make it, or name another.")
    if path.exists() and not _is_stream(path) and not _is_own(path):
        raise UsageError(
            f"--html would overwrite {path}, which is not a page of tfcontainer's.",
            fix="give the page its own name: tfcontainer report JOBID|LOG --html report.html",
        )


def write(path: Path, report: Report) -> None:
    """Writes the page for its user alone to read, since a command's arguments may be secret."""
    data = render(report).encode("utf-8", "replace")
    if _is_stream(path):
        with path.open("ab") as stream:
            stream.write(data)
    else:
        paths.write(path, data, mode=0o600)


def _is_stream(path: Path) -> bool:
    return path == Path("/dev/stdout") or path.is_char_device() or path.is_fifo()


def _is_own(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_OWN_PAGE.match(file.read(1 << 16)))


def render(report: Report) -> str:
    numbers = [element.job.number for element in report.job.elements]
    numbers += [run.start.job for run in report.job.runs]
    jobs = dict.fromkeys(number.partition("_")[0] for number in numbers)
    title = f"Job {', '.join(jobs)}" if any(jobs) else "The run"
    page = Element("html", lang="en")
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", f"{title}: tfcontainer report")
    _add(head, "style", _STYLE)
    _add(body, "h1", title)
    for finding in report.findings:
        _finding(body, finding)
    if not report.findings:
        _add(body, "p", "Nothing wrong was found in what was read.")
    for reason in report.unread:
        _add(body, "p", f"Could not read {reason}.")
    if report.suggestions:
        _add(body, "h2", "For next time")
        table = SubElement(body, "table")
        for suggestion in report.suggestions:
            row = SubElement(table, "tr")
            _add(SubElement(row, "td"), "code", f"{suggestion.option} {suggestion.value}")
            _add(row, "td", suggestion.reason)
    _add(body, "h2", "Use over time")
    for number, run in enumerate(report.job.runs):
        _task(SubElement(body, "details", {"open": ""} if number < _MOST_OPEN else {}), run)
    return f"<!DOCTYPE html>\n{tostring(page, 'unicode', method='html')}\n"


def _add(
    parent: Element, tag: str, text: str = "", kind: str = "", **attributes: object
) -> Element:
    """Adds a child element, and returns it. `kind` is its CSS class."""
    named = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
    element = SubElement(parent, tag, named | ({"class": kind} if kind else {}))
    element.text = text
    return element


def _finding(parent: Element, finding: Finding) -> None:
    box = _add(parent, "div", kind=f"finding {finding.severity}")
    headline = SubElement(box, "p")
    _add(headline, "strong", f"{finding.severity.capitalize()}: {finding.summary} ")
    _add(headline, "code", finding.cause)
    for line in [*finding.evidence, f"Fix: {finding.fix}"]:
        _add(box, "p", line)


def _task(parent: Element, run: Recording) -> None:
    _add(parent, "summary", heading(run))
    _add(parent, "p", summary.ending(run))
    for index in range(len(run.gpus)):
        if use_of(run, index) is Use.UNKNOWN:
            _add(parent, "p", f"GPU {index}: {summary.gpu(run, index)}")
    plots = _add(parent, "div", kind="plots")
    step = max(math.ceil(len(run.samples) / _MOST_POINTS), 1)
    samples = [merged(run.samples[at : at + step]) for at in range(0, len(run.samples), step)]
    for plot in _plots(run):
        _draw(SubElement(plots, "figure"), plot, samples, run.seconds or 1)


def _plots(run: Recording) -> Iterator[_Plot]:
    def of_gpu(index: int, field: str) -> Callable[[Sample], float | None]:
        return lambda s: getattr(s.gpus[index], field, None) if index < len(s.gpus) else None

    for index, gpu in enumerate(run.gpus):
        if use_of(run, index) is not Use.UNKNOWN:
            caption = f"GPU {index} ({gpu.name}): {summary.mean_busy(run, index):.0f}% busy"
            yield _Plot(caption, of_gpu(index, "busy"), "{:.0f}%".format, 100)
            yield _Plot(f"GPU {index}: memory reserved", of_gpu(index, "memory"), size, gpu.memory)
    cores, limit = run.start.cores, run.start.memory_limit
    caption = f"Cores: {run.mean_cores:.1f} of {cores} used, on average"
    yield _Plot(caption, lambda sample: sample.cores, "{:.1f}".format, cores, cores)
    yield _Plot(f"Memory: {memory_use(run)}", lambda sample: sample.memory, size, limit or 0, limit)


def _draw(figure: Element, plot: _Plot, samples: list[Sample], seconds: float) -> None:
    """Draws a plot. A stretch with no value is blank, and a dashed line is the job's limit."""
    points = [(sample, value) for sample in samples if (value := plot.value(sample)) is not None]
    top = max([plot.top, *(value for _, value in points)]) or 1

    def x(time: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT) * time / seconds, 1)

    def y(value: float) -> float:
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _BOTTOM - _TOP) * value / top, 1)

    _add(figure, "figcaption", plot.caption)
    box = f"0 0 {_WIDTH} {_HEIGHT}"
    svg = _add(figure, "svg", viewBox=box, role="img", aria_label=plot.caption)
    for part, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        level, time = y(part * top), part * seconds
        _add(svg, "line", kind="grid", x1=_LEFT, x2=_WIDTH, y1=level, y2=level)
        _add(svg, "text", plot.label(part * top), x=_LEFT - 6, y=level + 4, text_anchor="end")
        _add(svg, "text", duration(time), x=x(time), y=_HEIGHT - 4, text_anchor=anchor)
    bars = (f"M{x(s.time - s.seconds)},{y(0)}V{y(v)}H{x(s.time)}V{y(0)}z" for s, v in points)
    _add(svg, "path", kind="area", d="".join(bars))
    if plot.limit:
        _add(svg, "line", kind="limit", x1=_LEFT, x2=_WIDTH, y1=y(plot.limit), y2=y(plot.limit))
