"""Rewords findings for someone who has tfcheck.pyz, and no tfcontainer."""

from __future__ import annotations

import re
from dataclasses import replace

from tfcontainer.diagnosis.causes import CAUSES
from tfcontainer.diagnosis.findings import Finding
from tfcontainer.diagnosis.fixes import STACK_FITS

# The command or one of its variables, but not a part of a path.
_TFCONTAINER = re.compile(r"(?<![\w/.-])(tfcontainer[ ']|TFCONTAINER_)")
_TFCONTAINER_BEFORE_CHECK = re.compile(r"(?<=[`'])tfcontainer(?= check\b)")
_FITTING_STACK = re.compile(re.escape(STACK_FITS) + r"tfcontainer build --stack (\S+)")

_FIXES = {
    "no-gpu-on-node": "Run on a GPU node, as with: srun --gpus=1 COMMAND. "
    "To check the CPU alone, add --cpu to check.",
    "not-on-allocated-node": "Put srun before the command, which starts it on the job's node.",
    "cpu-only-build": "pip uninstall this TensorFlow, and pip install 'tensorflow[and-cuda]'.",
    "disk-quota": "Free some space, or set TMPDIR, APPTAINER_TMPDIR and APPTAINER_CACHEDIR to "
    "folders on a larger disk, such as your scratch space.",
    "package-missing": "pip install it with the Python that runs the job, or add it to the job's "
    "image. If it is your own code, check its name and folder.",
    "command-not-found": "Check its spelling, and start a script with its interpreter. Otherwise "
    "install the program, load its module, or add it to the job's image.",
    "image-read-only": "Install packages when you build the image, or into a venv in a bound "
    "folder. Write other files to a bound folder, or use the runtime's --writable-tmpfs.",
    "system-library-too-old": "Run in a container with a newer Linux. For libstdc++ alone, install "
    "conda-forge's libstdcxx and put $CONDA_PREFIX/lib first on LD_LIBRARY_PATH.",
    "squashfs-compression": "Use a newer runtime, or build the image again with gzip.",
    "sif-not-mountable": "Use the site's own Apptainer or Singularity, or make a folder image: "
    "apptainer build --sandbox FOLDER IMAGE",
}


def reworded(finding: Finding, program: str) -> Finding:
    """Returns the finding with a fix that needs no tfcontainer.

    `program` is the command that starts tfcheck.pyz.
    """

    def with_own_check(text: str) -> str:
        return _TFCONTAINER_BEFORE_CHECK.sub(lambda _: program, text)

    fix = _FITTING_STACK.sub(r"TensorFlow \1 fits the node.", with_own_check(finding.fix))
    fix = fix.replace("IMAGE check", f"IMAGE {program} check")  # only our images have a `check`
    if _TFCONTAINER.search(fix):
        fix = _FIXES.get(finding.cause) or _sentences_without_tfcontainer(fix)
    fix = fix or _sentences_without_tfcontainer(with_own_check(CAUSES[finding.cause].fix))
    # Evidence also quotes the user's log, which stays as it is. Our own notes use backquotes.
    notes = (with_own_check(line) if "`" in line else line for line in finding.evidence)
    evidence = [line for line in notes if not line.startswith("`tfcontainer ")]
    return replace(finding, fix=fix, evidence=evidence)


def _sentences_without_tfcontainer(text: str) -> str:
    return " ".join(part for part in re.split(r"(?<=\.) ", text) if not _TFCONTAINER.search(part))
