"""The `check` command."""

from __future__ import annotations

import argparse
import importlib.util
import io
import os
import shlex
import shutil
import signal
import sys
from dataclasses import asdict
from functools import partial
from typing import Sequence

from tfcontainer.diagnosis.findings import as_json, passed
from tfcontainer.node import report
from tfcontainer.node.facts import Host, Request
from tfcontainer.node.gather import TIMEOUT_SECONDS, gather
from tfcontainer.node.probes import host
from tfcontainer.node.rules import diagnose


def main(arguments: Sequence[str], prog: str = "check", tfcheck: str | None = None) -> int:
    """Runs the check, prints its report, and returns the exit status.

    `tfcheck` is the command that starts tfcheck.pyz, whose users have no tfcontainer command.
    """
    parser = _parser(prog, tfcheck)
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        parser.error(_unrecognised_message(unknown, tfcheck))
    node = host.probe()
    request = _request(options, node)
    try:
        facts = gather(request, node, timeout=options.timeout)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    findings = diagnose(facts, tfcheck)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # paths need not be valid text
    print(as_json(findings, asdict(facts)) if options.json else report.as_text(facts, findings))
    return 0 if passed(findings) else 1


def _request(options: argparse.Namespace, node: Host) -> Request:
    """Returns what to check: the options, with the defaults that suit this machine."""
    if options.cpu:
        gpus = 0
    elif options.gpus is not None:
        gpus = options.gpus  # even in a CPU image, which must then fail
    elif node.image and "cuda" not in node.image and not (options.python or options.library):
        gpus = 0  # the TensorFlow of one of our CPU images
    else:
        gpus = 1
    python = None
    if not options.library:
        python = options.python or _default_python()
    return Request(
        cpu=gpus == 0, quick=options.quick, gpus=gpus, python=python, library=options.library
    )


def _default_python() -> str:
    """Returns this Python if it has TensorFlow, or else the one that the user's shell would run."""
    if importlib.util.find_spec("tensorflow"):
        return sys.executable
    return shutil.which("python") or shutil.which("python3") or sys.executable


def _parser(prog: str, tfcheck: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=prog,
        description="Computes with TensorFlow on every GPU, or names the cause and the fix. "
        "Exits 0 if all is well and 1 if not.",
        epilog=f"Example: {prog} --gpus 2 --python ~/venv/bin/python",
    )
    device = parser.add_mutually_exclusive_group()
    device.add_argument("--cpu", action="store_true", help="use the CPU (as a CPU image does)")
    device.add_argument("--gpus", type=_count, metavar="N", help="fail with fewer than N GPUs")
    target = parser.add_mutually_exclusive_group()
    target.add_argument(
        "--python",
        type=partial(_python_path, tfcheck=tfcheck),
        metavar="PATH",
        help="check this Python, or this environment's",
    )
    target.add_argument(
        "--library", type=_library_path, metavar="PATH", help="check this C API libtensorflow"
    )
    parser.add_argument("--quick", action="store_true", help="stop before importing TensorFlow")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=TIMEOUT_SECONDS,
        metavar="SECONDS",
        help="give up on a step after this long, unless it compiles (default: %(default)s)",
    )
    return parser


def _in_image(image: str, tfcheck: str | None) -> str:
    """Returns the command line that runs `check` in an image."""
    if tfcheck:
        return f"apptainer exec --nv {image} {tfcheck} check"
    return f"tfcontainer run {image} -- check"


def _unrecognised_message(words: list[str], tfcheck: str | None) -> str:
    for word in words:
        if word.endswith(".sif") or os.path.isdir(os.path.join(word, ".singularity.d")):
            return f"to check an image: {_in_image(shlex.quote(word), tfcheck)}"
    return f"unrecognized arguments: {' '.join(words)}"


def _python_path(text: str, tfcheck: str | None) -> str:
    """Returns the Python that --python means: a program, or an environment's folder."""
    python = shutil.which(os.path.join(text, "bin", "python")) or shutil.which(text)
    if not python:
        for link in (os.path.join(text, "bin", "python"), text):
            if os.path.islink(link) and not os.path.exists(link):
                raise argparse.ArgumentTypeError(
                    f"{link} leads to {os.path.realpath(link)}, which is not here. If it was made "
                    f"in an image, check it there: {_in_image('IMAGE', tfcheck)} "
                    f"--python {shlex.quote(text)}"
                )
        raise argparse.ArgumentTypeError(
            f"{text} is neither a program nor a folder with bin/python"
        )
    return os.path.abspath(python)  # links stay, as a venv's python leads out of the venv


def _library_path(text: str) -> str:
    if not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"{text} is not a file; name the libtensorflow.so itself")
    return os.path.abspath(text)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number such as 2")
    return int(text)


def _seconds(text: str) -> int:
    if not 0 < _count(text) <= 86400:
        raise argparse.ArgumentTypeError("give 1 to 86400 seconds")
    return int(text)
