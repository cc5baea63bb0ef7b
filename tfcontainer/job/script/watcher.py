"""The lines that put the watcher in front of a task's command, which is "$@"."""

from tfcontainer import bash
from tfcontainer.bash import Lines
from tfcontainer.job.model import Job, Watch
from tfcontainer.job.script import binds
from tfcontainer.job.script.container import GUEST
from tfcontainer.node.watch.settings import PREFIX

_OWN = "/opt/tf/bin/tfcontainer-watch"
_HOSTS = f"{GUEST.destination}/node/watch/guest.sh"
_UNWATCHED = "This image has no watcher. To have one, write the script again."


def bind(job: Job) -> Lines:
    """Brings this machine's watcher into an older image of ours. Any other has it bound anyway."""
    if job.watch and job.container.own_image and job.container.has_watcher is False:
        return [binds.if_there(GUEST)]
    return []


def start(job: Job) -> tuple[Lines, str]:
    """The lines that must come first, and the command that runs the program."""
    if not job.watch:
        return [], 'container "$@"'
    words = _options(job, job.watch)
    options = bash.join(words)
    if job.container.has_watcher is None:  # it may turn out to be an older image
        unwatched = f'echo "{PREFIX}{_UNWATCHED}" >&2; shift {len(words) + 1}; exec "$@"'
        either = bash.quote(f'[ -x "$0" ] && exec "$0" "$@"; {unwatched}')
        return [], f'container sh -c {either} {_OWN} {options} -- "$@"'
    if job.container.own_image and job.container.has_watcher:
        return [], f'container {_OWN} {options} -- "$@"'
    # A node that cannot see this package still runs the job.
    missing = f"[[ ! -e {bash.quote(GUEST.source)} ]]"
    return [f'{missing} || set -- sh {_HOSTS} {options} -- "$@"'], 'container "$@"'


def _options(job: Job, watch: Watch) -> list[str]:
    words = ["--gpus", str(job.request.shape.gpus_per_task)]
    if job.request.logs:
        words.append("--batch")
    if job.request.time_limit:
        words += ["--time-limit", str(job.request.time_limit)]
    if watch.strict:
        words.append("--strict")
    if watch.idle_minutes:
        words += ["--idle-limit", f"{watch.idle_minutes:g}"]
    return words
