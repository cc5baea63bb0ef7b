"""The labels that a build gives an image."""

from __future__ import annotations

LABELS_FILE = "etc/tfcontainer/labels.json"
"""Where an image keeps a copy of its labels, relative to /opt/tf."""
LABEL_PREFIX = "tfcontainer."


def own_labels(labels: dict[str, str]) -> dict[str, str]:
    """Returns tfcontainer's labels by their short names. An image that others built has none."""
    start = len(LABEL_PREFIX)
    return {name[start:]: value for name, value in labels.items() if name.startswith(LABEL_PREFIX)}
