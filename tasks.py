"""Tasks for a checkout. Run them with ./inv, which needs only Python."""

import subprocess
import sys
from inspect import Parameter, Signature
from keyword import iskeyword
from pathlib import Path
from typing import Any

import click
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task, task

from tfcontainer import cli

ROOT = Path(__file__).parent


def _from_command(name: str, *, short_flags: bool = True) -> Task[Any]:
    """Makes a task that takes the parameters of `tfcontainer NAME`, and runs that command."""
    command = cli.tfcontainer.commands[name]
    options = {_keyword(p): p for p in command.params if isinstance(p, click.Option)}
    positionals = [
        p.human_readable_name.lower() for p in command.params if isinstance(p, click.Argument)
    ]

    def run(c: Context, **values: Any) -> None:
        words = [word for key, option in options.items() for word in _words(option, values[key])]
        _tfcontainer(name, *words, "--", *(values[key] for key in positionals))

    # Invoke finds a task's parameters in its signature, and their types in their defaults.
    kind = Parameter.POSITIONAL_OR_KEYWORD
    parameters = [Parameter(key, kind) for key in ["c", *positionals]]
    for key, option in options.items():
        default = (option.default is True) if option.is_flag else None
        parameters.append(Parameter(key, kind, default=default))
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__doc__ = f"{command.get_short_help_str(limit=100)} Runs `tfcontainer {name}`."
    return Task(
        run,
        name=name,
        iterable=[key for key, option in options.items() if option.multiple],
        help={key: _help(option) for key, option in options.items()},
        auto_shortflags=short_flags,
    )


def _keyword(option: click.Option) -> str:
    """Returns the option's long name as a Python name: plain_http, or with_ for --with."""
    name = max(option.opts, key=len).removeprefix("--").replace("-", "_")
    return f"{name}_" if iskeyword(name) else name


def _words(option: click.Option, value: bool | str | list[str] | None) -> list[str]:
    """Returns the words that give the option this value on tfcontainer's command line."""
    flag = max(option.opts, key=len)
    if value is True:
        return [flag]
    if value is False:
        return option.secondary_opts  # such as --no-keep-cache; most flags have none
    if isinstance(value, list):
        return [f"{flag}={item}" for item in value]
    return [f"{flag}={value}"] if value else []


def _help(option: click.Option) -> str:
    """Returns the option's help, with its choices and its default, which Invoke does not show."""
    text = option.help or ""
    if isinstance(option.type, click.Choice):
        text = f"{'|'.join(option.type.choices)}. {text}"
    if isinstance(option.default, str):
        text += f"  [default: {option.default}]"
    return text


build = _from_command("build", short_flags=False)
push = _from_command("push")
pull = _from_command("pull")


@task(help={"stack": "Renew only this stack's lock. Repeatable."}, iterable=["stack"])
def lock(c: Context, stack: list[str]) -> None:
    """Resolve the pins in images/ again, and rewrite their locks."""
    from tfcontainer.resolve import locks

    with cli.reporting_errors():
        locks.renew(stack)


@task(
    help={
        "quick": "Leave out the tests that build images.",
        "slow": "Run the usual tests, which include the long forms, even with --environments.",
        "environments": "Run only the large tests of `check` on pip environments.",
        "keyword": "As pytest's -k.",
        "gpu": "Run only the acceptance test, which needs a real GPU, and write its report.",
        "image": "With --gpu, the image to try. Default: a new build of the default stack.",
    }
)
def test(
    c: Context,
    quick: bool = False,
    slow: bool = False,
    environments: bool = False,
    keyword: str = "",
    gpu: bool = False,
    image: str = "",
) -> None:
    """Run the tests. Those that lack a system package skip, and say what to install."""
    if (image and not gpu) or (gpu and (quick or slow or environments or keyword)):
        raise Exit("error: --gpu goes with no option but --image, and --image needs it.", code=2)
    if gpu:
        _run("tests.acceptance", *([str(Path(image).expanduser().absolute())] if image else []))
        return
    usual = "not environments and not stacks"
    if quick:
        usual += " and not image"
    chosen = usual
    if environments:
        chosen = f"environments or ({usual})" if slow else "environments"
    # Many tests wait, for Slurm or for an image, so two cores keep four workers busy.
    workers = ["--numprocesses=4", "--dist=loadfile", "--no-loadscope-reorder"]
    _run("pytest", *workers, "--durations=20", "-m", chosen, "-k", keyword)


@task(help={"keyword": "As pytest's -k: 2.18, say, or test_measured for the names alone."})
def stacks(c: Context, keyword: str = "") -> None:
    """Build each stack, try it on the CPU and the simulated GPU, and measure its names."""
    # Each worker takes a run of neighbouring stacks, which share most packages.
    _run("pytest", "-v", "--numprocesses=2", "--dist=worksteal", "-m", "stacks", "-k", keyword)


@task(help={"folder": "Where to build; it needs 40 GB (default: $TMPDIR or /var/tmp)."})
def bench(c: Context, folder: str = "") -> None:
    """Measure builds and starts beside the usual recipe. Needs root and mmdebstrap."""
    _run("benchmarks", *([folder] if folder else []))


@task(help={"output": "The file to write (default: dist/tfcheck.pyz)."})
def tfcheck(c: Context, output: str = "dist/tfcheck.pyz") -> None:
    """Pack `check` and `explain` as one file that needs only Python 3.7."""
    from tfcontainer.image import tfcheck

    with cli.reporting_errors():
        tfcheck.write(Path(output).expanduser())
    print(f"Wrote {output}")


@task
def docs(c: Context) -> None:
    """Rewrite the pages and tables that are made from the causes and from `./inv stacks`."""
    _run("docs.troubleshooting")
    _run("docs.measured")


@task
def lint(c: Context) -> None:
    """Run ruff on all code, and strict mypy on the source."""
    _run("ruff", "check")
    _run("ruff", "format", "--check")
    _run("mypy")


def _tfcontainer(*arguments: str) -> None:
    try:
        cli.main(arguments)
    except SystemExit as exit:
        if exit.code:  # after a success, further tasks may follow
            raise


def _run(module: str, *arguments: str) -> None:
    if status := subprocess.call([sys.executable, "-m", module, *arguments], cwd=ROOT):
        raise Exit(code=status)
