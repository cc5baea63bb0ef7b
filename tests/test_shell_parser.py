"""The one reader of shell finds the commands and words that bash does."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import run
from tests.support.texts import TEXT
from tfcontainer.host import shell


@given(st.lists(st.lists(TEXT, max_size=3), min_size=1, max_size=3))
def test_quoted_words_come_back(commands):
    commands = [["show", *words] for words in commands]
    script = "\n".join(map(shlex.join, commands))
    assert [command.words for command in shell.commands(script)] == commands


@pytest.mark.parametrize(
    "line",
    [
        r"""show a\ b "c 'd'" e"f"'g' \"h""",
        "show a\\\nb \\\n  'c\\\nd'",
        "show a\rb c\u202fd e\udce9",
        "show a 2>/dev/null b # c",
    ],
)
def test_words_are_those_that_bash_passes(line):
    script = "show() { printf '%s/' \"$@\" | od -An -v -tx1; }\n" + line
    passed = bytes.fromhex(run("bash", input=script).stdout)
    (command,) = shell.commands(line)
    assert [shell.encode(word) for word in command.words[1:]] == passed.split(b"/")[:-1]


def test_commands_are_found_at_any_depth_but_not_in_text():
    script = """
        # commented
        f() { A=1 time first; }
        if second "quoted third"; then x=$(fourth | fifth); fi
        cat <<END
        written
END"""
    programs = [command.program[0] for command in shell.commands(script) if command.program]
    assert programs == ["first", "second", "fourth", "fifth", "cat"]


@pytest.mark.parametrize(
    "launcher",
    [
        "timeout -s KILL 600",
        "xvfb-run -a -s '-screen 0 1x1x8'",
        "sudo -H -u me",
        "env -i -u A B=1 nice -n 5",
        "/usr/bin/time -p",
        "mpirun -np 2 --mca pml ob1 --oversubscribe",
    ],
)
def test_the_program_behind_launchers(launcher):
    (command,) = shell.commands(f"{launcher} trainer --fast")
    assert command.program == ["trainer", "--fast"]


@pytest.mark.parametrize(
    ("command", "at"),
    [
        ("bash -ec x", 2),
        ("/bin/sh -o pipefail -c x y", 4),
        ("bash file -c x", None),
        ("ls -c x", None),
    ],
)
def test_where_a_shell_has_its_script(command, at):
    assert shell.script_index(command.split()) == at
