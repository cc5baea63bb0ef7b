"""Requirements and environment files, as people write them."""

import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.commands import ROOT
from tests.support.texts import TEXT
from tfcontainer.history.explain import explain
from tfcontainer.host import textfile
from tfcontainer.host.errors import Error
from tfcontainer.launch import sites
from tfcontainer.packages import addresses
from tfcontainer.resolve import readers, stack

REQUIREMENTS = f"""\
# mine
-i https://mirror.example/simple
pandas[excel] >= 2.2 ; sys_platform == "linux"  # tables
scikit-learn==1.5.2 \\
    --hash=sha256:{"a" * 64}
tensorflow
"""
ENVIRONMENT = """\
name: mine
channels:
  - defaults
  - conda-forge
dependencies:
  - python=3.12
  - _libgcc_mutex=0.1=main
  - librosa=0.10.1=pyhd8ed1ab_0
  - libffi=3.4.4=h6a678d5_1
  - conda-forge::jq >= 1.7
  - scipy=1.13.1=py312h2d676e8_0
  - pip:
      - tqdm==4.66.5
prefix: /home/me/envs/mine
"""
FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "web-page": lambda text: text.replace(" ", "\u00a0").encode(),
    "blanks": lambda text: ("\n" + text.replace("\n", " \t\n")).encode(),
    "no-last-newline": lambda text: text.rstrip().encode(),
    "capitals": lambda text: "\n".join(
        line.replace(word, word.upper(), 1)
        if (word := line.strip(" -[").partition(" ")[0]).rstrip(":]").isalpha()
        else line
        for line in text.replace("pandas", "Pandas").replace("scikit-l", "Scikit_L").split("\n")
    ).encode(),
}


def _stack(path):
    found = stack.read(path)
    return found.pins.digest, found.gpu


READERS = {
    "requirements": (REQUIREMENTS, lambda path: readers.read([path], None).digest),
    "environment": (ENVIRONMENT, lambda path: readers.read([], path).digest),
    "stack": ((ROOT / "images/stacks/2.22.toml").read_text(), _stack),
    "site": ((ROOT / "sites/tacc-lonestar6.toml").read_text(), sites.read),
    "log": (
        "starting up\nslurmstepd: JOB 1 CANCELLED DUE TO TIME LIMIT\n",
        lambda path: [finding.cause for finding in explain(str(path)).findings],
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", READERS)
def test_everyday_forms_give_the_same_result(tmp_path, kind, form):
    text, read = READERS[kind]
    (tmp_path / "file").write_text(text)
    plain = read(tmp_path / "file")
    (tmp_path / "file").write_bytes(FORMS[form](text))
    assert read(tmp_path / "file") == plain


@pytest.mark.parametrize("kind", READERS)
@settings(max_examples=150)
@given(data=st.data())
def test_a_mangled_file_is_read_or_clearly_refused(tmp_path, kind, data):
    text, read = READERS[kind]
    for _ in range(data.draw(st.integers(1, 3))):
        at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
        insert = data.draw(TEXT | st.sampled_from(["\n-", "\0", "@", " @ ./", "://", "[", ": "]))
        text = text[:at] + insert + text[at + cut :]
    (tmp_path / "file").write_bytes(text.encode("utf-8", "surrogateescape"))
    try:
        read(tmp_path / "file")
    except Error as error:  # any other exception would reach the user as a traceback
        refusal = str(error)
    else:
        return
    assert str(tmp_path / "file") in refusal


def test_what_a_requirements_file_says(tmp_path):
    (tmp_path / "sub/project").mkdir(parents=True)
    (tmp_path / "limits.txt").write_text("numpy<3")
    (tmp_path / "sub/more.txt").write_text(
        "-c ../limits.txt\n--requirement=../main.txt\n-e ./project[gui]\n"
        "git+https://git.example/a.git@v1#egg=a\nsix @ file:///home/conda/feedstock_root/six"
    )
    (tmp_path / "main.txt").write_text(f"{REQUIREMENTS}-r sub/more.txt")
    wishes = readers.read([tmp_path / "main.txt"], None)
    assert [wish.text for wish in wishes.pypi] == [
        *('pandas[excel]>=2.2; sys_platform == "linux"', "scikit-learn==1.5.2", "tensorflow"),
        *(f"file://{tmp_path}/sub/project[gui]", "git+https://git.example/a.git@v1#egg=a", "six"),
    ]
    assert [wish.text for wish in wishes.constraints] == ["numpy<3"]
    assert wishes.hashes == {"scikit-learn": ["a" * 64]}
    assert wishes.options == ["--index-url https://mirror.example/simple"]


def test_an_empty_file_is_remarked_on(tmp_path, capsys):
    (tmp_path / "empty.txt").touch()
    assert not readers.read([tmp_path / "empty.txt"], None)
    assert "name no package" in capsys.readouterr().err


def test_what_an_environment_file_says(tmp_path):
    (tmp_path / "env.yml").write_text(ENVIRONMENT)
    wishes = readers.read([], tmp_path / "env.yml")
    assert [wish.text for wish in wishes.conda] == [
        "python =3.12",
        "librosa =0.10.1",
        "jq >=1.7",
        "scipy =1.13.1",
    ]
    assert ([wish.text for wish in wishes.pypi], wishes.channels) == (
        ["tqdm==4.66.5"],
        ["conda-forge"],
    )


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        (
            "requirements",
            b"six\nnumpy=1.26.4=py312_0",
            "line 2 is not a requirement.*--environment",
        ),
        ("requirements", b"six\ntqdm==new", "line 2 is not a requirement"),
        ("requirements", b"--indexurl x", "line 1 has an option"),
        ("requirements", b"\n./absent", "line 2 names ./absent"),
        ("requirements", b"-r absent.txt", "cannot read .*absent.txt.*line 1"),
        ("requirements", b"# caf\xe9\ncaf\xe9", "line 2 is not text"),
        ("requirements", b"#" * (textfile.LIMIT + 1), "larger than 10 MB"),
        ("environment", b"name: a\ndependecies:\n - jq", "line 2 has an unknown.*'dependencies'"),
        ("environment", b"dependencies:\n\t- jq", "line 2 is not valid YAML"),
        ("environment", b"dependencies: jq", "line 1 is not a list"),
        ("environment", b"pandas==2.2", "not an environment file"),
        ("stack", b"conda = []\npipy = []", "line 2 has an unknown.*'pypi'"),
        ("site", b"[gpu]\n\nreqest = 'gres'", "line 3 has an unknown.*'request'"),
        ("site", b"runtime = 'a'\nRuntime = 'b'", "'Runtime' twice"),
    ],
    ids=lambda value: value[:20] if isinstance(value, bytes) else None,
)
def test_a_fault_is_placed(tmp_path, kind, text, message):
    (tmp_path / "file").write_bytes(text)
    with pytest.raises(Error, match=f"(?s){message}"):
        READERS[kind][1](tmp_path / "file")


@pytest.mark.parametrize(
    ("given", "locked", "fetched"),
    [
        (
            "a @ git+https://u:pw@h/a.git@main",
            "git+https://h/a.git@f00",
            "git+https://u:pw@h/a.git@f00",
        ),
        ("git+ssh://git@h/a.git", "git+ssh://git@h/a.git@f00", "git+ssh://git@h/a.git@f00"),
        ("https://h/a.whl?token=pw", "https://h/a.whl", "https://h/a.whl?token=pw"),
        ("https://h/t/pw/lab", "https://h/lab", "https://h/t/pw/lab"),
        ("https://u:pw@h/other.whl", "https://h/a.whl", "https://h/a.whl"),
    ],
)
def test_credentials_stay_out_of_a_lock_and_come_back(given, locked, fetched):
    assert (addresses.public(fetched), addresses.private(locked, [given])) == (locked, fetched)
