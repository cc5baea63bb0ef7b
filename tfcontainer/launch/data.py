"""--data: a pack, mounted where its folder was or at another place."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfcontainer.host import bash
from tfcontainer.host.errors import UsageError
from tfcontainer.launch.binds import VARIABLE, Bind
from tfcontainer.runtime import packs


def add(texts: Sequence[str], binds: Sequence[Bind], working_folder: Path) -> tuple[Bind, ...]:
    """Returns the binds, and one more for each PACK[:DEST]."""
    result = list(binds)
    for pack in dict.fromkeys(map(_parse, texts)):
        elsewhere = f"name another place: --data {bash.quote(pack.source)}:/FOLDER"
        if working_folder.is_relative_to(pack.destination):
            raise UsageError(
                f"{pack.source} is read-only, and at {pack.destination} it would hide the "
                "working folder.",
                fix=f"work outside that folder, or pack only the data. Or {elsewhere}",
            )
        for other in result:
            if other.destination == pack.destination:
                raise UsageError(
                    f"both {other.source} and {pack.source} would be at {pack.destination}.",
                    fix=f"leave one out, or {elsewhere}",
                )
        result.append(pack)
    return tuple(result)


def warnings(binds: Sequence[Bind]) -> Iterator[str]:
    """Yields the ways in which a program would not see in a pack what it sees in the folder."""
    for bind in binds:
        note = packs.note(Path(bind.source)) if bind.packed_folder else None
        if not note:
            continue
        again = bash.join(["tfcontainer", "pack", note.folder, "--output", bind.source])
        found = packs.compare(note)
        if found.changed:
            yield (
                f"{bind.source} is older than its folder, where {found.changed!r} has changed. "
                f"The job will see the files as they were packed. [pack-outdated]\n  Fix: {again}"
            )
        elif not found.is_complete:
            yield (
                f"{note.folder} is large, so only {found.paths_compared:,} of its paths were "
                "compared with its pack. If you have edited a file since, pack it again."
            )
        namesake = os.path.realpath(bind.source.removesuffix(packs.SUFFIX))
        if bind.destination != note.folder:
            if note.escaping_link:
                yield (
                    f"symlinks such as {note.escaping_link!r} lead out of the pack, and so lead "
                    f"elsewhere from {bind.destination}.\n  Fix: mount it where its folder was."
                )
        elif namesake != note.folder and os.path.isdir(namesake):
            yield (
                f"{bind.source} goes to {note.folder}, where it was packed, and not to {namesake}."
                f"\n  Fix: if you meant that, give --data {bash.quote(f'{bind.source}:{namesake}')}"
            )


def _parse(text: str) -> Bind:
    source, destination = text, ""
    if not os.path.exists(text):
        source, _, destination = text.removesuffix(":ro").partition(":")
    if not source or ":" in destination:
        raise UsageError(f"--data cannot be {text!r}.", fix="write PACK or PACK:/DESTINATION.")
    pack = Path(os.path.abspath(os.path.expanduser(source)))
    if pack.is_dir():
        raise UsageError(
            f"--data takes a pack, and {source} is a folder.",
            fix=f"make one first: tfcontainer pack {bash.quote(source)}",
        )
    if pack.exists():
        packs.require_whole(pack)
    note = packs.note(pack)
    has_variables = bool(VARIABLE.search(destination))
    if not has_variables:
        # The runtime mounts in the order of the paths' depth, which a symlink would misstate.
        destination = os.path.realpath(os.path.expanduser(destination or _place(pack, note)))
    return Bind(
        str(pack),
        destination,
        read_only=True,
        has_variables=has_variables,
        image_options="image-src=/",
        packed_folder=note.folder if note else None,
    )


def _place(pack: Path, note: packs.Note | None) -> str:
    """Returns where a pack's folder was. `script` may come before `pack`, and goes by the name."""
    if not pack.exists():
        return str(pack).removesuffix(packs.SUFFIX)
    if note and os.path.isdir(os.path.dirname(note.folder)):
        return note.folder
    problem = "does not say where its folder was"
    if note:
        problem = f"was made from {note.folder}, and there is no such place here"
    raise UsageError(
        f"{pack} {problem}.",
        fix=f"say where the program looks for it: --data {bash.quote(str(pack))}:FOLDER",
    )
