"""A stack that builds in seconds, for the tests that are about building and not about TensorFlow.

It has the CPU stack's own glibc, Python, NumPy and shell, and a toy in TensorFlow's place.
"""

from pathlib import Path

from tests.support import packages
from tests.support.commands import need, run
from tests.support.toy import system
from tfcontainer.host import paths
from tfcontainer.packages.lock import Lock, Package
from tfcontainer.resolve import stack

TENSORFLOW = Path(__file__).with_name("tensorflow.py")

# Every stack pins pip. Tests ask for six from conda, and for another termcolor.
_WHEELS = ("numpy", "pip", "six", "termcolor")


def part_of(lock, *names):
    """The lock with only the named packages."""
    conda, pypi = (tuple(p for p in side if p.name in names) for side in (lock.conda, lock.pypi))
    return Lock(lock.pins, conda, pypi)


def write_stack(folder):
    """Writes toy.toml, its lock, its wheel and its conda channel into `folder`."""
    real = stack.find("2.22-cpu").lock()
    version = real.version("tensorflow-cpu")
    wheel = _write_wheel(folder, version)
    pins = Path(__file__).with_name("stack.toml").read_text()
    (folder / "toy.toml").write_text(pins.replace("@ WHEEL", f"@ {wheel.as_uri()}"))

    conda = system.write_channel(folder / "channel", part_of(real, *system.SOURCES))
    toy = Package("tensorflow-cpu", version, "py3-none-any", paths.sha256(wheel), wheel.as_uri())
    pypi = (*part_of(real, *_WHEELS).pypi, toy)
    lock = Lock(stack.read(folder / "toy.toml").pins.digest, conda, pypi)
    (folder / "toy.lock").write_text(lock.text())


def _write_wheel(folder, version):
    """A build links libtensorflow.so from two libraries of the wheel, so it has those too."""
    need("gcc", install="gcc libc6-dev")
    folder.mkdir(exist_ok=True)
    library = folder / "library.so"
    source = f'const char *TF_Version(void) {{ return "{version}"; }}'
    run("gcc", "-shared", "-fPIC", "-xc", "-", "-o", library, input=source)
    files = {
        "tensorflow/__init__.py": TENSORFLOW.read_text(),
        "tensorflow/libtensorflow_cc.so.2": library.read_bytes(),
        "tensorflow/libtensorflow_framework.so.2": library.read_bytes(),
    }
    library.unlink()
    return packages.wheel(folder, "tensorflow_cpu", ["numpy"], files, version=version)
