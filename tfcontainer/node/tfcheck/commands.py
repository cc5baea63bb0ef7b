"""tfcheck.pyz's command line."""

from __future__ import annotations

import argparse
import io
import os
import shlex
import signal
import sys
from typing import Sequence

from tfcontainer import __version__
from tfcontainer.diagnosis import findings
from tfcontainer.diagnosis.logs import compressed
from tfcontainer.diagnosis.logs.explanation import Explanation
from tfcontainer.node import check


def main(archive: str, arguments: Sequence[str]) -> int:
    program = f"python3 {shlex.quote(archive)}"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may be ASCII
    try:
        if arguments and arguments[0] == "check":
            return check.main(arguments[1:], prog=f"{program} check", tfcheck=program)
        options = _parser(program).parse_args(arguments)
        return _explain(options.log, as_json=options.json, program=program)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=program, description="Says why TensorFlow does not use the GPU, or why a job failed."
    )
    parser.add_argument("--version", action="version", version=f"tfcheck {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", help="compute on every GPU, or name the cause and the fix")
    explain = commands.add_parser(
        "explain",
        help="say how a job ended, and why, from its output",
        description="Exits 1 if it finds an error, and 0 if not.",
    )
    explain.add_argument("log", metavar="LOG", help="the job's output, or - for standard input")
    explain.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _explain(source: str, *, as_json: bool, program: str) -> int:
    if not os.path.exists(source) and os.path.exists(f"slurm-{source}.out"):
        source = f"slurm-{source}.out"
    try:
        result = Explanation.of_log(source, compressed.blocks, tfcheck=program)
    except OSError as error:
        fix = "name the job's log file, or - for standard input."
        return _fail(f"cannot read {source}: {error.strerror}.", fix)
    if result.nothing_was_readable:
        fix = f"unpack the log, or pipe its text into: {program} explain -"
        return _fail(f"cannot read {result.unread[0]}.", fix)
    print(findings.as_json(result.findings, result.facts) if as_json else result)
    return 0 if findings.passed(result.findings) else 1


def _fail(summary: str, fix: str) -> int:
    print(f"error: {summary}\n  Fix: {fix}", file=sys.stderr)
    return 1
