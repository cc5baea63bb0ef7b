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


def index(folder, name, needs=(), files=None, version="1.0"):
    """Adds a wheel to a simple index."""
    path = wheel(folder / name, name, needs, files, version)
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    with (folder / name / "index.html").open("a") as page:
        page.write(f'<a href="{path.name}#sha256={sha256}">x</a>')
    return Package(name, version, "py3-none-any", sha256)


def project(folder, name):
    """A source tree."""
    folder.mkdir(parents=True, exist_ok=True)
    backend = _BACKEND.format(name=f"{name}-1.0-py3-none-any.whl", files=_files(name))
    (folder / "backend.py").write_text(backend)
    settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    (folder / "pyproject.toml").write_text(settings)
    return folder


def channel(folder, name, files=None, depends=()):
    """Adds a package to a conda channel. With no `files`, it has one that holds its name."""
    record = {"name": name, "version": "1.0", "build": "0", "build_number": 0}
    record |= {"depends": list(depends), "subdir": "linux-64", "timestamp": 1}
    files = {path: text.encode() for path, text in (files or {f"share/{name}": name}).items()}
    entries = [
        {"_path": path, "path_type": "hardlink", "size_in_bytes": len(data)}
        | {"sha256": hashlib.sha256(data).hexdigest()}
        for path, data in files.items()
    ]
    members = {
        "info/index.json": json.dumps(record).encode(),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": entries}).encode(),
        **files,
    }
    path = folder / f"linux-64/{name}-1.0-0.tar.bz2"
    for subdir in ("linux-64", "noarch"):
        (folder / subdir).mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:bz2") as archive:
        for member, data in members.items():
            header = tarfile.TarInfo(member)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    record["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
    listing = folder / "linux-64/repodata.json"
    records = json.loads(listing.read_text())["packages"] if listing.exists() else {}
    listing.write_text(json.dumps({"packages": records | {path.name: record}}))
    (folder / "noarch/repodata.json").write_text('{"packages": {}}')
    return Package(name, "1.0", "linux-64/0.tar.bz2", record["sha256"])
