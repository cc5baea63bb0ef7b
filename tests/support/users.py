"""An ordinary user of the test cluster, whose ~/.bashrc activates conda."""

import os
import re
import tempfile
from pathlib import Path

import pytest
import uv

from tests.support.caches import alone
from tests.support.commands import ROOT, need, run
from tests.support.slurm import USER, USER_ID
from tfcontainer.runtime import apptainer

_FOR_MIRRORS = re.compile(r"(?i)_proxy$|^(UV|PIP|CONDA|SSL)_|_CA_BUNDLE$")

BASHRC = """\
case $- in *i*) ;; *) return ;; esac
alias greet='echo hello from an alias'
declare -A colours=([sky]=blue)
PS1='mine> '
PROMPT_COMMAND='history -a'
export PATH="$HOME/bin:$PATH"
# >>> conda initialize >>>
. "$HOME/miniconda3/etc/profile.d/conda.sh"
conda activate base
# <<< conda initialize <<<
"""
CONDA = """\
conda() {
    export CONDA_PREFIX=$HOME/miniconda3 CONDA_PROMPT_MODIFIER='(base) '
    export PATH=$CONDA_PREFIX/bin:$PATH LD_LIBRARY_PATH=$CONDA_PREFIX/lib
    PS1=$CONDA_PROMPT_MODIFIER$PS1
}
"""


def furnish(home):
    """Writes a home folder's start-up files, and stand-ins for conda and for a tool."""
    files = {
        ".bashrc": BASHRC,
        ".bash_profile": ". ~/.bashrc\n",
        "bin/tool": "#!/bin/sh\necho my own tool\n",
        "miniconda3/conda-meta/history": "",
        "miniconda3/etc/profile.d/conda.sh": CONDA,
        "miniconda3/bin/python": "#!/bin/sh\necho the Python of conda\n",
        "miniconda3/bin/ipython": "#!/bin/sh\necho the Python of conda\n",
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        (home / name).chmod(0o755)
    return home


class User:
    """The user, logged in. `runtime` is on their PATH, and `settings` are more variables."""

    def __init__(self, cluster, installation, runtime, **settings):
        self.cluster, self.home = cluster, furnish(cluster.folder / "home")
        give(self.home)
        folders = [installation / "bin", *([runtime.parent] if runtime else [])]
        self._settings = {
            "HOME": self.home,
            "USER": USER,
            "PATH": ":".join(map(str, [*folders, "/usr/bin", "/bin", "/usr/sbin"])),
            "LANG": "C.UTF-8",
            "NO_GCE_CHECK": "true",
            "SLURM_CONF": cluster.folder / "slurm.conf",
            "TFCONTAINER_SITE": "generic",
            **settings,
        }

    def login(self, cwd=None, *, env=None, online=False):
        """Goes before a command, to run it as the user on the login node.

        `online` gives it this machine's network and mirrors, in place of the cluster's network.
        """
        mirrors = {name: value for name, value in os.environ.items() if _FOR_MIRRORS.search(name)}
        settings = (mirrors if online else {}) | self._settings | (env or {})
        become = ["setpriv", f"--reuid={USER_ID}", "--regid=65534", "--clear-groups", "env", "-i"]
        assignments = [f"{name}={value}" for name, value in settings.items()]
        return [*self.cluster.login(cwd or self.home, online=online), *become, *assignments]

    def run(self, *command, cwd=None, env=None, online=False, **options):
        return run(*self.login(cwd, env=env, online=online), *command, **options)

    def folder(self):
        """A new folder of the user's, outside their home, as on a site's scratch disk."""
        folder = Path(tempfile.mkdtemp(prefix="work-", dir=self.cluster.folder))
        folder.chmod(0o755)
        return give(folder)


def give(path):
    """Makes a file, or a folder and all in it, the user's."""
    run("chown", "-R", f"{USER_ID}:65534", path)
    return path


@pytest.fixture(scope="session")
def installation(big, downloads):
    """tfcontainer, installed for all. The checkout and its Python may be closed to others."""
    need("/usr/bin/python3", install="python3")
    with alone(big.with_name("installation")) as folder:
        if not folder.exists():
            command = [uv.find_uv_bin(), "--quiet", "--system-certs"]
            run(*command, "venv", "--python=/usr/bin/python3", folder)
            # The user cannot write bytecode there, and would compile anew for each command.
            options = ["--link-mode=copy", "--compile-bytecode", "--reinstall-package=tfcontainer"]
            run(*command, "pip", "install", *options, f"--python={folder}", ROOT)
    return folder


@pytest.fixture(scope="session")
def researcher(cluster, runtime, installation):
    """On the usual cluster. Their Apptainer is not setuid, and so mounts a SIF with FUSE."""
    return User(cluster, installation, runtime)


@pytest.fixture(scope="session")
def toy_folder(toy_image):
    """The toy as a folder image, which any user can run."""
    with alone(toy_image.with_name("toy-folder")) as folder:
        if toy_image.is_dir():
            return toy_image
        if not folder.exists():
            apptainer.unpack(toy_image, folder)
    return folder
