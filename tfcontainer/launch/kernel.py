"""Installs a kernelspec, with which a Jupyter outside the image runs its notebooks inside it."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

from tfcontainer.host import paths
from tfcontainer.host.errors import UsageError, writing_to
from tfcontainer.launch import jupyter, plan, script
from tfcontainer.launch.job import Job
from tfcontainer.node.probes.files import read_text
from tfcontainer.runtime import labels

_SCRIPT = "tfcontainer-kernel.sh"
_COMMENT = "# Written by tfcontainer. Starts a Jupyter kernel in an image."
_NAME = r"[a-z0-9][a-z0-9._-]{0,99}"  # Jupyter's rule; it ignores letter case


def plan_kernel(options: plan.Options, python: Path | None) -> Job:
    """Returns the job that starts a kernel on whichever machine Jupyter runs on."""
    command = (jupyter.python(python), "-m", "ipykernel_launcher")
    job = plan.plan(replace(options, command=command, scheduled=False, check="off", watch="off"))
    job = replace(job, binds=job.binds[1:])  # each notebook has a working folder of its own
    return jupyter.with_memory_growth(job)


def folder_for(image: Path, name: str | None, *, force: bool = False) -> Path:
    """Returns where the kernelspec goes. Only `force` takes another kernel's place."""
    if name is None:
        stem = re.sub(r"\.(sif|simg|img|sandbox)$", "", image.absolute().name)
        name = re.sub(r"[^a-z0-9._-]+", "-", stem.lower()).strip("._-")[:100] or "tf"
    if not re.fullmatch(_NAME, name.lower()):
        raise UsageError(
            f"{name!r} cannot name a kernel.", fix="use up to 100 letters, digits and ._-"
        )
    shared = os.getenv("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    data = Path(os.getenv("JUPYTER_DATA_DIR") or Path(shared, "jupyter")).absolute()
    folder = data / "kernels" / name.lower()
    if not force and (foreign := _foreign_file(folder)):
        raise UsageError(
            f"tfcontainer did not write {foreign}.",
            fix="give another --name, or --force to replace that kernel.",
        )
    return folder


def _foreign_file(folder: Path) -> Path | None:
    """Returns a file that installing there would replace, and that tfcontainer did not write."""
    specification, wrapper = folder / "kernel.json", folder / _SCRIPT
    if os.path.lexists(specification):
        try:
            # By its name alone, as the home folder may have moved.
            is_ours = Path(json.loads(specification.read_bytes())["argv"][1]).name == _SCRIPT
        except (OSError, ValueError, LookupError, TypeError):
            is_ours = False
        if not is_ours:
            return specification
    if os.path.lexists(wrapper) and read_text(wrapper).split("\n")[1:2] != [_COMMENT]:
        return wrapper
    return None


def runs_another_image(folder: Path, job: Job) -> bool:
    """Whether installing there takes the name from a kernel of another image."""
    wrapper = folder / _SCRIPT
    return wrapper.exists() and not script.runs_image(read_text(wrapper), job.container.image)


def install(job: Job, folder: Path) -> str:
    """Writes the kernelspec and its script. Returns the name that Jupyter shows."""
    version = labels.read(job.container.image).own.get("tensorflow")
    title = f"TensorFlow {version} ({folder.name})" if version else folder.name
    specification = {
        "argv": ["/bin/bash", str(folder / _SCRIPT), "{connection_file}"],
        "display_name": title,
        "language": "python",
        # A signal would go to the runtime too, and to any helper in its process group.
        "interrupt_mode": "message",
        "metadata": {"debugger": True},
    }
    files = {
        _SCRIPT: script.render_wrapper(job, "kernel", _COMMENT),
        "kernel.json": json.dumps(specification, indent=2) + "\n",
    }
    with writing_to(folder):
        _write(folder, files)
    return title


def _write(folder: Path, files: dict[str, str]) -> None:
    """Writes all the files before it replaces any."""
    folder.mkdir(parents=True, exist_ok=True)
    with paths.scratch(folder, "kernel") as scratch:
        for name, text in files.items():
            (scratch / name).touch(mode=0o600)  # it holds the values of --env NAME=VALUE
            (scratch / name).write_text(text, encoding="utf-8")
        for name in files:
            (scratch / name).replace(folder / name)
