"""Tells from a base image's name which TensorFlow and Python it has, and whether Jupyter."""

import re
from dataclasses import dataclass

# NVIDIA names its images by month. Each row is the first month of a release.
_NVIDIA_TENSORFLOW = {
    "19.11": "2.0",
    "20.02": "2.1",
    "20.06": "2.2",
    "20.09": "2.3",
    "21.02": "2.4",
    "21.06": "2.5",
    "21.09": "2.6",
    "22.01": "2.7",
    "22.03": "2.8",
    "22.06": "2.9",
    "22.10": "2.10",
    "23.01": "2.11",
    "23.04": "2.12",
    "23.08": "2.13",
    "23.11": "2.14",
    "24.02": "2.15",
    "24.06": "2.16",
    "24.12": "2.17",
}
_NVIDIA_PYTHON = {"20.12": "3.8", "23.05": "3.10", "24.11": "3.12"}
_OLDEST_PYTHON = 7


@dataclass(frozen=True)
class Contents:
    """A version is empty where the name does not tell it."""

    tensorflow: str = ""
    python: str = ""
    packages: tuple[str, ...] = ()


def contents(image: str) -> Contents:
    path, _, last = image.lower().partition("@")[0].rpartition("/")
    name, _, tag = last.partition(":")
    if path.endswith("nvcr.io/nvidia") and name == "tensorflow":
        return _nvidia_contents(tag)
    tensorflow = _tensorflow(name, tag)
    python = _python(name, tag) or _official_python(path, tensorflow)
    # TensorFlow's own images with Jupyter have these two, and so have Jupyter's with TensorFlow.
    has_jupyter = "jupyter" in f"{path}/{name}:{tag}"
    return Contents(tensorflow, python, ("jupyter", "matplotlib") if has_jupyter else ())


def _nvidia_contents(tag: str) -> Contents:
    if not (month := re.match(r"\d\d\.\d\d", tag)):
        return Contents()

    def latest(table: dict[str, str]) -> str:
        return next((table[first] for first in reversed(table) if first <= month[0]), "")

    if "tf1" in tag:
        return Contents("1.15.*")
    release = latest(_NVIDIA_TENSORFLOW)
    return Contents(f"{release}.*" if release else "", latest(_NVIDIA_PYTHON))


def _tensorflow(name: str, tag: str) -> str:
    named = re.search(
        r"(?:tensorflow|\btf)(?:2-[cg]pu)?[-.]?([12])[.-](\d\d?)\b(\.\d+)?", f"{name}:{tag}"
    )
    if not named and re.fullmatch(r"tensorflow(-training)?", name):
        named = re.match(r"([12])\.(\d\d?)(?!\d)(\.\d+)?", tag)
    return f"{named[1]}.{named[2]}{named[3] or '.*'}" if named else ""


def _python(name: str, tag: str) -> str:
    pattern = r"^3\.(\d\d?)\b" if name == "python" else r"\bpy(?:thon)?[-_]?3\.?(\d\d?)\b"
    match = re.search(pattern, tag) or re.search(r"\bpy3(\d\d?)\b", name)
    return f"3.{match[1]}" if match and int(match[1]) >= _OLDEST_PYTHON else ""


def _official_python(path: str, tensorflow: str) -> str:
    """Returns the Python of TensorFlow's own image, or "" where no stack has that Python."""
    if path.rpartition("/")[2] != "tensorflow" or not tensorflow.startswith("2."):
        return ""
    minor = int(tensorflow.split(".")[1])
    if 7 <= minor <= 13:
        return "3.8"
    return "3.11" if 14 <= minor <= 20 else ""
