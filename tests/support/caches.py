"""What the workers share: things that are made once, and the builds' downloads."""

import fcntl
from contextlib import contextmanager

from tfcontainer import apptainer, cache, paths


@contextmanager
def alone(path):
    """One worker makes it, while any other that needs it waits."""
    with open(f"{path}.making", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield path


def with_shared_downloads(folder):
    """The environment for a cache in `folder`, with the usual one's downloads and Apptainer.

    Builds on one cache take turns, so a long build gets a cache of its own.
    """
    (folder / "tfcontainer").mkdir(parents=True, exist_ok=True)
    downloads = map(paths.cache_folder, cache.PARTS["downloads"])
    for part in (apptainer.provision().parents[1], *downloads):
        link = folder / "tfcontainer" / part.name
        if not link.is_symlink():
            link.symlink_to(part)
    return {"TFCONTAINER_CACHE": folder}
