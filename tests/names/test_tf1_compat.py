"""Who gets which `tensorflow` under --tf1-compat. test_real_images.py has the real one."""

import sys

import pytest

from tests.support.commands import ROOT, run
from tfcontainer.node import tf1_compat

INSTALLED = {
    "tensorflow/__init__.py": "generation = 2; behaviour = []",
    "tensorflow/python/__init__.py": "generation = 'private'",
    "tensorflow/compat/__init__.py": "",
    "tensorflow/compat/v2.py": "generation = 2",
    "tensorflow/compat/v1.py": """
import types, tensorflow
generation, __version__ = 1, "2.22.0"
class Optimizer:
    def __init__(self, learning_rate=0.001, other=0.1): pass
optimizers = type("Optimizers", (), {"__getattr__": lambda self, name: Optimizer})()
layers = types.SimpleNamespace(generation=1)
keras = types.SimpleNamespace(generation=1, layers=layers, optimizers=optimizers)
def disable_v2_behavior(): tensorflow.behaviour.append("off")
""",
    "keras/__init__.py": "generation = 3",
    "keras/engine.py": "generation = 'private'",
    "library.py": "from tensorflow import behaviour, generation",
    "generated.py": "exec('from tensorflow import generation', made := {'__name__': 'ops'})\n"
    "generation = made['generation']",
}


@pytest.fixture
def printed(tmp_path):
    def printed(program, own=None, **variables):
        files = {f"site-packages/{name}": text for name, text in INSTALLED.items()}
        files |= {"site-packages/sitecustomize.py": tf1_compat.START_LINE, "main.py": program}
        for name, text in (files | (own or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        env = {"PYTHONPATH": f"{tmp_path}/site-packages:{ROOT}", **variables}
        return run(sys.executable, "main.py", cwd=tmp_path, env=env).stdout.strip()

    return printed


@pytest.mark.parametrize(
    ("line", "generation"),
    [
        ("import tensorflow as it", "1"),
        ("import tensorflow.keras.layers as it", "1"),
        ("import tensorflow.keras.layers; it = tensorflow", "1"),
        ("from tensorflow import keras as it", "1"),
        ("from keras import layers as it", "1"),
        ("import tensorflow.compat.v1 as it", "1"),
        ("import tensorflow.compat.v2 as it", "2"),
        ("from tensorflow import python as it", "private"),
        ("import keras.engine as it", "private"),
        ("import tensorflow, library as it", "2"),
        ("import generated as it", "2"),
        ("import helper as it", "1"),
    ],
)
def test_what_an_import_gives(printed, line, generation):
    own = {"helper.py": "from tensorflow import *"}
    assert printed(f"{line}\nprint(it.generation)", own) == generation


def test_tensorflow_2s_behaviour_ends_once_and_only_at_the_users_import(printed):
    program = "from library import behaviour as b; print(b); import tensorflow, keras; print(b)"
    assert printed(program) == "[]\n['off']"


def test_an_installed_package_can_be_named_as_the_users(printed):
    own = {"site-packages/paper.py": "from tensorflow import generation"}
    program = "import paper; print(paper.generation)"
    assert printed(program, own, TFCONTAINER_TF1_PACKAGES="other,paper") == "1"


def test_a_projects_own_copy_of_keras_is_not_replaced(printed):
    own = {"keras/__init__.py": "generation = 'own'"}
    assert printed("import keras; print(keras.generation)", own) == "own"
