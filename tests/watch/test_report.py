"""`tfcontainer report` and the options of the watch, on recordings that are made up."""

import gzip
import json
import re
from html.parser import HTMLParser

import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import answer, refusal, tfcontainer
from tests.support.images import folder_image
from tests.support.launching import runtimes_arguments
from tests.support.texts import TEXT
from tests.watch.runs import CLOSED, SILENT, made_up, stored
from tfcontainer.diagnosis import recording
from tfcontainer.diagnosis.judge import Evidence
from tfcontainer.diagnosis.recording import Gpu
from tfcontainer.history import evidence
from tfcontainer.history.report import Report, page
from tfcontainer.host import paths
from tfcontainer.node.watch import settings
from tfcontainer.runtime.labels import WATCHER_VERSION
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.records import Record

HOUR = 3600
OOM = "slurm-oom-kill"


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tfcontainer.slurm.client.is_installed", lambda: False)


def keep(folder, *runs):
    """Stores the recordings as a job does, and returns a log that names them."""
    log = folder / "job.log"
    with log.open("w") as file:
        for number, one in enumerate(runs):
            path = stored(one, folder / f".tfcontainer-watch/{one.start.job}-{number}.jsonl")
            print(f"{number}: watch| Samples: {path}", file=file)
    return log


def report_of(runs, unread=()):
    job = evidence.JudgedJob(unread=list(unread))
    job.findings = job.add(Evidence(recordings=runs)).findings
    return Report(job)


def ranks(count, *phases, **options):
    return [made_up(*phases, start={"rank": rank}, **options) for rank in range(count)]


def steps(*programs):
    """What a user's own script runs. Each is its start in seconds, its length and its GPU."""
    return [made_up(phase, start={"time": start}) for start, *phase in programs]


IN_TURN = steps((0, HOUR, 90), (HOUR, HOUR, 90))
AT_ONCE = steps((0, HOUR, 90), (5, HOUR, 90))


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([made_up((HOUR, 90), cores=2.2)], "--time 1:20:00 --mem 4G --cpus-per-task 3 --gpus 1"),
        ([made_up((60, 90, 0), cores=8)], "--time 0:05:00 --mem 4G --cpus-per-task 8 --gpus 1"),
        ([made_up((600, 9), cores=8)], "--time 0:15:00 --mem 4G --cpus-per-task 16 --gpus 1"),
        ([made_up((600, 9), cores=1)], "--time 0:15:00 --mem 4G --cpus-per-task 8 --gpus 1"),
        (ranks(2, (60, 90)), "--time 0:05:00 --mem 8G --cpus-per-task 2 --gpus-per-task 1"),
        (ranks(2, (60, 90, 90)), "--time 0:05:00 --mem 8G --cpus-per-task 2"),
        (IN_TURN, "--time 2:35:00 --mem 4G --cpus-per-task 2 --gpus 1"),
        (AT_ONCE, "--time 1:20:00 --mem 8G"),
        ([made_up((60, SILENT), start={"restart": 1})], "--mem 4G --cpus-per-task 2"),
        ([made_up((HOUR, 90), signal=15, start={"time_left": HOUR})], "--time 2:00:00"),
        ([made_up((60, 90), signal=15, start={"time_left": HOUR})], ""),
        ([made_up((HOUR,), signal=15, hung_for=900, start={"time_left": HOUR})], ""),
        ([made_up((60, 90), signal=9, memory=16000)], "--mem 32G"),
        ([made_up((HOUR, CLOSED))], ""),
        ([made_up((5, CLOSED), (15, 0))], ""),
        ([made_up((HOUR, 90), running=True)], ""),
    ],
)
def test_what_to_ask_for_next_time(runs, expected):
    assert " ".join(f"{s.option} {s.value}" for s in report_of(runs).suggestions) == expected


@pytest.mark.parametrize(
    ("state", "expected"),
    [("COMPLETED", ["2:35:00"]), ("TIMEOUT", ["4:00:00"]), ("RUNNING", []), ("FAILED", [])],
)
def test_what_a_script_does_besides_its_programs_counts(tmp_path, state, expected):
    log = keep(tmp_path, made_up((60, 90)))
    report = Report(
        evidence.of_job([Record(job=JobId("7"), state=state, logs=(log,), seconds=2 * HOUR)])
    )
    assert [suggestion.value for suggestion in report.suggestions[:1]] == expected


def test_a_step_on_the_cpu_is_no_error_in_a_job_that_uses_its_gpu():
    report = report_of(steps((0, 600, CLOSED), (600, HOUR, 90)))
    (found,) = report.findings
    assert (found.severity, found.cause) == ("warning", "gpu-never-used")
    assert "--gpus 0" in found.fix
    assert "job 7, step 1" in found.evidence[0]
    assert report.suggestions[0].value == "1:30:00"
    assert report_of(steps((0, 600, CLOSED), (600, HOUR, CLOSED))).findings[0].severity == "error"


def test_a_job_over_a_memory_limit_that_nobody_enforces_was_not_killed_for_it(tmp_path):
    log = keep(tmp_path, made_up((HOUR, 90), running=True, memory=20000))
    causes = {"TIMEOUT": "slurm-time-limit", "FAILED": OOM, "OUT_OF_MEMORY": OOM}
    for state, cause in causes.items():
        report = Report(
            evidence.of_job([Record(job=JobId("7"), state=state, signal=9, logs=(log,))])
        )
        assert [found.cause for found in report.findings] == [cause]


def test_a_job_is_found_by_its_id_its_log_or_a_log_that_was_moved(tmp_path, capsys):
    (tmp_path / "a").mkdir()
    log = keep(tmp_path / "a", *ranks(2, (60, 90)))
    keep(tmp_path, *ranks(2, (60, 90)), made_up((60, 5), start={"job": "77"}))
    by_id = answer(capsys, "report", "7")
    assert re.findall("^Job .*", by_id, re.MULTILINE) == [
        f"Job 7, rank {n} on node1: " for n in "01"
    ]
    assert answer(capsys, "report", log) == by_id
    (tmp_path / "a/log.gz").write_bytes(gzip.compress(log.read_bytes()))
    (tmp_path / "a").rename(tmp_path / "b")
    assert answer(capsys, "report", "b/log.gz") == by_id


def test_an_array_has_a_line_for_each_element_and_each_cause_once(tmp_path):
    states = {index: 90 if index % 5 else CLOSED for index in range(1, 12)}
    keep(tmp_path, *(made_up((60, s), start={"job": f"7_{i}"}) for i, s in states.items()))
    printed = tfcontainer("report", "job.log", status=1).stdout
    assert re.findall(r"^job 7_(\d+) ", printed, re.MULTILINE) == list(map(str, states))
    assert printed.count("[gpu-never-used]") == 1
    assert "In 2 of 11 tasks: job 7_5; job 7_10." in printed


def test_the_json_has_the_last_attempt_even_while_a_line_is_being_written(tmp_path, capsys):
    earlier = made_up((HOUR, CLOSED), signal=15)
    log = keep(tmp_path, earlier, made_up((60, 90, SILENT), running=True, start={"restart": 1}))
    with (tmp_path / ".tfcontainer-watch/7-1.jsonl").open("a") as file:
        file.write("[61,1,")
    report = json.loads(answer(capsys, "report", "--json", log))
    (task,) = report["facts"]["tasks"]
    assert (report["schema"], report["ok"], report["findings"]) == (1, True, [])
    assert (task["ended"], task["seconds"]) == (False, 60)
    assert [(g["use"], g["busy_percent"]) for g in task["gpus"]] == [
        ("used", 90),
        ("unknown", None),
    ]


def test_a_field_that_a_newer_image_adds_is_passed_over(tmp_path):
    one = made_up((5, 90))
    text = stored(one, tmp_path / "a").read_text().replace('"time":', '"new":1,"time":')
    assert recording.read(text.splitlines(keepends=True)) == one


def test_a_hang_is_known_though_the_watcher_was_killed_with_the_job(tmp_path):
    log = keep(tmp_path, made_up((HOUR,), running=True, hung_for=900, start={"time_left": HOUR}))
    report = Report(evidence.of_job([Record(job=JobId("7"), state="TIMEOUT", logs=(log,))]))
    assert [(found.severity, found.cause) for found in report.findings] == [
        ("error", "program-hung"),
        ("error", "slurm-time-limit"),
    ]
    assert report.suggestions == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent.log", "there is no file"),
        ("12", "no samples of 12"),
        ("plain.log", "--watch off"),
        ("new.jsonl", "its format is 2"),
        ("plain.log --html plain.log", "would overwrite"),
    ],
)
def test_what_cannot_be_reported_is_refused(tmp_path, capsys, arguments, words):
    (tmp_path / "plain.log").write_text("hello\n")
    (tmp_path / "new.jsonl").write_text('{"format": 2}\n')
    assert words in refusal(capsys, "report", *arguments.split())[1]


@given(data=st.data(), junk=st.sampled_from(["null", '"x"', "-1", "0", "[]", "{}", "NaN", "1e99"]))
def test_a_damaged_recording_is_refused_or_shown(tmp_path, data, junk):
    text = stored(made_up((2, 90), signal=9), tmp_path / "a").read_text()
    values = list(re.finditer(r'(?<=[:,\[])([\d.]+|null|true|false|"\w*"|\[\])(?=[,\]}])', text))
    start, end = data.draw(st.sampled_from(values)).span()
    try:
        report = report_of([recording.read((text[:start] + junk + text[end:]).splitlines(True))])
    except ValueError:
        return
    assert "Memory" in str(report)
    assert "Memory" in page.render(report)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.text += data


@hypothesis.settings(max_examples=15)
@given(TEXT)
def test_users_text_stays_text_in_the_page(text):
    def shown(text):
        start = dict.fromkeys(["command", "node", "job"], text)
        one = made_up((12, CLOSED), changed_mask=text, start=start)
        one.gpus = [Gpu(text, 100)]
        return Page(page.render(report_of([one], unread=[text])))

    hostile = f'</title></style>"><script>&amp;{text}'
    assert shown(hostile).tags == shown("plain").tags
    assert hostile in shown(hostile).text


def test_a_long_jobs_page_is_small_and_needs_nothing_else(tmp_path, capsys):
    log = keep(tmp_path, made_up((3 * 24 * HOUR, 90, 80)))
    answer(capsys, "report", log, "--html", "page.html")
    html = (tmp_path / "page.html").read_text()
    assert (html.count("<svg"), len(html) < 100_000) == (6, True)
    assert not re.search(r"<script|src=|href=|url\(|@import", html)


def test_the_page_replaces_only_a_page(tmp_path, capsys):
    log = keep(tmp_path, made_up((12, 90)))
    (tmp_path / "slurm-1.out").write_text("mine")
    assert refusal(capsys, "report", log, "--html", "slurm-1.out")[0] == 2
    assert (tmp_path / "slurm-1.out").read_text() == "mine"
    for _ in range(2):
        answer(capsys, "report", log, "--html", "page.html")


def test_only_its_user_can_read_the_page(tmp_path):
    log = keep(tmp_path, made_up((12, 90), start={"command": "train --api-key 123"}))
    tfcontainer("report", log, "--html", "page.html", umask=0o022)
    assert (tmp_path / "page.html").stat().st_mode & 0o777 == 0o600


def watchers_settings(capsys, *options, command="true"):
    """What the watcher makes of the script's arguments, or None if it gets none."""
    words = runtimes_arguments(answer(capsys, "script", *options, "--", command))
    if "--watch" not in words:
        return None
    given = words[words.index("--watch") + 1 : words.index("--lifeline")]
    return settings.parse([*given, "--", command])[0][:5]


def test_the_site_sets_the_default_and_the_user_overrides_it(tmp_path, capsys):
    folder_image(tmp_path / "tf", stack="2.22", cuda="12.9", watcher=WATCHER_VERSION)
    (tmp_path / "site.toml").write_text('watch = "strict"\nidle-limit = 60')
    site = ["--site=site.toml", "tf"]
    assert watchers_settings(capsys, "-G2", "-t10", "tf") == (2, False, 30, 600, True)
    assert watchers_settings(capsys, *site) == (1, True, 60, None, True)
    assert watchers_settings(capsys, "--watch=report", "--idle-limit=.5", *site)[1:3] == (
        False,
        0.5,
    )
    assert watchers_settings(capsys, "--watch=off", *site) is None
    assert watchers_settings(capsys, *site, command="check") is None


@pytest.mark.parametrize(
    "options", ["--idle-limit=0", "--idle-limit=nan", "--watch=off --idle-limit=5", "--site=a.toml"]
)
def test_a_limit_that_means_nothing_is_refused(tmp_path, capsys, options):
    (tmp_path / "a.toml").write_text("idle-limit = -1")
    assert "idle-limit" in refusal(capsys, "script", *options.split(), "tf", "--", "true")[1]


def test_only_an_image_with_no_watcher_needs_this_machines(tmp_path, capsys):
    new = folder_image(tmp_path / "new", stack="2.22", cuda="12.9", watcher=WATCHER_VERSION)
    old = folder_image(tmp_path / "old", stack="2.22", cuda="12.9")
    scripts = [
        answer(capsys, "script", *options, "--", "true")
        for options in ([new], [new, "--watch=off"], [old], [old, "--watch=off"])
    ]
    assert [str(paths.PACKAGE) in script for script in scripts] == [False, False, True, True]
