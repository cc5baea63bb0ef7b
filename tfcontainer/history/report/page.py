"""A report as one HTML page, which has no script and loads nothing."""

import math
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from tfcontainer.diagnosis import summary
from tfcontainer.diagnosis.findings import Finding
from tfcontainer.diagnosis.recording import Recording, Sample, merged
from tfcontainer.diagnosis.units import duration, size
from tfcontainer.diagnosis.usage import Use, memory_use, use_of
from tfcontainer.history.report import Report, curves, heading, overview
from tfcontainer.history.report.markup import add
from tfcontainer.history.report.table import EVALUATION, Table
from tfcontainer.host import bash, paths
from tfcontainer.host.errors import UsageError

_OWN_PAGE = re.compile(rb"<!DOCTYPE html>\n<html.*: tfcontainer report</title>")
_MOST_POINTS = 300
_MOST_OPEN = 4
_MOST_PLOTTED = 8
_MOST_UNREAD = 12
_ROWS_IN_SIGHT = 14
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 440, 130, 62, 8, 20
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 78rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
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
.about td:first-child { white-space: nowrap; opacity: .7 }
.scroll { overflow: auto; margin: 1rem 0 }
@media screen { .scroll { max-height: 29rem; width: fit-content; max-width: 100% } }
.sweep { border-collapse: collapse; white-space: nowrap; font-variant-numeric: tabular-nums }
.sweep td, .sweep th { padding: .2rem .55rem; text-align: left; font-size: .9rem }
.sweep tbody tr { border-top: 1px solid #8884 }
.sweep thead { position: sticky; top: 0; background: Canvas }
.sweep tr.failed { background: #d332 } .sweep tr.best { font-weight: 700 }
.sweep tr + tr th { font-weight: 400; opacity: .7 }
.key::before { content: ""; display: inline-block; width: 1.3rem; margin-right: .4rem;
  vertical-align: middle; border-top: 3px solid var(--c) }
.key.failed::before { border-top-style: dotted }
.legend { display: flex; flex-wrap: wrap; gap: .1rem 1.5rem; font-size: .9rem }
.curve { fill: none; stroke: var(--c); stroke-width: 2;
  stroke-linejoin: round; stroke-linecap: round }
.curve.rest { stroke-width: 1; opacity: .3 }
.curve.failed { stroke-width: 1.5; stroke-dasharray: 2 4 } .curve.dot { stroke-width: 8 }
.curve:hover { stroke: currentColor; stroke-width: 3; opacity: 1 }
.rest { --c: #888 } .failed { --c: #d33 }
""" + " ".join(f".c{at} {{ --c: {colour} }}" for at, colour in enumerate(curves.COLOURS))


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
    numbers += [part.name for part in report.job.parts]
    numbers += [run.start.job for run in report.job.runs]
    jobs = dict.fromkeys(number.partition("_")[0] for number in numbers)
    title = f"Job {', '.join(jobs)}" if any(jobs) else "The run"
    page = Element("html", lang="en")
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "title", f"{title}: tfcontainer report")
    add(head, "style", _STYLE)
    add(body, "h1", title)
    about = add(body, "table", kind="about")
    for name, text in dict.fromkeys(_about(report)):
        row = SubElement(about, "tr")
        add(row, "td", name)
        add(row, "td", text)
    if report.table:
        _sweep(body, report.table, report.whole_sweep)
    add(body, "h2", "Findings")
    for finding in report.findings:
        _finding(body, finding)
    if not report.findings:
        add(body, "p", "Nothing wrong was found in what was read.")
    for reason in report.unread[:_MOST_UNREAD]:
        add(body, "p", f"Could not read {reason}.")
    if len(report.unread) > _MOST_UNREAD:
        add(body, "p", f"Could not read {len(report.unread) - _MOST_UNREAD} more.")
    if report.suggestions:
        add(body, "h2", "For next time")
        table = SubElement(body, "table")
        for suggestion in report.suggestions:
            row = SubElement(table, "tr")
            add(SubElement(row, "td"), "code", f"{suggestion.option} {suggestion.value}")
            add(row, "td", suggestion.reason)
    _use_over_time(body, report)
    return f"<!DOCTYPE html>\n{tostring(page, 'unicode', method='html')}\n"


def _about(report: Report) -> Iterator[tuple[str, str]]:
    """Yields the date and the command; and from a job's record, its image and commit."""
    job = report.job
    launches = {part.launched.folder.path: part.launched for part in job.parts if part.launched}
    times = [run.start.time for run in job.runs] + [e.since for e in job.elements if e.since]
    if times:
        yield "Date", time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(min(times)))
    for launched in launches.values():
        launch, own = launched.launch, launched.image.own
        yield "Command", bash.join(launch.command)
        yield "Image", launch.image + (f", with TensorFlow {own.get('tensorflow')}" if own else "")
        if "content-digest" in own:
            yield "Digest", own["content-digest"]
        if launch.commit:
            yield "Commit", launch.commit + (", with changes" if launch.uncommitted else "")


def _sweep(body: Element, table: Table, whole_sweep: str) -> None:
    add(body, "h2", "Results")
    scrolls = " The table scrolls." if len(table.rows) > _ROWS_IN_SIGHT else ""
    add(body, "p", table.counts + scrolls)
    if table.conclusion:
        add(add(body, "p"), "strong", table.conclusion)
    _table(add(add(body, "div", kind="scroll"), "table", kind="sweep"), table)
    for note in filter(None, [*table.notes(), whole_sweep]):
        add(body, "p", note)
    wanted = ["loss", "val_loss", table.ranking.metric if table.ranking else ""]
    drawn = [name for name in table.metrics if name in wanted and not name.startswith(EVALUATION)]
    if not drawn:
        return
    add(body, "h2", "Curves")
    legend, classes, labels = add(body, "p", kind="legend"), curves.styles(table), {}
    for row in table.rows:
        if row.curves:
            kind = classes[row.name]
            group = {"failed": "Failed", "rest": "The others"}.get(kind, "")
            labels[kind] = group if kind in labels else row.label
    for kind, label in labels.items():
        add(legend, "span", label, kind=f"key {kind}")
    plots = add(body, "div", kind="plots")
    for metric in drawn:
        curves.draw(plots, table, metric)


def _table(parent: Element, table: Table) -> None:
    head, names, classes = add(parent, "thead"), table.names, curves.styles(table)
    upper, lower = add(head, "tr"), add(head, "tr")
    for title in ["Job", *names, *table.cells(table.rows[0])]:
        add(upper, "th", title, rowspan=2)
    for metric in table.metrics:
        titles = ["last", "best"] if table.has_best(metric) else ["last"]
        add(upper, "th", metric, colspan=len(titles))
        for title in titles:
            add(lower, "th", title)
    rows = add(parent, "tbody")
    for row in table.rows:
        is_best = table.conclusion and row is table.ranked[0]
        line = add(
            rows, "tr", kind="failed" if row.element.has_failed else "best" if is_best else ""
        )
        add(line, "td", row.name, kind=f"key {classes[row.name]}")
        cells = [*(row.values.get(name, "-") for name in names), *table.cells(row).values()]
        for metric in table.metrics:
            cells += table.last_and_best(row, metric)[: 2 if table.has_best(metric) else 1]
        for cell in cells:
            add(line, "td", cell)


def _use_over_time(body: Element, report: Report) -> None:
    """Plots the first few tasks, in the table's order. Without one, failures come first too."""
    if report.table:
        runs = [run for row in report.table.rows for run in row.element.verdict.recordings]
    else:
        runs = sorted(report.job.runs, key=lambda run: not (run.exit and run.exit.is_failure))
    if runs:
        add(body, "h2", "Use over time")
    is_sweep = report.table and len(report.table.rows) > 1
    for number, run in enumerate(runs[:_MOST_PLOTTED]):
        is_open = number < (1 if is_sweep else _MOST_OPEN)
        _task(SubElement(body, "details", {"open": ""} if is_open else {}), run)
    if others := runs[_MOST_PLOTTED:]:
        name = "JOBID_INDEX" if is_sweep else "RECORDING"
        add(body, "p", f"For one of the other {len(others)}: tfcontainer report {name} --html FILE")
        if not is_sweep:
            add(body, "pre", overview(others))


def _finding(parent: Element, finding: Finding) -> None:
    box = add(parent, "div", kind=f"finding {finding.severity}")
    headline = SubElement(box, "p")
    add(headline, "strong", f"{finding.severity.capitalize()}: {finding.summary} ")
    add(headline, "code", finding.cause)
    for line in [*finding.evidence, f"Fix: {finding.fix}"]:
        add(box, "p", line)


def _task(parent: Element, run: Recording) -> None:
    add(parent, "summary", heading(run))
    add(parent, "p", summary.ending(run))
    for index in range(len(run.gpus)):
        if use_of(run, index) is Use.UNKNOWN:
            add(parent, "p", f"GPU {index}: {summary.gpu(run, index)}")
    plots = add(parent, "div", kind="plots")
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

    add(figure, "figcaption", plot.caption)
    box = f"0 0 {_WIDTH} {_HEIGHT}"
    svg = add(figure, "svg", viewBox=box, role="img", aria_label=plot.caption)
    for part, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        level, time = y(part * top), part * seconds
        add(svg, "line", kind="grid", x1=_LEFT, x2=_WIDTH, y1=level, y2=level)
        add(svg, "text", plot.label(part * top), x=_LEFT - 6, y=level + 4, text_anchor="end")
        add(svg, "text", duration(time), x=x(time), y=_HEIGHT - 4, text_anchor=anchor)
    bars = (f"M{x(s.time - s.seconds)},{y(0)}V{y(v)}H{x(s.time)}V{y(0)}z" for s, v in points)
    add(svg, "path", kind="area", d="".join(bars))
    if plot.limit:
        add(svg, "line", kind="limit", x1=_LEFT, x2=_WIDTH, y1=y(plot.limit), y2=y(plot.limit))
