"""pip in a real image, which is read-only."""

import pytest

from tests.support import packages


@pytest.mark.parametrize("pip", ["pip", "python -m pip"])
def test_an_install_says_how_to_add_a_package(cpu_image, inside, scratch, pip):
    command = [*pip.split(), "install", "--no-index", packages.wheel(scratch, "later")]
    said = inside(cpu_image, *command, options=[f"--bind={scratch}"], status=1).stderr
    assert "tfcontainer build --with PACKAGE" in said


def test_a_package_that_is_there_already_is_no_failure(cpu_image, inside):
    assert "already satisfied" in inside(cpu_image, "pip", "install", "--no-index", "numpy").stdout
