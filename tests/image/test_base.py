"""Which bases will do. test_docker.py builds on one."""

import pytest

from tests.support.commands import run
from tfcontainer.host.errors import Error
from tfcontainer.image import base as bases
from tfcontainer.resolve import stack

ELF = b"\x7fELF" + bytes(14) + b"\x3e\0"


def unpack(base, work):
    work.mkdir()
    unpacked = bases.unpack(str(base), work, plain_http=False)
    bases.require_fit(unpacked, stack.find("2.22").lock())
    return unpacked


def test_a_folder_and_a_sif_give_the_same_glibc(small_debian, runtime, scratch):
    quick = "--mksquashfs-args=-Xcompression-level 1"
    env = {"APPTAINER_TMPDIR": scratch}
    run(runtime, "build", quick, scratch / "base.sif", small_debian, env=env)
    version = run("chroot", small_debian, "getconf", "GNU_LIBC_VERSION").stdout
    for number, base in enumerate([small_debian, scratch / "base.sif"]):
        assert f"glibc 2.{unpack(base, scratch / str(number)).glibc}\n" == version


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        (
            "lib64/libc-2.17.so",
            b"GNU C Library (GNU libc) stable release version 2.17",
            "needs 2.2",
        ),
        ("lib/libc.musl-x86_64.so.1", b"musl libc", "has no glibc"),
        ("opt/tf/bin/python", b"", "has /opt/tf already"),
    ],
)
def test_an_unfit_base_is_refused(tmp_path, name, data, message):
    for folder in (tmp_path / "root/etc", (tmp_path / "root" / name).parent):
        folder.mkdir(parents=True)
    (tmp_path / "root" / name).write_bytes(ELF + data)
    with pytest.raises(Error, match=message):
        unpack(tmp_path / "root", tmp_path / "work")
