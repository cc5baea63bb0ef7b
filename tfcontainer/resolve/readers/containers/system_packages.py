"""conda-forge's equivalents of the system packages that recipes commonly install.

The table has Debian's names. Red Hat's and SUSE's are turned into those first.
"""

import re

_SAME_NAME = (
    "aria2 bzip2 cmake curl ffmpeg git git-lfs gnuplot graphviz htop imagemagick jq less make nano "
    "nodejs pandoc parallel pigz pkg-config rsync sox swig tmux tree unzip vim wget zip zstd"
)
_PYTHON_PACKAGES = "h5py lxml matplotlib mpi4py numpy opencv pandas pydot requests scipy tqdm"
_EQUIVALENTS = {
    **{re.escape(name): name for name in _SAME_NAME.split()},
    **{f"python3?-{name}": name for name in _PYTHON_PACKAGES.split()},
    r"python3?-sklearn": "scikit-learn",
    r"python3?-skimage": "scikit-image",
    r"python3?-pil": "pillow",
    r"python3?-yaml": "pyyaml",
    r"libgl1(-mesa-(glx|dev))?|libgl-dev": "libgl",
    r"libegl1(-mesa)?(-dev)?": "libegl",
    r"libglu1-mesa(-dev)?": "libglu",
    r"libglib2\.0-(0(t64)?|dev)": "libglib",
    r"libsm(6|-dev)": "xorg-libsm",
    r"libice(6|-dev)": "xorg-libice",
    r"libx11-(6|dev)": "xorg-libx11",
    r"libxext(6|-dev)": "xorg-libxext",
    r"libxrender(1|-dev)": "xorg-libxrender",
    r"libxcb1(-dev)?": "libxcb",
    r"libsndfile1?(-dev)?": "libsndfile",
    r"libsox(-dev|-fmt-\w+)": "sox",
    r"libportaudio2|portaudio19-dev": "portaudio",
    r"libasound2(-dev)?": "alsa-lib",
    r"libgomp1": "libgomp",
    r"libhdf5(-serial)?-dev|hdf5-tools": "hdf5",
    r"libnetcdf-dev|netcdf-bin": "libnetcdf",
    r"libjpeg(-turbo8|8|62-turbo)?(-dev)?": "libjpeg-turbo",
    r"libpng(-dev|16-16)": "libpng",
    r"libtiff5?(-dev)?": "libtiff",
    r"libfreetype6?(-dev)?": "freetype",
    r"libcairo2(-dev)?": "cairo",
    r"libgraphviz-dev": "graphviz",
    r"libopenblas(-dev|-base|0)": "libopenblas",
    r"libfftw3-(3|dev)": "fftw",
    r"libgeos-dev": "geos",
    r"libgdal-dev|gdal-bin": "libgdal",
    r"libopenslide(0|-dev)|openslide-tools": "openslide",
    r"libopenmpi-dev|openmpi-bin": "openmpi",
    r"libmpich-dev|mpich": "mpich",
    r"libxml2(-dev)?": "libxml2",
    r"libmagic(1|-dev)": "libmagic",
    r"protobuf-compiler": "libprotobuf",
    r"poppler-utils": "poppler",
    r"tesseract-ocr": "tesseract",
    r"openssh-client": "openssh",
    r"ninja-build": "ninja",
    r"p7zip(-full)?": "p7zip",
    r"xz-utils": "xz",
    r"(default|openjdk-\d+)-(jre|jdk)(-headless)?": "openjdk",
}
# Every image has these.
_PRESENT = re.compile(
    r"python3?(-(pip|dev|venv|setuptools|wheel|distutils|tk|is-python3))?|ca-certificates|tzdata|"
    r"python3\.\d+-(dev|venv|distutils|tk|pip)|bash|coreutils|epel-release"
)
_DEBIANS_NAMES = {
    "mesa-libgl": "libgl1",
    "mesa-libegl": "libegl1",
    "mesa-libglu": "libglu1-mesa",
    "glib2": "libglib2.0-0",
    "alsa-lib": "libasound2",
    "portaudio": "libportaudio2",
    "freetype": "libfreetype6",
    "cairo": "libcairo2",
    "fftw": "libfftw3-3",
    "libxcb": "libxcb1",
    "libgomp": "libgomp1",
    "file-libs": "libmagic1",
    "openssh-clients": "openssh-client",
    "libjpeg-turbo": "libjpeg",
    "tesseract": "tesseract-ocr",
    "vim-enhanced": "vim",
    "xz": "xz-utils",
}


def equivalent(name: str) -> str | None:
    """Returns a conda specification; "" if the image needs none; or None if none is known."""
    name = re.split("[=:]", name)[0]
    plain = re.sub(r"^python3(\d+)", r"python3.\1", name.lower()).removesuffix("-devel")
    for debians in (name, _DEBIANS_NAMES.get(plain, plain), f"{plain}-dev", f"lib{plain}-dev"):
        if (spec := _of_debian(debians)) is not None:
            return spec
    return None


def _of_debian(name: str) -> str | None:
    if _PRESENT.fullmatch(name):
        return ""
    if python := re.fullmatch(r"python(3\.([7-9]|\d\d))", name):
        return f"python={python[1]}"
    return next((spec for names, spec in _EQUIVALENTS.items() if re.fullmatch(names, name)), None)
