"""Reads conda's package specifications, and the lists that `conda list --export` writes."""

import re
from collections.abc import Iterable

from packaging.utils import canonicalize_name

from tfcontainer.host.errors import Error
from tfcontainer.packages.user_requirements import UserRequirement
from tfcontainer.resolve.readers import names
from tfcontainer.resolve.readers.reading import Reading, quoted

# These do not mix with conda-forge, which the stack is from, and which has the same packages.
_ANACONDA_CHANNELS = re.compile(r"defaults|nodefaults|anaconda|main|(.*/)?pkgs/(main|r|free)/?")
_VERSION_AND_BUILD = re.compile(r"=(?P<version>[^=\s]+)(?:=|$)(?P<build>[^=\s]*)")
_ALWAYS_EXPORTED = ("_libgcc_mutex", "ca-certificates")
# An export lists everything. These come back, in conda-forge's form, if anything needs them.
_SYSTEM_PACKAGES = re.compile(
    r"_.*|ld_impl.*|mkl.*|intel-.*|tbb|blas|numpy-base|sqlite|zlib|xz.*|bzip2|tk|openssl|"
    r"ca-certificates|ncurses|readline|tzdata|expat|python_abi|pip|setuptools|wheel|.*-protos"
)
_NOT_LIBRARIES = ("librosa", "libpysal", "libtmux", "libsass")
_OTHER_SYSTEMS = re.compile(
    r"vc|vc14_runtime|vs20\d\d_runtime|ucrt|icc_rt|m2w64-.*|msys2-.*|win_inet_pton|wincertstore|"
    r"winpty|pywin.*|pyreadline3?|appnope|python\.app"
)
_LIST_HEADER = re.compile(
    r"^# (\$ conda create --name <env> --file <this file>|packages in environment at)|^@EXPLICIT",
    re.MULTILINE,
)
_LIST_ROW = re.compile(r"([\w.-]+)(?:=| +)(\d[\w.+!]*)(?:=| +)(\w+|<pip>)(?: +(\S+))?")
_PACKAGE_URL = re.compile(r"(\w+://.*)/[^/]+/([^/]+)-([^/-]+)-([^/-]+)\.(conda|tar\.bz2)(#.*)?")
_GPU_PACKAGES = ("pytorch-gpu", "pytorch-cuda")
_WITH_GPU_BUILDS = ("pytorch", "torchvision", "torchaudio", "jaxlib")
_GPU_BUILD = re.compile(r"cuda|gpu|cu\d")


def add(
    specs: Iterable[tuple[str, str]], channels: Iterable[str], file: str, reading: Reading
) -> None:
    """Adds specifications, each with its place, and the channels that `file` gives for them."""
    channels = list(channels)
    dropped: list[str] = []
    parsed = [(place, *_parse(text, place)) for place, text in specs]
    # Nobody pins these by hand, so they give away an export that was made with --no-builds.
    is_export = any(name in _ALWAYS_EXPORTED and version for _, _, name, version in parsed)
    for place, channel, name, version in parsed:
        exact = _VERSION_AND_BUILD.fullmatch(version)
        exported, build = "", ""
        if exact and (exact["build"] or is_export):
            exported, build = exact["version"], exact["build"]
        if build == "pypi_0":  # conda lists what pip installed in this way
            name = canonicalize_name(name)
            line = UserRequirement(name, f"{name}=={exported}", place, is_frozen=True)
            if names.why_left_out(line.text, on_desktop=False):
                dropped.append(name)
            else:
                reading.requirements.pypi.append(line)
            continue
        if _OTHER_SYSTEMS.fullmatch(name) or (exported and _is_system_package(name, build)):
            dropped.append(name)
            continue
        # An export's build is of another channel, or another system.
        text = f"{name} ={exported}" if exported else f"{name} {version}".strip()
        has_gpu_build = name in _WITH_GPU_BUILDS and bool(_GPU_BUILD.search(version))
        requirement = UserRequirement(
            name,
            text,
            place,
            exported,
            channel=_channel(channel),
            needs_gpu=has_gpu_build or name in _GPU_PACKAGES,
        )
        reading.requirements.conda.append(requirement)
        if channel == "conda-forge":
            channels.append(channel)
        elif channel:
            channels.insert(0, channel)
    if dropped:
        reading.note(f"{file}: these system libraries come only if needed: {', '.join(dropped)}")
    known = reading.requirements.channels
    for name in map(_channel, channels):
        if name and name not in known:
            known.append(name)


def _channel(name: str) -> str:
    """Returns the channel's name or URL, or "" for one that conda-forge stands in for."""
    name = name if "/" in name else name.lower()
    return "" if _ANACONDA_CHANNELS.fullmatch(name) else name


def add_python(versions: str, place: str, reading: Reading) -> None:
    """Adds a range of Pythons, written as `requires-python` or as Poetry does."""
    alternatives = []
    for alternative in versions.replace(" ", "").split("||"):
        bounds = [_python_bound(bound, place) for bound in alternative.split(",") if bound]
        alternatives.append(",".join(bounds))
    if any(alternatives):
        add([(place, f"python {'|'.join(alternatives)}")], (), place, reading)


def is_list(text: str) -> bool:
    """Returns whether `conda list` wrote this. People often save its output as requirements.txt."""
    lines = [line.strip() for line in text[:5000].split("\n") if line.strip()]
    rows = [row for row in map(_LIST_ROW.fullmatch, lines) if row and re.search(r"\d|<", row[3])]
    return bool(_LIST_HEADER.search(text[:1000])) or len(rows) > len(lines) / 2


def read_list(text: str, file: str, reading: Reading) -> None:
    """Reads the output of `conda list`, also with `--export` or `--explicit`."""
    specs = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith(("#", "@")):
            reading.count(place := f"{file} line {number}")
            url = _PACKAGE_URL.fullmatch(line[:1000])
            if url:
                line = "=".join(url.group(2, 3, 4))
                if not url[1].endswith("/conda-forge"):  # or a mirror of it
                    line = f"{url[1]}::{line}"
            elif row := _LIST_ROW.fullmatch(line[:1000]):
                line = "=".join(row.group(1, 2, 3)).replace("<pip>", "pypi_0")
                if row[4] not in (None, "pypi", "conda-forge"):
                    line = f"{row[4]}::{line}"
            specs.append((place, line))
    add(specs, (), file, reading)


def _parse(text: str, place: str) -> tuple[str, str, str]:
    """Returns the channel, the name, and the rest as it was written. Any may be empty."""
    import rattler  # slow to import
    from rattler.exceptions import InvalidMatchSpecError

    try:
        spec = rattler.MatchSpec(text)
    except InvalidMatchSpecError as error:
        fix = "write name=version, as conda does. Put what is for pip under 'pip:'."
        raise Error(f"{place} is not a conda package: {quoted(text)}", fix=fix) from error
    name = spec.name.normalized
    channel, _, rest = text.partition("[")[0].rpartition("::")
    channel = re.sub(r"/(linux-\w+|noarch)$", "", channel.strip())
    if "[" in text or not rest.strip().lower().startswith(name):
        if spec.channel and not channel:
            channel = spec.channel.name or ""
        return channel, name, f"{spec.version or '*'} {spec.build or ''}".strip()
    # Keep the user's spelling, and not rattler's: the digest in saved locks is of this text.
    rest = " ".join(rest.strip()[len(name) :].split())
    return channel, name, re.sub(r"(?<=[=<>,|]) | (?=[,|])", "", rest)


def _is_system_package(name: str, build: str) -> bool:
    is_library = (
        name.startswith("lib") and not build.startswith("py") and name not in _NOT_LIBRARIES
    )
    return is_library or bool(_SYSTEM_PACKAGES.fullmatch(name))


def _python_bound(bound: str, place: str) -> str:
    """Returns one bound as conda writes it. People who write ==3.10 or <=3.10 mean any 3.10."""
    if bound == "*":
        return bound
    parts = re.fullmatch(r"(===?|[<>]=?|[!~]=|)(\d{1,4}(?:\.\d{1,4})*)(\.\*|\.?[a-z]+\d*)?", bound)
    if not parts:
        fix = "write a range such as >=3.10,<3.13."
        raise Error(f"{place} is not a range of Pythons: {quoted(bound)}", fix=fix)
    operator, version, numbers = parts[1], parts[2], parts[2].split(".")
    if operator in ("", "==", "==="):
        return f"{'.'.join(numbers[:2])}.*"
    if operator == "<=" and len(numbers) == 2:
        return f"<{numbers[0]}.{int(numbers[1]) + 1}"
    if operator == "!=" and parts[3] == ".*":
        return bound
    return operator + version
