"""Moves a user's own job script to an image. Only `on_host` does I/O."""

import re
from dataclasses import dataclass

from tfcontainer.host import shell
from tfcontainer.host.errors import Error
from tfcontainer.launch.convert.commands import Converter, Target
from tfcontainer.launch.convert.draft import Draft, Note
from tfcontainer.launch.convert.needs import Contents
from tfcontainer.slurm import user_script

__all__ = ["Contents", "Conversion", "Target", "convert"]

_MOST_DEPTH = 300
# PBS, LSF and Grid Engine. A queue that is merely called gpu asks for none.
_OTHER_GPU_REQUEST = re.compile(
    r"^#(PBS|BSUB|\$)\s[^#\n]*(gpus?(_\w+)?=0*[1-9]|(?<=\s)-gpu\s)", re.MULTILINE
)


@dataclass(frozen=True)
class Conversion:
    script: str
    notes: list[Note]
    in_image: int
    """How many of its commands run in the image."""
    asks_for_gpus: bool


def convert(script: str, target: Target) -> Conversion:
    """Returns the script with its Python commands moved to the image.

    If none can be moved, the script keeps its environment and works as it did.
    """
    conversion = _convert(script, target, keep_set_up=False)
    return conversion if conversion.in_image else _convert(script, target, keep_set_up=True)


def _convert(script: str, target: Target, *, keep_set_up: bool) -> Conversion:
    source = shell.encode(script)
    root = shell.parse(source)
    _require_shallow(root)
    draft = Draft(root)
    first_command = next((n.start_byte for n in root.children if n.type != "comment"), len(source))
    header = shell.decode(source[:first_command])
    late = [
        node.start_byte
        for node in root.children
        if node.start_byte > first_command and user_script.DIRECTIVE.match(node.text)
    ]
    if late:
        draft.keep_commands_before = late[-1]
        draft.point_out(late[0], "sbatch ignores directives after the first command, as here.")

    asks_for_gpus = _asks_for_gpus(header)
    converter = Converter(root, draft, target, asks_for_gpus=asks_for_gpus, keep_set_up=keep_set_up)
    converter.convert(root)
    return Conversion(draft.finish(), draft.notes, converter.in_image, asks_for_gpus)


def _require_shallow(root: shell.Node) -> None:
    level = [root]
    for _ in range(_MOST_DEPTH):
        level = [child for node in level for child in node.children]
    if level:
        line = root.source.count(b"\n", 0, level[0].start_byte) + 1
        raise Error(
            f"line {line} of the script nests or chains more than {_MOST_DEPTH} commands.",
            fix="split it into several statements.",
        )


def _asks_for_gpus(header: str) -> bool:
    directives = [line[1:].partition("#")[0] for line in user_script.DIRECTIVE.findall(header)]
    return bool(_OTHER_GPU_REQUEST.search(header)) or any(
        user_script.GPU_REQUEST.search(line) and not user_script.NO_GPUS.search(line)
        for line in directives
    )
