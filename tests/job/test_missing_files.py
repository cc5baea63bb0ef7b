"""A misspelt file is told from one that was not bound."""

import pytest

from tests.support.commands import refusal
from tfcontainer import cli
from tfcontainer.history.explain import explain


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        ("gpu|--|python|trian.py", "trian.py. [file-not-found]\n  Fix: Did you mean 'train.py'?"),
        ("gpu|--|venv/bin/python3|-u|/no/such.py", "there is no file /no/such.py."),
        ("gpu|--|train.py", "[command-not-found]"),
        ("gpu|--|python train.py", "[command-not-found]"),
        ("gpu|--|python|train.py|new.py", ""),
        ("gpu|--|python|-m|black|new.py", ""),
        ("gpu|--|python|/opt/tf/bin/tool.py", ""),
        ("foreign|--|python|/app/run.py", ""),
        ("-B.:/mnt|gpu|--|python|/mnt/train.py", ""),
    ],
)
def test_a_script_that_would_not_start_is_warned_of(work, capsys, arguments, warning):
    (work / "train.py").touch()
    cli.tfcontainer.main(["script", *arguments.split("|")], standalone_mode=False)
    printed = capsys.readouterr().err
    assert warning in printed if warning else printed == ""


def test_submit_warns_too(work, capsys, monkeypatch):
    monkeypatch.setenv("PATH", str(work))
    (work / "site.toml").write_text('runtime = "singularity"')
    _, printed = refusal(capsys, "submit", "--site=site.toml", "gpu", "--", "python", "a.py")
    assert printed.startswith(f"warning: there is no file {work}/a.py.")


@pytest.mark.parametrize(
    ("name", "causes", "fix"),
    [
        ("trian.py", ["file-not-found"], "Did you mean 'train.py'?"),
        ("train.py", ["path-not-bound"], "Bind it"),
        ("another/machines.py", ["file-not-found"], "Check the name"),
    ],
)
def test_the_host_settles_why_a_file_was_not_found(work, name, causes, fix):
    (work / "train.py").touch()
    line = f"python: can't open file '{work}/{name}': [Errno 2] No such file or directory"
    (work / "log").write_text(line)
    findings = explain("log").findings
    assert [finding.cause for finding in findings] == causes
    assert findings[0].fix.startswith(fix)
