"""Links NVIDIA's files, from wheels or from conda, into the layout of a CUDA toolkit."""

import fnmatch
from posixpath import basename

from tfcontainer.image.layout.tree import IN_PREFIX, Tree

TOOLKIT = f"{IN_PREFIX}cuda"
_NOT_FROM_NVIDIAS_WHEELS = ("conda:cudatoolkit", "conda:cudnn", "pypi:tensorrt")


def lay_out(tree: Tree) -> None:
    for path in sorted(p for p, e in tree.files.items() if e.owner in _NOT_FROM_NVIDIAS_WHEELS):
        if fnmatch.fnmatchcase(basename(path), "lib*.so*"):
            tree.link(f"{TOOLKIT}/lib64/{basename(path)}", path)
        elif basename(path) == "libdevice.10.bc":
            tree.link(f"{TOOLKIT}/nvvm/libdevice/{basename(path)}", path)
    wheels = f"{tree.site_packages}/nvidia"
    if tree.has(f"{wheels}/cuda_nvcc"):
        tree.link(f"{TOOLKIT}/nvvm", f"{wheels}/cuda_nvcc/nvvm")
    for source, destination in (("bin", "bin"), ("include", "include"), ("lib", "lib64")):
        for path in tree.glob(f"{wheels}/*/{source}/*"):
            if basename(path) not in ("__init__.py", "__pycache__"):
                tree.link(f"{TOOLKIT}/{destination}/{basename(path)}", path)
    # `cc -lcudart` looks for libcudart.so, which wheels leave out.
    for path in tree.glob(f"{TOOLKIT}/lib64/lib*.so.*"):
        tree.link(path.partition(".so.")[0] + ".so", path)
