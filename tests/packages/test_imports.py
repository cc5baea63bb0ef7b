"""The import check, on the host's Python. test_additions.py runs it in an image."""

import zipfile

import pytest

from tests.support import packages
from tfcontainer.image import import_check
from tfcontainer.node import imports
from tfcontainer.node.imports import Kind
from tfcontainer.packages.lock import Lock
from tfcontainer.packages.user_requirements import UserRequirement, UserRequirements


@pytest.fixture
def installed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def installed(needs=(), **files_by_name):
        for name, files in files_by_name.items():
            with zipfile.ZipFile(packages.wheel(tmp_path / "w", name, needs, files)) as wheel:
                wheel.extractall(tmp_path)
        found = imports.distributions(tmp_path)
        return {name: found[name.replace("_", "-")] for name in files_by_name}

    return installed


def check(distributions, seconds):
    return imports.check(distributions, [], seconds).distributions


def test_which_modules_stand_for_a_distribution(installed):
    modules = installed(
        opencv={"cv2/__init__.py": "", "cv2/gapi/__init__.py": "", "tests/__init__.py": ""},
        storage={"google/cloud/storage/__init__.py": "", "google/cloud/_storage/__init__.py": ""},
        named={"named.py": "", "helper.py": ""},
        compiled={"fast.cpython-312-x86_64-linux-gnu.so": "", "compiled.libs/libz.so": ""},
        data={"share/table.csv": ""},
        pysocks={"socks.py": "", "sockshandler.py": ""},
        project={"train.py": "import model\nmodel.fit()", "model.py": "def fit(): pass"},
    )
    assert {name: distribution.modules for name, distribution in modules.items()} == {
        "opencv": ["cv2"],
        "storage": ["google.cloud.storage"],
        "named": ["named"],
        "compiled": ["fast"],
        "data": [],
        "pysocks": ["socks"],
        "project": ["model"],
    }


def test_each_failure_is_told_and_spoils_no_other(installed):
    sources = {
        "spoiler": "import sys; sys.spoiled = True",
        "touchy": "import sys; assert not hasattr(sys, 'spoiled')",
        "raises": "import tfc_absent",
        "crashes": "import os; os._exit(4)",
        "killed": "import os; os.kill(os.getpid(), 9)",
        "exits": "raise SystemExit(3)",
        "sound": "",
    }
    modules = installed(**{name: {f"{name}.py": text} for name, text in sources.items()})
    assert check(modules, 60) == {
        "spoiler": None,
        "touchy": None,
        "raises": (Kind.BROKEN, "ModuleNotFoundError: No module named 'tfc_absent'"),
        "crashes": (Kind.BROKEN, "Python ended with exit status 4"),
        "killed": (Kind.UNDECIDED, "Python ended with SIGKILL"),
        "exits": (Kind.BROKEN, "SystemExit: 3"),
        "sound": None,
    }


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("raise ImportError('libcuda.so.1: cannot open shared object file')", Kind.NEEDS_GPU),
        ("raise ImportError('failed') from OSError('libcuda.so.1: cannot open')", Kind.NEEDS_GPU),
        ("raise RuntimeError('Found no NVIDIA driver on your system.')", Kind.NEEDS_GPU),
        ("raise RuntimeError('No CUDA GPUs are available')", Kind.NEEDS_GPU),
        ("raise SystemError('GPU device not found')", Kind.NEEDS_GPU),
        ("gpus = []\nfirst = gpus[0]", Kind.NEEDS_GPU),
        ("raise ImportError('libcudart.so.11.0: cannot open shared object file')", Kind.BROKEN),
        ("import tfc_gpu_tools", Kind.BROKEN),
    ],
)
def test_only_the_lack_of_a_gpu_is_excused(installed, source, kind):
    assert check(installed(mine={"mine.py": source}), 60)["mine"].kind == kind


@pytest.mark.parametrize(
    ("source", "kind"), [("import tfc_absent", Kind.UNUSED), ("raise ValueError", Kind.BROKEN)]
)
def test_a_dependency_in_a_freeze_may_lack_an_optional_package(installed, source, kind):
    installed(needs=["inline>=1"], shell={"shell.py": ""})
    assert check(installed(inline={"inline.py": source}), 60)["inline"].kind == kind


@pytest.mark.parametrize(("other", "kind"), [("", Kind.UNUSED), ("1 / 0", Kind.BROKEN)])
def test_a_package_of_several_parts_is_broken_if_none_imports(installed, other, kind):
    files = {"plots/__init__.py": "import tfc_absent", "nets/__init__.py": other}
    assert check(installed(paper=files), 60)["paper"].kind == kind


def test_what_tensorflow_loads_by_itself_is_not_imported_again():
    names = ["tensorflow", "tensorflow-io-gcs-filesystem", "nvidia-cudnn-cu12", "tensorflow-hub"]
    freeze = UserRequirements(pypi=[UserRequirement(name, name, "") for name in names])
    assert import_check.asked_for(freeze, Lock("")) == ["tensorflow-hub"]


def test_an_import_that_hangs_is_given_up(installed):
    modules = installed(hangs={"hangs.py": "import time; time.sleep(600)"})
    assert check(modules, 0.2) == {"hangs": (Kind.UNDECIDED, "it took over 0.2 s")}


def test_a_signal_that_has_no_name_is_told_by_its_number(installed):
    modules = installed(signalled={"signalled.py": "import os; os.kill(os.getpid(), 40)"})
    assert check(modules, 60) == {"signalled": (Kind.BROKEN, "Python ended with signal 40")}
