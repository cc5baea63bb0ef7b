"""Stand-ins for the tests that are about the launcher's text, not about a container."""

import json

from tfcontainer.image import output


def earlier_image(path):
    """A file that a build or a pull may replace, as it would one that an earlier pull left."""
    path.write_text("earlier")
    output.remember_pulled(path)


def folder_image(path, **labels):
    (path / ".singularity.d/env").mkdir(parents=True)
    named = {f"tfcontainer.{name}": value for name, value in labels.items()}
    (path / ".singularity.d/labels.json").write_text(json.dumps(named))
    return path
