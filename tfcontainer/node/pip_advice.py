"""Has pip say how to add a package, when it fails because the image is read-only.

The image's tfcontainer-pip.pth calls `add`, and only in a Python that has `install` among its
arguments. An EXTERNALLY-MANAGED file would also stop the installs that can succeed: those of
packages that are there already, and those in a Dockerfile that builds on the image.
"""

from __future__ import annotations

import errno
import logging
import os
import sys
from typing import Any

ADVICE = """
The image is read-only. To add a package, leave the image and run:
  tfcontainer build --with PACKAGE
To try one with no build:
  python -m venv --system-site-packages venv && venv/bin/pip install PACKAGE"""


def add() -> None:
    make_record = logging.getLogRecordFactory()

    def with_advice(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        is_failure = record.name == "pip._internal.commands.install" and record.levelname == "ERROR"
        if is_failure and os.strerror(errno.EROFS) in str(record.msg):
            record.msg = str(record.msg).rstrip() + ADVICE
        return record

    if sys.prefix == sys.base_prefix:  # a virtual environment has a folder of its own
        logging.setLogRecordFactory(with_advice)
