"""What is read from a project's code and README. Nothing here needs an index."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import need, run
from tfcontainer.host.errors import Error
from tfcontainer.resolve.behaviours import Behaviour
from tfcontainer.resolve.code import files, hints, import_names, project, source

TF = "import tensorflow as tf\n"
RUN = "\ntrain()\n"


@pytest.fixture
def read(write):
    def read(contents, *entries):
        write({"train.py": contents} if isinstance(contents, str | bytes) else contents)
        return project.read(Path(), entries)

    return read


def needed(uses):
    return {str(use) for use in uses if not use.is_guarded}


def names_in(found):
    return needed(use for module in found.modules for use in module.names)


def packages_in(found):
    return {use.package for m in found.modules for use in m.imports if not use.is_guarded}


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]})


@pytest.mark.parametrize(
    ("code", "name"),
    [
        (TF + "tf.nn.relu(1)", "tf.nn.relu"),
        ("import tensorflow.compat.v1 as tf\ntf.Session()", "tf.compat.v1.Session"),
        ("from keras import backend as K\nK.sum(1)", "keras.backend.sum"),
        (TF + "slim = tf.contrib.slim\nslim.conv2d(1)", "tf.contrib.slim.conv2d"),
        ("from keras.optimizers import *\nAdam(lr=1)", "keras.optimizers.Adam(lr=)"),
        ("import numpy as np\nprint(f'{np.int}')", "np.int"),
        (TF + "class A(tf.Module): pass\nA()", "tf.Module"),
        (TF + "m.fit_generator(x)", "tf.keras.models.Model.fit_generator"),
        ("import keras\nm.fit(x, workers=2)", "keras.models.Model.fit(workers=)"),
        ("if n := 1: print(n)", "syntax of Python 3.8"),
        ("def f(x: list[int]): pass\nf(1)", "syntax of Python 3.9"),
        ("from collections import Iterable", "collections.Iterable"),
    ],
)
def test_a_name_is_spelt_out(read, code, name):
    assert name in names_in(read(code))


@pytest.mark.parametrize(
    "code",
    [
        TF + "try:\n  tf.gone()\nexcept AttributeError:\n  pass",
        TF + "if tf.__version__ < '2':\n  tf.gone()",
        TF + "if hasattr(tf, 'gone'):\n  tf.gone()",
        TF + "if IS_TF_1:\n  tf.gone()",
        TF + "def never_called():\n  tf.gone()",
        TF + "def f(tf):\n  tf.gone()\nf(1)",
        TF + "tf = load()\ntf.gone()",
        TF + "[tf.gone() for tf in things]",
        TF + "tf.gone = print\ntf.gone()",
        TF + "# tf.gone()\n'tf.gone()'",
    ],
)
def test_a_name_that_the_program_does_not_need_is_no_evidence(read, code):
    assert "tf.gone" not in names_in(read(code + RUN))


@pytest.mark.parametrize(
    "code",
    [
        "try:\n  tf.gone()\nexcept ImportError:\n  raise",
        "try:\n  tf.gone()\nexcept KeyboardInterrupt:\n  pass",
        "try:\n  a()\n  b()\n  c()\n  tf.gone()\nexcept Exception as e:\n  print(e)",
        "@register\ndef never_named():\n  tf.gone()",
    ],
)
def test_what_only_looks_like_a_guard_is_none(read, code):
    assert "tf.gone" in names_in(read(TF + code + RUN))


@pytest.mark.parametrize(
    ("code", "behaviour"),
    [
        ("tf.keras.models.load_model('runs/best')", Behaviour.MODEL_AT_ANY_PATH),
        ("model.save(f'{folder}/final')", Behaviour.MODEL_AT_ANY_PATH),
        ("net.save_weights('w_%d.h5x' % n)", Behaviour.WEIGHTS_AT_ANY_PATH),
        ("to = os.path.join(a, 'best')\nmodel.save(to)", Behaviour.MODEL_AT_ANY_PATH),
        ("model.save(f'net-{score:.4f}')", Behaviour.MODEL_AT_ANY_PATH),
        ("to = 'best'\nto += ending\nmodel.save(to)", None),
        ("net.save_weights('best.h5')", Behaviour.WEIGHTS_AT_ANY_PATH),
        ("tf.keras.callbacks.ModelCheckpoint('a.hdf5')", Behaviour.CHECKPOINT_AT_ANY_PATH),
        ("x = tf.keras.Input((1,))\ny = L()(x)\ntf.abs(y)", Behaviour.FUNCTION_ON_INPUT),
        ("tf.keras.Input(shape=(3))", Behaviour.NUMBER_AS_SHAPE),
        ("self.add_weight('w', shape=[1])", Behaviour.NAME_BEFORE_SHAPE),
        ("x.get_shape()[1].value", Behaviour.DIMENSION_VALUE),
        ("m.compile(metrics=['accuracy'])\nh.history['val_acc']", Behaviour.ACCURACY_AS_ACC),
        ("loss.numpy()", Behaviour.EAGER),
        ("tf.keras.models.load_model(folder + '/a.keras')", None),
        ("tf.keras.models.load_model(path)", None),
        ("net.save_weights(name + '.h5')", None),
        ("image.save('out')", None),
        ("x = tf.keras.Input((1,))\nx = data()\ntf.abs(x)", None),
        ("x = tf.keras.Input((1,))\ntf.keras.layers.concatenate([x, x])", None),
        ("m.compile(metrics=['acc'])\nh.history['acc']", None),
        ("tf.enable_eager_execution()\nloss.numpy()", None),
    ],
)
def test_a_way_of_calling_is_recognised(read, code, behaviour):
    found = {use.behaviour for use in read(TF + code + RUN).modules[0].names} - {None}
    assert found == {behaviour} - {None}


@pytest.mark.parametrize(
    ("others", "code", "packages"),
    [
        (["yaml.py"], "import yaml", set()),
        (["utils/helpers.py"], "import helpers", set()),
        (["datasets/mnist.py"], "from datasets import mnist", set()),
        (["keras/notes.py"], "import keras.layers", {"keras"}),
        (["pkg/__init__.py", "pkg/yaml.py"], "import yaml", {"yaml"}),
        (["fast.pyx"], "import fast", set()),
        ([], "import os, cPickle, imp", set()),
        ([], "import pandas\npandas.read_excel('a')", {"pandas", "openpyxl"}),
        ([], "try:\n import ujson\nexcept ImportError:\n pass", set()),
        ([], "try:\n import tqdm.auto\nexcept ImportError:\n import tqdm", {"tqdm"}),
    ],
)
def test_only_third_party_modules_are_imports(read, others, code, packages):
    assert packages_in(read({**dict.fromkeys(others, ""), "train.py": code + RUN})) == packages


LAYOUT = {
    "train.py": TF + "from lib import net\nnet.fit()",
    "lib/__init__.py": "",
    "lib/net.py": "from .parts import conv",
    "lib/parts.py": "import scipy",
    "tools/plot.py": "import seaborn\nif __name__ == '__main__':\n  pass",
    "attic/old.py": "import theano\ndef f(): pass",
    "setup.py": "import setuptools\nsetuptools.setup()",
}


def test_a_program_is_a_file_that_runs_with_what_it_imports(read):
    programs = {p.file: {module.file for module in p.modules} for p in read(LAYOUT).programs}
    assert programs == {
        "train.py": {"train.py", "lib/__init__.py", "lib/net.py", "lib/parts.py"},
        "tools/plot.py": {"tools/plot.py"},
    }


def test_entries_are_the_only_programs(read):
    assert packages_in(read(LAYOUT, "tools/plot.py")) == {"seaborn"}


def test_an_entry_that_is_no_file_is_refused(read):
    with pytest.raises(Error, match=r"--entry trian\.py is not a file"):
        read(LAYOUT, "trian.py")


def test_each_module_of_a_library_counts(read):
    assert "tf.gone" in names_in(read({"lib/net.py": TF + "def f():\n  tf.gone()"}))


def test_modules_that_are_imported_by_name_count(read):
    main = TF + "import importlib\nimportlib.import_module(name)"
    assert "scipy" in packages_in(read({"train.py": main, "nets/a.py": "import scipy"}))


def test_a_notebooks_magics_are_passed_over(read):
    cells = ["%%bash\nimport no", "%cd x\nif 1:\n  !ls \\\n -l\nfiles = !ls\nimport h5py", "a?"]
    found = read({"a.ipynb": notebook(*cells)})
    assert [use.place for use in found.modules[0].imports] == ["a.ipynb cell 2 line 6"]
    assert found.notes == []


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbfimport h5py\r\nf()\r\n",
        b"# coding: latin-1\nimport h5py # \xe9\nf()",
        b"import h5py\rf()\r",
        b"import h5py\nf('\\d')",
    ],
)
def test_a_file_is_decoded_as_python_does(read, text):
    assert packages_in(read(text)) == {"h5py"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("two.py", "print 'hello'"),
        ("nul.py", b"a\0b"),
        ("wide.py", "x = 1".encode("utf-16")),
        ("deep.py", "x = " + "1+" * 100_000 + "1"),
        ("large.py", "x = 1\n" * 100_000),
        ("cut.ipynb", '{"cells": ['),
        ("list.ipynb", "[1]"),
    ],
    ids=lambda value: value[:9] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_gets_a_note(read, name, content):
    found = read({name: content, "train.py": TF + RUN})
    assert [name in note for note in found.notes] == [True]
    assert "tensorflow" in packages_in(found)


def test_the_code_is_never_run(read):
    read("open('ran', 'w')")
    assert not Path("ran").exists()


def test_environments_links_and_pipes_are_not_read(read, tmp_path):
    (tmp_path / "outside.py").write_text("import scipy" + RUN)
    Path("link.py").symlink_to(tmp_path / "outside.py")
    Path("loop").symlink_to(".")
    os.mkfifo("pipe.py")
    vendored = ["env/bin/a.py", "conda/bin/a.py", "x/site-packages/a.py", ".git/a.py"]
    marks = {"env/pyvenv.cfg": "", "conda/conda-meta/history": ""}
    found = read({**dict.fromkeys(vendored, "import scipy" + RUN), **marks, "train.py": TF + RUN})
    assert packages_in(found) == {"tensorflow"}
    assert found.notes == ["Not read, as links out of the project: link.py."]


def test_too_many_files_are_refused_unless_programs_are_named(read, monkeypatch):
    monkeypatch.setattr(project, "MAX_FILES", 3)
    with pytest.raises(Error, match="more than 3 Python files"):
        read(LAYOUT)
    assert "scipy" in packages_in(read(LAYOUT, "train.py"))


def test_the_search_ends_in_a_large_tree_of_data(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_ENTRIES", 5)
    found = read({**{f"data/{n}/a.png": "" for n in range(9)}, "train.py": TF + RUN})
    assert "No code is looked for in" in found.notes[0]


def test_the_date_is_that_of_the_last_commit_of_code(read, write):
    need("git", install="git")
    run("git", "init", "-q")
    for name, date in (("train.py", "2020-03-04T12:00Z"), ("README.md", "2024-01-01T12:00Z")):
        write({name: "f()"})
        run("git", "add", name)
        author = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        run("git", *author, "commit", "-qm.", env={"GIT_COMMITTER_DATE": date})
    assert f"{read({}).date:%F}" == "2020-03-04"


@pytest.mark.parametrize(
    ("line", "versions"),
    [
        ("* TensorFlow 2.3", "==2.3.*"),
        ("| tensorflow-gpu | 1.14.0 |", "==1.14.0.*"),
        ("**Tensorflow**: v2.4.1", "==2.4.1.*"),
        ("Python 3.6, TF1.15, Keras 2.2", "==1.15.*"),
        ("[TensorFlow 2](https://example.org/1.2), version: 2.2.0", "==2.2.0.*"),
        ("TensorFlow (>= 2.5)", ">=2.5"),
        ("tensorflow 2.8 or later", ">=2.8"),
        ("Made with TensorFlow 2.0", "==2.*"),
        ("conda create -n tf2.1 tensorflow-gpu=1.15.0", "==1.15.0.*"),
        ("`pip install 'tensorflow[and-cuda]==2.15.1'`", "==2.15.1.*"),
        ("For TensorFlow 2.0. TensorFlow 1.14 may work", "==2.*"),
        ("For TensorFlow 2.x. We used TensorFlow 2.4", "==2.4.*"),
        ("tensorflow-addons 0.11", None),
        ("TensorFlow: 2.5% better", None),
        ("See https://example.org/tensorflow-2.1", None),
    ],
)
def test_a_version_in_the_readme(read, line, versions):
    hint = hints.by_package(read({"README.md": line}).hints, ["tensorflow"]).get("tensorflow")
    assert (hint and str(hint.versions)) == versions


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_readme_is_read_however_it_was_saved(read, encoding):
    found = read(
        {"Readme.txt": "Caf\xe9\r\nKeras\xa02.2.4\r\n".replace("\xa0", " ").encode(encoding)}
    )
    assert [str(hint) for hint in found.hints] == ["Readme.txt line 2 (keras 2.2.4)"]


@pytest.mark.parametrize("name", ["utils", "models", "data", "baselines", "medio", "src", "test"])
def test_a_name_that_projects_give_their_own_modules_is_no_package(name):
    assert import_names.packages_for(name) == ()


PARTS = (
    "import|from|as|try|except|def|lambda|if|else|class|tf|x|1.2|%|!|(|)|[|]|.|,|:|=|*|'|\n|\n  "
)
WORDS = st.sampled_from([*PARTS.split("|"), "pip install"])


@given(st.lists(WORDS, max_size=30).map(" ".join))
def test_any_text_is_read_without_failing(text):
    assert source.read("a", {0: TF, 1: text}).imports
    assert all(hint.package for hint in hints.in_command(text, ""))
