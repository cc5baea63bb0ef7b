"""Files cut down from real projects, against the real indexes."""

import json
import re

import pytest

from tests.support import packages
from tests.support.commands import answer
from tfcontainer.packages import core
from tfcontainer.resolve import lock_changes, readers, stack
from tfcontainer.resolve.solvers.applicable import applicable_to


def cuda_wheels(lock):
    return [package for package in lock.pypi if package.name.startswith("nvidia-")]


def test_a_pyproject_adds_its_dependency_and_moves_nothing(project, tmp_path, capsys):
    (tmp_path / "pyproject.toml").write_text('[project]\nname="x"\ndependencies=["tqdm"]')
    printed = json.loads(answer(capsys, "build", "--project=.", "--lock-only", "--json"))
    lock, listed = stack.find("2.22").lock(), printed.pop("packages")
    python = lock.version("python")
    assert printed.pop("warnings") == []
    assert printed.pop("verified") is False
    assert printed == {"schema": 1, "stack": "2.22", "tensorflow": "2.22.0", "python": python}
    others = [(p["name"], p["version"]) for p in listed if p["name"] != "tqdm"]
    assert others == [(p.name, p.version) for p in lock.conda + lock.pypi]
    assert len(listed) == len(others) + 1


@pytest.mark.parametrize("version", ["2.12.1", "2.15.0", "2.18.0"])
def test_any_patch_release_is_taken_on_its_stacks_cuda(project, version):
    locked, name = project.lock(f"tensorflow=={version}"), core.series(version)
    assert (locked.lock.stack, locked["tensorflow"]) == (name, version)
    assert cuda_wheels(locked.lock) == cuda_wheels(stack.find(name).lock())
    assert re.search(f"Chose stack {name}: .*requirements.txt line 1", locked.said)


def test_an_indirect_requirement_chooses_the_stack(project):
    """It asks for tensorflow<2.15.1, and only from Python 3.11 on."""
    locked = project.lock("basic-pitch==0.4.0")
    assert (locked.lock.stack, locked["tensorflow"]) == ("2.15", "2.15.0.post1")
    assert re.search(r"Chose stack 2.15: .*basic-pitch==0.4.0", locked.said)


def test_the_nightly_stands_in_for_the_releases_that_a_project_asks_for(project):
    locked = project.lock("tensorflow>=2.16\nkeras>=3\ntensorflow-hub", "--stack=nightly")
    assert {"tf-nightly", "keras-nightly", "tensorflow-hub"} <= set(locked.wheels())
    assert not {"tensorflow", "keras", "tf-keras"} & set(locked.wheels())


def test_a_cuda_that_no_stack_has_is_not_the_reason_for_the_choice(project):
    locked = project.lock("dependencies: [python=3.7, cudatoolkit=9.2]")
    assert re.search(r"Chose stack 2.11: [^\n]*python =3.7", locked.said)
    assert "(cudatoolkit =9.2) is not followed" in locked.said


def test_a_frozen_cudnn_is_taken_and_its_cost_is_told(project):
    locked = project.lock("tensorflow==2.20.0\nnvidia-cudnn-cu12==9.29.0.40")
    assert "nvidia-cudnn-cu12 9.10.2.21 -> 9.29.0.40" in locked.said
    assert "cuDNN 9.29.0.40 drops Pascal and Volta" in locked.said
    shipped = stack.find("2.20")
    generations = lock_changes.with_supported_gpus(
        shipped, shipped.lock(), locked.lock
    ).gpu.generations
    assert set(shipped.gpu.generations) - set(generations) == {"Pascal", "Volta"}


@pytest.mark.parametrize(
    ("line", "version"),
    [("torch", "2.10.0"), ("torch>=2.2,<2.11", "2.10.0"), ("torch==2.8.0", "2.8.0")],
)
def test_torch_shares_the_cuda_of_an_older_stack(project, line, version):
    locked = project.lock(line)
    assert (locked.lock.stack, locked.wheels()["torch"]) == ("2.20", version)
    assert {package.name[-5:] for package in cuda_wheels(locked.lock)} == {"-cu12"}
    assert "a torch that you allow can share" in locked.said


@pytest.mark.parametrize(
    ("text", "options"), [("torch", ["--stack=2.22"]), ("dependencies: [pytorch-cpu]", [])]
)
def test_a_torch_that_cannot_share_is_condas_for_the_cpu(project, text, options):
    locked = project.lock(text, *options)
    (torch,) = (package for package in locked.lock.conda if package.name == "pytorch")
    assert ("/cpu_" in torch.build, "torch" in locked.wheels()) == (True, False)
    ours = stack.find("2.22").lock()
    # conda's torch needs an older setuptools.
    assert {p.name for p in set(locked.lock.pypi) ^ set(ours.pypi)} <= {"setuptools"}
    assert re.search("torch is conda-forge's CPU build.*uses the GPU", locked.said)


def test_condas_gpu_torch_is_pips_on_the_stacks_cuda(project):
    locked = project.lock("dependencies: [pytorch-gpu=2.8]", "--stack=2.20")
    assert locked.wheels()["torch"] == "2.8.0"
    assert locked["pytorch"] is None


def test_a_gpu_torch_that_cannot_share_is_refused(project):
    said = project.refusal("dependencies: [tensorflow=2.22, pytorch-gpu=2.8]")
    assert "environment.yml line 1 asks for torch on the GPU" in said


@pytest.mark.parametrize(
    ("specs", "wheels"),
    [
        ("pytorch=2.5, torchvision, pytorch-cuda=12.1", ["torch==2.5.*", "torchvision", "torch"]),
        ("'pytorch=*=cuda*'", ["torch"]),
        ("pytorch=2.5.1=py3.11_cuda12.4_cudnn9.1.0_0", ["torch==2.5.1.*"]),
        ("jax, 'jaxlib>=0.4 *cuda*'", ["jax", "jax[cuda12]>=0.4"]),
    ],
)
def test_each_way_to_ask_conda_for_a_cuda_build(tmp_path, specs, wheels):
    (tmp_path / "e.yml").write_text(f"dependencies: [{specs}]")
    applicable = applicable_to(readers.read([tmp_path / "e.yml"]), "3.12.1", "x86_64")
    assert [line.text for line in applicable.pypi] == wheels
    assert applicable.conda == []


def test_jax_takes_the_stacks_cuda(project):
    locked = project.lock("jax[cuda13]")
    assert locked["jax-cuda12-plugin"]
    assert {package.name[-5:] for package in cuda_wheels(locked.lock)} == {"-cu12"}


def test_opencv_gets_its_system_libraries(project):
    locked = project.lock("opencv-python")
    assert all(locked[name] for name in ("libgl", "libglib", "libxcb"))
    assert set(stack.find("2.22").lock().conda) <= set(locked.lock.conda)


def test_condas_packages_do_not_pin_what_tensorflow_needs_older(project):
    locked = project.lock("dependencies: [python=3.8, ipython, {pip: [tensorflow==2.4.*]}]")
    names = [package.name.replace("_", "-") for package in locked.lock.conda + locked.lock.pypi]
    assert (locked["tensorflow"], locked["typing-extensions"]) == ("2.4.4", "3.7.4.3")
    assert (names.count("typing-extensions"), names.count("ipython")) == (1, 1)


def test_old_conda_pins_move_the_stacks_libraries(project):
    locked = project.lock("dependencies: [python=3.10, ffmpeg=6.1, pillow=10.1.*]")
    versions = [core.series(locked[name]) for name in ("tensorflow", "python", "ffmpeg", "pillow")]
    assert versions == ["2.22", "3.10", "6.1", "10.1"]
    assert re.search(r"Moved from the stack's versions: python 3.12.\d+ -> 3.10", locked.said)


def test_the_images_own_programs_give_way_to_old_conda_packages(project):
    """Every build of less needs a newer zlib than these two can share on Python 3.7."""
    locked = project.lock("dependencies: [python=3.7, tensorflow-gpu==1.15, imageio, imagemagick]")
    assert all(locked[name] for name in ("imagemagick", "git", "make"))
    assert not locked["less"]
    assert re.search("The image lacks .*less", locked.said)


EXPORT = """dependencies:
- _libgcc_mutex=0.1=main
- _tflow_select=2.3.0=mkl
- ca-certificates=2023.01.10=h06a4308_0
- h5py=3.7.0=py310he06866b_0
- protobuf=3.20.3=py310h6a678d5_0
- python=3.10.13=h955ad1f_0
- tensorflow=2.11.0=mkl_py310hb40ee82_0
- tfc-only-at-anaconda=1.0=py310_0
- tqdm=4.65.99=py310h2f386ee_0
- six=1.15.0=pyhd3eb1b0_0
- pip: [six==1.16.0]
"""


def test_an_export_of_anacondas_channel_keeps_the_versions_that_fit(project):
    """Anaconda's TensorFlow 2.11 takes a protobuf that PyPI's does not."""
    locked = project.lock(EXPORT)
    versions = [locked[name] for name in ("tensorflow", "h5py", "six", "protobuf")]
    assert (versions, core.series(locked["tqdm"])) == (
        ["2.11.0", "3.7.0", "1.16.0", "3.19.6"],
        "4.65",
    )
    assert re.search("export's versions: protobuf 3.20.3 -> 3.19.6, tqdm 4.65.99 -> ", locked.said)
    assert re.search("Left out.*: tfc-only-at-anaconda\\.", locked.said)


def test_an_extra_index_with_wheels_for_another_python_moves_nothing(project, tmp_path):
    ours = stack.find("2.22").lock()
    for name in ("h5py", "optree", "markupsafe"):
        wheel = packages.wheel(tmp_path / "simple" / name, name, version=ours.version(name))
        other = wheel.rename(str(wheel).replace("py3-none-any", "cp39-cp39-manylinux2014_x86_64"))
        other.with_name("index.html").write_text(f'<a href="{other.name}">{other.name}</a>')
    lines = [f"--extra-index-url {(tmp_path / 'simple').as_uri()}", "soundfile"]
    lines.append(f"optree=={ours.version('optree')}")
    locked = project.lock(f"dependencies: [cffi, {{pip: {json.dumps(lines)}}}]")
    assert set(ours.pypi) <= set(locked.lock.pypi)
    assert (bool(locked["cffi"]), "cffi" in locked.wheels()) == (True, False)
    assert locked["libsndfile"]


def test_conda_may_take_builds_for_a_newer_processor(project):
    """pyscf's later builds need __archspec."""
    version = project.lock("dependencies: [pyscf]", "--stack=2.22-cpu")["pyscf"]
    assert tuple(map(int, version.split(".")[:2])) >= (2, 14)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("tensorflow==2.18.1", ["--stack=2.22"], r"line 1 \(tensorflow==2.18.1\).*--stack 2.18;"),
        (
            "tensorflow==2.12.1\nnumpy==2.0.2",
            [],
            r"line 2 \(numpy==2.0.2\).*tensorflow==2.12.1 depends on numpy.*"
            "change requirements.txt line 2 to allow numpy 1.24.3",
        ),
        ("tensorflow==9.0", [], "no stack has.*ask for a release from 1.15"),
        ("tensorflow==2.15.7", [], "has that version.*allow tensorflow 2.15.1, which resolves"),
        ("tqdm==4.66.99", [], "has that version.*allow tqdm 4.66.6, which resolves"),
        ("dependencies: [jq=1.7.99]", [], "has that version.*allow jq 1.7.1, which resolves"),
        ("tf-nightly", [], "build with --stack nightly"),
        ("dependencies: [cudatoolkit=11.2]", ["--stack=2.22"], "has CUDA 12.*--stack 2.14;"),
        (
            "tensorflow==2.18.1\nnvidia-cublas-cu11",
            [],
            "nvidia-cublas-cu11 is not of the stack's CUDA.*drop requirements.txt line 2",
        ),
        (f"tqdm==4.66.5 --hash=sha256:{'0' * 64}", [], "no file of tqdm 4.66.5"),
    ],
)
def test_a_conflict_is_told_in_the_users_terms(project, text, options, message):
    said = project.refusal(text, *options)
    assert re.search(message, said, re.DOTALL), said
    assert "network" not in said
