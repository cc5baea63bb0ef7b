"""What a job asks of Slurm, made from the user's options, the site's rules and the shell."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfcontainer.host.errors import UsageError
from tfcontainer.slurm import client, layout, options
from tfcontainer.slurm.layout import Shape
from tfcontainer.slurm.log_names import Logs
from tfcontainer.slurm.options import Directives
from tfcontainer.slurm.site_rules import SiteRules

MAX_REQUEUES = 10
REQUEUE_MARGIN = 300
_EARLY = 60  # Slurm may send a signal this many seconds before it is due

# Users and sites set these on purpose. They are written into the script, where they can be seen.
DEFAULT_VARIABLES = {
    "SBATCH_ACCOUNT": "account",
    "SLURM_CLUSTERS": "clusters",
    "SBATCH_CLUSTERS": "clusters",
    "SBATCH_CONSTRAINT": "constraint",
    "SBATCH_PARTITION": "partition",
    "SBATCH_QOS": "qos",
    "SBATCH_RESERVATION": "reservation",
    "SBATCH_TIMELIMIT": "time",
    "SBATCH_WCKEY": "wckey",
}


@dataclass(frozen=True)
class Requeue:
    margin: int | None = None
    """How many seconds before the time limit the program is asked to stop. None: as fits --time."""
    limit: int = MAX_REQUEUES
    signal: str | None = None
    """What the program is sent, such as USR1. None for one that watches the stop file."""


@dataclass(frozen=True)
class ResourceRequest:
    shape: Shape = field(default_factory=Shape)
    logs: Logs | None = None
    """None for a run on this machine, which asks nothing of Slurm."""
    requeue: Requeue | None = None
    empties_log: bool = False
    """Whether the script must empty a log that an earlier job of the same name has left."""
    directives: Mapping[str, str] = field(default_factory=dict)
    """All of it in sbatch's words. Only this package reads them."""
    copied: tuple[str, ...] = ()
    """The variables of this shell's that the script needs."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """What launch.sh is told of this one submission. A saved script has none of it."""

    @property
    def array_indexes(self) -> list[int]:
        return options.array_indexes(self.directives.get("array", ""))

    @property
    def time_limit(self) -> int | None:
        """In seconds."""
        return options.seconds(self.directives.get("time", ""))

    @property
    def clusters(self) -> str | None:
        return self.directives.get("clusters")

    @property
    def follows_jobs(self) -> bool:
        return "dependency" in self.directives

    @property
    def overriding_variables(self) -> list[str]:
        """This shell's variables that plain `sbatch` would obey in place of the request."""
        names = []
        for name, value in os.environ.items():
            requested = self.directives.get(DEFAULT_VARIABLES.get(name, ""))
            if name.startswith("SBATCH_") and value and value != requested:
                names.append(name)
        return names

    def copying(self, names: Sequence[str]) -> "ResourceRequest":
        """Returns the request of a job that needs these variables, which --export must not drop."""
        directives = dict(self.directives)
        exported = directives.get("export", "ALL").split(",")
        if names and exported[0].upper() not in ("ALL", "NIL"):
            listed = [word for word in exported if word.upper() != "NONE"]
            directives["export"] = ",".join(dict.fromkeys([*listed, *names]))
        return replace(self, directives=directives, copied=tuple(names))

    def header(self) -> list[str]:
        """Returns the script's #SBATCH lines."""
        return [options.line(name, value) for name, value in self.directives.items()]


def for_the_queue(
    given: Mapping[str, str],
    rules: SiteRules,
    *,
    gpu: bool,
    name: str,
    folder: Path,
    requeue: Requeue | None = None,
) -> ResourceRequest:
    """Returns the request of a job that is submitted from `folder`.

    The job is called `name`, unless the options give another.
    """
    shape, chosen = _with_defaults(given, rules, gpu=gpu)
    directives = {"job-name": name, **chosen}
    if requeue:
        requeue = replace(requeue, margin=_margin(requeue, directives))
        # B: only the script is signalled.
        directives |= {"requeue": "", "signal": f"B:USR1@{requeue.margin}"}
    elif "signal" in directives and not shape.several_tasks:
        # Without B, Slurm signals only what srun has started, and one task runs without srun.
        flags, _, rest = directives["signal"].rpartition(":")
        directives["signal"] = f"{flags.upper().replace('B', '')}B:{rest}"

    logs = Logs.asked_for(directives, folder)
    logs.require_usable(is_shared=directives.get("open-mode") == "append" or bool(requeue))
    directives |= logs.directives()
    # Slurm may requeue any job, as when its node fails, and would then empty its log.
    empties_log = False
    is_named_and_runs_once = "no-requeue" in directives and logs.may_exist_already
    if "open-mode" not in directives and not is_named_and_runs_once:
        directives["open-mode"] = "append"
        if logs.may_exist_already and not requeue:
            empties_log = client.setting("JobFileAppend", directives.get("clusters")) != "1"
    return ResourceRequest(shape, logs, requeue, empties_log, directives)


def _with_defaults(
    given: Mapping[str, str], rules: SiteRules, *, gpu: bool
) -> tuple[Shape, Directives]:
    """Returns the shape and the directives, with the defaults of the site and the shell."""
    defaults = options.with_defaults(rules.gpu.defaults if gpu else {}, rules.defaults)
    defaults = layout.unless_given(defaults, given)
    # The site's default partition or constraint must not compete with a type that the user chose.
    late = {name: defaults.pop(name) for name in ("partition", "constraint") if name in defaults}
    shape, chosen = layout.arrange(options.with_defaults(given, defaults), rules.gpu, gpu=gpu)
    from_shell = {}
    for variable, name in DEFAULT_VARIABLES.items():
        if value := os.environ.get(variable):
            from_shell[name] = options.check(name, value)
    chosen = options.with_defaults(chosen, from_shell | late)
    if missing := [f"--{name}" for name in rules.required if name not in chosen]:
        site = rules.profile.stem
        example = " ".join(f"{option} VALUE" for option in missing)
        raise UsageError(
            f"the site {site} needs {' and '.join(missing)}.",
            fix=f"add {example} before the image's name.",
        )
    return shape, chosen


def _margin(requeue: Requeue, directives: Directives) -> int:
    """Returns how many seconds before its limit the job is told to stop.

    Refuses options that would break the requeue.
    """
    for clash in ("no-requeue", "open-mode", "signal"):
        if clash in directives:
            raise UsageError(f"--requeue cannot go with --{clash}.", fix="leave one out.")
    time = options.seconds(directives.get("time", ""))
    margin = requeue.margin or min(REQUEUE_MARGIN, time // 4 if time else REQUEUE_MARGIN)
    if time and time <= margin + _EARLY:
        raise UsageError(
            f"with --time {directives['time']}, the job could be told to stop "
            "as soon as it starts.",
            fix=f"give it more than {margin + _EARLY} seconds, or a smaller --requeue-margin.",
        )
    return margin
