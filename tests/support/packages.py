"""Small packages, for tests of how packages arrive."""

import hashlib
import io
import json
import tarfile
import zipfile

from tfcontainer.packages.lock import Package

_BACKEND = """
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{{folder}}/{name}", "w") as wheel:
        for path, text in {files!r}.items():
            wheel.writestr(path, text)
    return "{name}"
"""


def _files(name, needs=(), files=None, version="1.0"):
    """With no `files`, a module and a command that print its name."""
    info = f"{name}-{version}.dist-info"
    requires = "".join(f"Requires-Dist: {need}\n" for need in needs)
    command = {
        f"{name}.py": f"def main(): print({name!r})",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    found = {
        **(files or command),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return found | {f"{info}/RECORD": "".join(f"{p},,\n" for p in [*found, f"{info}/RECORD"])}


def wheel(folder, name, needs=(), files=None, version="1.0"):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in _files(name, needs, files, version).items():
            archive.writestr(member, text)
    return path


def index(folder, name):
    """A simple index of one wheel."""
    path = wheel(folder / name, name)
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    (folder / name / "index.html").write_text(f'<a href="{path.name}#sha256={sha256}">x</a>')
    return Package(name, "1.0", "py3-none-any", sha256)


def project(folder, name):
    """A source tree."""
    folder.mkdir(parents=True, exist_ok=True)
    backend = _BACKEND.format(name=f"{name}-1.0-py3-none-any.whl", files=_files(name))
    (folder / "backend.py").write_text(backend)
    settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    (folder / "pyproject.toml").write_text(settings)
    return folder


def channel(folder, name):
    """A conda channel of one package, which has one file."""
    record = {"name": name, "version": "1.0", "build": "0", "build_number": 0, "depends": []}
    record |= {"subdir": "linux-64", "timestamp": 1}
    entry = {"_path": f"share/{name}", "path_type": "hardlink", "size_in_bytes": len(name)}
    entry["sha256"] = hashlib.sha256(name.encode()).hexdigest()
    members = {
        "info/index.json": json.dumps(record),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": [entry]}),
        f"share/{name}": name,
    }
    path = folder / f"linux-64/{name}-1.0-0.tar.bz2"
    for subdir in ("linux-64", "noarch"):
        (folder / subdir).mkdir(parents=True)
    with tarfile.open(path, "w:bz2") as archive:
        for member, text in members.items():
            header = tarfile.TarInfo(member)
            header.size = len(text)
            archive.addfile(header, io.BytesIO(text.encode()))
    record["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
    (folder / "linux-64/repodata.json").write_text(json.dumps({"packages": {path.name: record}}))
    (folder / "noarch/repodata.json").write_text('{"packages": {}}')
    return Package(name, "1.0", "linux-64/0.tar.bz2", record["sha256"])
