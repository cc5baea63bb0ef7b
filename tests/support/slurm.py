"""A real Slurm on this machine, of the version that a Debian release has.

It lives in private network, mount and process namespaces: no port is open to the outside, and
ending its first process ends every daemon and job. There, the release's programs lie over /usr.
"""

import ctypes
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import debian
from tests.support.caches import alone
from tests.support.commands import TFCONTAINER, need, run, until
from tests.support.machine import SLURM_CLIENTS

RELEASES = {"24.11": "trixie", "22.05": "bookworm"}
PACKAGES = ["slurmctld", "slurmd", "slurm-client", "munge"]
ACCOUNTING_PACKAGES = ["slurmdbd", "mariadb-server-core"]
USER, USER_ID = "researcher", 54321
"""An ordinary user, whom only the cluster knows."""

COMMON = """\
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge/socket,cred_expire=5
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
StateSaveLocation={folder}/state-{name}
SlurmctldPidFile={folder}/{name}.pid
ClusterName={name}
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
KillWait=10
GresTypes=gpu,shard
"""
MAIN = """\
MinJobAge=3600
NodeName=DEFAULT CPUs=8 RealMemory=8000 Gres=gpu:sim:2,shard:8
NodeName=node1 NodeAddr=127.0.0.11 Port=6821 Features=fast
NodeName=node2 NodeAddr=127.0.0.12 Port=6822
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=short Nodes=ALL MaxTime=10 State=UP
PartitionName=paused Nodes=ALL State=DOWN
"""
MEMORY_UNLIMITED = "SelectTypeParameters=CR_CPU\n"
# Slurm kills a job that takes more memory than it was given.
MEMORY_LIMITED = """\
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU={megabytes}
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
"""
# A second cluster, for --clusters. It soon forgets a job, never empties a log, and limits memory.
OTHER = """\
SlurmctldPort=6830
MinJobAge=2
JobFileAppend=1
NodeName=node3 NodeAddr=127.0.0.13 Port=6823 CPUs=8 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES State=UP
"""
ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStoragePass={folder}/munge/socket
"""
SLURMDBD = """\
DbdHost=login
AuthInfo=socket={folder}/munge/socket
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""

INIT = """\
set -e
PATH=/usr/sbin:/usr/bin:$PATH
mount -t overlay overlay -o "lowerdir=$0/usr:/usr" /usr
# Slurm would try the plugins of any Slurm that this machine has.
mount --bind "$0"/usr/lib/*/slurm-wlm /usr/lib/*/slurm-wlm
hostname login
mount --bind hosts /etc/hosts
mount --bind passwd /etc/passwd
ip link set lo up
# Slurm resolves names with AI_ADDRCONFIG, which fails if 127.0.0.1 is the only address.
for node in 1 2 3; do ip address add 127.0.0.1$node/8 dev lo; done
# Slurm wants a device file for each GPU. These are copies of /dev/null.
mknod -m 666 gpu0 c 1 3
mknod -m 666 gpu1 c 1 3
# Users may mount with FUSE, as on most clusters. Only these namespaces see this device file.
mkdir private
mount -t tmpfs -o mode=755 private private
mknod -m 666 private/fuse c 10 229
[ ! -e /dev/fuse ] || mount --bind private/fuse /dev/fuse
. ./setup.sh

# Each host has its own munged: one would take a step's second use of its credential for a replay.
munge='mkdir -p munge "munge-$0"; mount --bind "munge-$0" munge
    munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge/socket" \\
        --pid-file="$PWD/munge/pid" --seed-file="$PWD/munge/seed" --log-file="$PWD/munge/log"'
slurmd='hostname "$0"; . ./node-setup.sh; exec slurmd -D -N "$0"'
node() { unshare --uts --mount sh -ec "$munge; $slurmd" "$1" & }
controller() { while :; do [ -e "$1.down" ] || slurmctld -D || :; sleep 0.2; done & }

sh -ec "$munge" login
if [ -e slurmdbd.conf ]; then
    mkdir -p database/slurm_acct_db
    mariadbd --no-defaults --user=root --skip-grant-tables --datadir="$PWD/database" \\
        --socket="$PWD/database/socket" --bind-address=127.0.0.1 --innodb-log-file-size=8M \\
        --innodb-flush-log-at-trx-commit=0 --debug-no-sync &
    until [ -e database/socket ]; do sleep 0.1; done
    slurmdbd -D &
    until ss -Hltn | grep -q :6819; do sleep 0.1; done
    (export SLURM_CONF="$PWD/other/slurm.conf"; controller other; node node3)
fi
controller test
node node1
node node2
wait
"""


@dataclass(frozen=True)
class Peculiarities:
    """How a cluster differs from the usual one. `tests/support/sites.py` works these out."""

    setup: str = ""
    """Shell lines that root runs in the cluster's folder and namespaces, before any daemon."""
    node_setup: str = ""
    """The same, in each compute node's own mount namespace."""
    wrapper: tuple = ()
    """Goes before the daemons, and before each command on the login node."""
    memory: str = MEMORY_UNLIMITED


class Cluster:
    """The cluster `test`, with two nodes. With accounting, there is also `other`, with one."""

    def __init__(self, folder, store, driver, version, *, accounting, peculiarities=None):
        need("ip", "ss", "ps", "pgrep", install="iproute2 procps")
        if os.getuid():
            pytest.skip("starting Slurm's daemons needs root")
        self.folder, self.version, self.accounting = folder, version, accounting
        self._peculiarities = peculiarities or Peculiarities()
        packages = PACKAGES + ACCOUNTING_PACKAGES if accounting else PACKAGES
        with alone(store / f"slurm-{version}") as tree:
            if not tree.exists():
                debian.extract(RELEASES[version], packages, tree)
                for program in tree.glob("usr/sbin/*-wlm"):  # Debian's scripts make these links
                    program.with_name(program.stem.removesuffix("-wlm")).symlink_to(program.name)
        self._configure()
        # A site's Slurm in /usr/bin takes that folder off PATH, and so these programs too.
        (clients := folder / "bin").mkdir()
        for name in SLURM_CLIENTS:
            (clients / name).symlink_to(f"/usr/bin/{name}")
        self._settings = ["env", f'-SPATH="${{PATH}}:{clients}"', f"SLURM_CONF={folder}/slurm.conf"]
        # Each of these clusters is called `test`, so each needs its own history of jobs.
        self._settings.append(f"XDG_STATE_HOME={folder}/user-state")
        namespaces = ["unshare", "--net", "--uts", "--pid", "--kill-child", "--mount-proc"]
        init = [*driver.node, *self._peculiarities.wrapper, "sh", "-c", INIT, tree]
        with open(folder / "daemons.log", "w") as log:
            self._parent = subprocess.Popen(
                [*self._settings, *namespaces, *init],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _configure(self):
        common = COMMON + ACCOUNTING if self.accounting else COMMON
        gpus = f"NodeName=node[1-2] Name=gpu Type=sim File={self.folder}/gpu[0-1]\n"
        # slurmd loads a cgroup plugin even if nothing uses it. Naming one skips detection.
        cgroup = f"CgroupPlugin={'disabled' if self.version >= '24.05' else 'cgroup/v1'}\n"
        peculiar = self._peculiarities
        files = {
            "setup.sh": peculiar.setup,
            "node-setup.sh": peculiar.node_setup,
            "slurm.conf": common.format(folder=self.folder, name="test") + peculiar.memory + MAIN,
            "gres.conf": gpus + "NodeName=node[1-2] Name=shard Count=8\n",
            "cgroup.conf": cgroup,
            "hosts": "127.0.0.1 localhost login\n"
            + "".join(f"127.0.0.1{n} node{n}\n" for n in "123"),
            "passwd": Path("/etc/passwd").read_text()
            + f"{USER}:x:{USER_ID}:65534::{self.folder}/home:/bin/bash\n",
            "munge.key": os.urandom(64).hex(),
        }
        if self.accounting:
            (self.folder / "other").mkdir()
            other = MEMORY_LIMITED.format(megabytes=1000) + OTHER
            files["other/slurm.conf"] = common.format(folder=self.folder, name="other") + other
            files["other/cgroup.conf"] = cgroup
            files["slurmdbd.conf"] = SLURMDBD.format(folder=self.folder)
        for name, text in files.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o600 if name in ("munge.key", "slurmdbd.conf") else 0o644)

    @property
    def _init(self):
        pid = self._parent.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def login(self, cwd, *, online=False):
        """Goes before a command, to run it on the login node.

        One that is `online` has this machine's network, and so cannot reach Slurm.
        """
        spaces = ["--mount", "--pid", "--uts", *([] if online else ["--net"])]
        enter = ["nsenter", f"--target={self._init}", *spaces, *self._peculiarities.wrapper]
        return [*self._settings, *enter, "env", "-C", cwd]

    def run(self, *command, cwd="/", **options):
        return run(*self.login(cwd), *command, **options)

    @contextmanager
    def network(self):
        """Puts this thread on the cluster's network, where an ssh tunnel would come out."""
        setns = ctypes.CDLL(None).setns
        with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{self._init}/ns/net") as its:
            assert setns(its.fileno(), 0) == 0
            try:
                yield
            finally:
                assert setns(ours.fileno(), 0) == 0

    def wait_until_up(self):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and self._parent.poll() is None:
            time.sleep(0.3)
            if (self.folder / "test.pid").exists() and self._nodes_are_idle():
                assert f" {self.version}." in self.run("sbatch", "--version").stdout
                return
        pytest.fail(f"Slurm did not start:\n{(self.folder / 'daemons.log').read_text()}")

    def _nodes_are_idle(self):
        command = ["sinfo", "--noheader", "--partition=main", "--states=idle", "--format=%N"]
        if self.accounting:
            command.append("--clusters=all")
        idle = self.run(*command, status=None).stdout.split()
        return "node[1-2]" in idle and ("node3" in idle or not self.accounting)

    @contextmanager
    def controller_down(self):
        down = self.folder / "test.down"
        down.touch()
        try:
            self.run("scontrol", "shutdown", "slurmctld")
            yield
        finally:
            down.unlink()
            until(lambda: "is UP" in self.run("scontrol", "ping", status=None).stdout)

    def stop(self):
        if self._parent.poll() is None:
            os.kill(self._init, signal.SIGKILL)
        self._parent.wait()


@contextmanager
def running(folder, store, driver, version, **options):
    folder.mkdir(exist_ok=True)
    cluster = Cluster(folder, store, driver, version, **options)
    try:
        cluster.wait_until_up()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture(scope="session")
def cluster(big, store, driver):
    """Slurm 24.11, with accounting."""
    with running(big / "slurm", store, driver, "24.11", accounting=True) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def old_cluster(big, store, driver):
    """Slurm 22.05, with no accounting."""
    with running(big / "old-slurm", store, driver, "22.05", accounting=False) as cluster:
        yield cluster


@pytest.fixture(params=["cluster", "old_cluster"])
def any_cluster(request):
    return request.getfixturevalue(request.param)


def unwatched(log):
    """A sound job's log, without the watcher's first line and its summary."""
    return re.sub(r"(?m)^watch\| Samples: .*\n|\n(watch\| .*\n)+\Z", "", log)


@pytest.fixture
def submit(cluster, scratch):
    def submit(*arguments, cwd=scratch, on=cluster, **options):
        """The job's log, at the path that `submit` printed."""
        result = on.run(*TFCONTAINER, "submit", "--wait", *arguments, cwd=cwd, **options)
        return Path(re.search(r"^Log: (.*)", result.stdout, re.MULTILINE)[1]).read_text()

    return submit
