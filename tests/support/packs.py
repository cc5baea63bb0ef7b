"""A folder that is hard to pack, and all that a program can see of one."""

import os
import random
import sys

from tests.support.commands import run

DESCRIBE = """
import hashlib, os, stat, sys
first_names = {}
def describe(path):
    status = os.lstat(path)
    facts = [path, oct(status.st_mode), int(status.st_mtime)]
    if stat.S_ISLNK(status.st_mode):
        facts.append(os.readlink(path))
    elif stat.S_ISREG(status.st_mode):
        with open(path, "rb") as file:
            facts.append(hashlib.sha256(file.read()).hexdigest())
        facts += [status.st_size, status.st_nlink, first_names.setdefault(status.st_ino, path)]
    print(ascii(facts))
    if stat.S_ISDIR(status.st_mode):
        for name in sorted(os.listdir(path)):
            describe(path + b"/" + name)
os.chdir(sys.argv[1])
describe(b".")
"""


def describe(folder):
    return run(sys.executable, "-IS", "-c", DESCRIBE, folder).stdout


def awkward_folder(folder):
    for name in ("empty", "deep/er/still", "private", "caf\udce9 \n"):
        (folder / name).mkdir(parents=True)
    noise = random.Random(0).randbytes
    files = {
        "nothing": b"",
        "caf\udce9 \n/\udcff": b"not UTF-8",
        "n" * 255: b"the longest name",
        "deep/er/still/text": b"line\n" * 500_000,
        "deep/block": noise(1 << 17),
        "deep/batch.jpg": b"\xff\xd8\xff" + noise((1 << 20) - 3),
        "deep/mixed": noise(200_000) + bytes(1 << 20),
        "private/key": b"secret",
        "run": b"#!/bin/sh\n",
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    os.link(folder / "run", folder / "deep/er/run again")
    os.mkfifo(folder / "pipe")
    links = {"near": "deep/block", "dangling": "nowhere", "loop": "loop", "out": "../outside"}
    for name, target in (links | {"far": "/etc"}).items():
        (folder / name).symlink_to(target)
    for name, mode in {
        "run": 0o750,
        "private": 0o700,
        "private/key": 0o400,
        "empty": 0o1777,
    }.items():
        (folder / name).chmod(mode)
    os.utime(folder / "nothing", (1e9, 1e9))
    return folder
