"""CUDA toolkits as a cluster's modules have them, with a ptxas that only describes itself."""

PTXAS = """#!/bin/sh
echo "Cuda compilation tools, V{version}"
echo "Allowed values: {targets}"
"""


def toolkit(folder, version, capabilities=(60, 70, 75, 80, 86, 89, 90)):
    targets = ",".join(f"'sm_{each}'" for each in capabilities)
    (folder / "nvvm/libdevice").mkdir(parents=True)
    (folder / "nvvm/libdevice/libdevice.10.bc").touch()
    (folder / "bin").mkdir()
    (folder / "bin/ptxas").write_text(PTXAS.format(version=version, targets=targets))
    (folder / "bin/ptxas").chmod(0o755)
    return folder
