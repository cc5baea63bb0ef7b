"""The conda-forge packages that give wheels the libraries that they expect the system to have."""

from collections.abc import Iterable

_OPENCV = ("libgl", "libglib", "libxcb", "xorg-libsm", "xorg-libxext", "xorg-libxrender")
_QT = ("libgl", "libegl", "libglib", "libxcb", "libxkbcommon", "fontconfig", "dbus")
_BY_WHEEL = {
    "opencv-python": _OPENCV,
    "opencv-contrib-python": _OPENCV,
    "pyqt5": _QT,
    "pyqt6": _QT,
    "pyside2": _QT,
    "pyside6-essentials": _QT,
    "mediapipe": ("libgl", "libegl", "libgles"),
    "open3d": ("libgl", "libegl", "libgomp", "libudev1", "xorg-libx11"),
    "pyopengl": ("libgl", "libegl", "libglu"),
    "vtk": ("libgl", "xorg-libx11", "xorg-libxrender"),
    "rdkit": ("xorg-libxext", "xorg-libxrender"),
    "lightgbm": ("libgomp",),
    "soundfile": ("libsndfile",),
    "pysoundfile": ("libsndfile",),
    "sounddevice": ("portaudio",),
    "openslide-python": ("openslide",),
    "python-magic": ("libmagic",),
    "pyzbar": ("zbar",),
}
ALL = frozenset(library for libraries in _BY_WHEEL.values() for library in libraries)


def needed_by(wheels: Iterable[str]) -> list[str]:
    """Returns the conda packages that these wheels need beside them."""
    return sorted({library for name in wheels for library in _BY_WHEEL.get(name, ())})
