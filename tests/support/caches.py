"""Builds on one cache take turns, so a long build gets a cache of its own."""

from tfcontainer import apptainer, cache, paths


def with_shared_downloads(folder):
    """The environment for a cache in `folder`, with the usual one's downloads and Apptainer."""
    (folder / "tfcontainer").mkdir(parents=True, exist_ok=True)
    downloads = map(paths.cache_folder, cache.PARTS["downloads"])
    for part in (apptainer.provision().parents[1], *downloads):
        link = folder / "tfcontainer" / part.name
        if not link.is_symlink():
            link.symlink_to(part)
    return {"TFCONTAINER_CACHE": folder}
