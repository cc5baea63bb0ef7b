"""A script that stands in for one of an image's programs.

A shell function would not do: under srun and in shebangs, the host's program would run instead.
"""

from collections.abc import Sequence

from tfcontainer.host import bash
from tfcontainer.launch.binds import Bind
from tfcontainer.launch.job import Container
from tfcontainer.launch.script import binds, container
from tfcontainer.slurm.script import node

_UNSET_TMPDIR = "[[ -d ${TMPDIR-} ]] || unset TMPDIR"


def render(place: Container, program: str, *, gpu: bool) -> str:
    return bash.text(
        ["#!/bin/bash", f"# Written by tfcontainer. Runs {program} in an image."],
        *preparation(place, gpu=gpu),
        container.host_folders(place),
        [f'set -- {bash.quote(program)} "$@"', f'exec {container.start(place)} "$@"'],
    )


def preparation(place: Container, *, gpu: bool, asked: Sequence[Bind] = ()) -> list[bash.Lines]:
    """Returns the lines that find the runtime and its options, on any node and in any folder.

    Any other binds are added next, and `container.host_folders` comes last.
    """
    no_driver = (
        "error: this job has GPUs, but $(uname -n) has no NVIDIA driver. [driver-not-loaded]"
    )
    driver = [
        "if [[ -e /proc/driver/nvidia/version ]]; then",
        "    options+=(--nv)",
        f"elif {node.HAS_GPUS}; then",
        f'    echo "{no_driver}" >&2',
        "    exit 1",
        "fi",
    ]
    return [
        container.setup(place.site),
        ["set -euo pipefail", *container.runtime(place)],
        binds.definitions([*place.site.binds, *asked]),
        [*container.options(place), *(line for bind in asked for line in binds.required(bind))],
        node.memory_growth() if gpu else [],
        [_UNSET_TMPDIR],
        driver if gpu else [],
    ]
