"""A real two-node Slurm on this machine.

It lives in private network, mount and process namespaces: no port is open to the outside, and
ending its first process ends every daemon and job.
"""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.commands import need, run

CONFIGURATION = """\
ClusterName=test
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge/socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
KillWait=10
MinJobAge=3600
GresTypes=gpu
NodeName=node1 NodeAddr=127.0.0.11 Port=6821 CPUs=8 RealMemory=8000 Gres=gpu:sim:2 Features=fast
NodeName=node2 NodeAddr=127.0.0.12 Port=6822 CPUs=8 RealMemory=8000 Gres=gpu:sim:2
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=short Nodes=ALL MaxTime=10 State=UP
PartitionName=paused Nodes=ALL State=DOWN
"""

INIT = """\
set -e
hostname login
mount --bind hosts /etc/hosts
ip link set lo up
# Slurm resolves names with AI_ADDRCONFIG, which fails if 127.0.0.1 is the only address.
ip address add 127.0.0.11/8 dev lo
ip address add 127.0.0.12/8 dev lo
# Slurm wants a device file for each GPU. These are copies of /dev/null.
mknod -m 666 gpu0 c 1 3
mknod -m 666 gpu1 c 1 3
# Each host has its own munged: one would take a step's second use of its credential for a replay.
start() {
    unshare --uts --mount sh -ec 'hostname "$0"; mkdir -p "munge-$0"; mount --bind "munge-$0" munge
        munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge/socket" \\
            --pid-file="$PWD/munge/pid" --seed-file="$PWD/munge/seed" --log-file="$PWD/munge/log"
        exec "$@"' "$@" &
}
mkdir munge munge-login
mount --bind munge-login munge
start login slurmctld -D -c
start node1 slurmd -D -N node1
start node2 slurmd -D -N node2
wait
"""


class Cluster:
    def __init__(self, folder, driver):
        need(
            *("slurmctld", "slurmd", "sbatch", "munged", "ip", "nsenter"),
            install="slurmctld slurmd slurm-client munge iproute2",
        )
        if os.getuid():
            pytest.skip("starting Slurm's daemons needs root")
        self.folder = folder
        self._configure()
        self._settings = ["env", f"SLURM_CONF={folder}/slurm.conf"]
        namespaces = ["unshare", "--net", "--uts", "--pid", "--kill-child", "--mount-proc"]
        with open(folder / "daemons.log", "w") as log:
            self._parent = subprocess.Popen(
                [*self._settings, *namespaces, *driver.node, "sh", "-c", INIT],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _configure(self):
        files = {
            "slurm.conf": CONFIGURATION.format(folder=self.folder),
            "gres.conf": f"NodeName=node[1-2] Name=gpu Type=sim File={self.folder}/gpu[0-1]\n",
            # slurmd loads a cgroup plugin even if nothing uses it. Naming one skips detection.
            "cgroup.conf": "CgroupPlugin=cgroup/v1\n",
            "hosts": "127.0.0.1 localhost login\n127.0.0.11 node1\n127.0.0.12 node2\n",
            "munge.key": os.urandom(64).hex(),
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
        (self.folder / "munge.key").chmod(0o600)
        (self.folder / "state").mkdir()

    @property
    def _init(self):
        pid = self._parent.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def login(self, cwd):
        """Goes before a command, to run it on the login node."""
        spaces = ["--net", "--mount", "--pid", "--uts"]
        return [*self._settings, "nsenter", f"--target={self._init}", *spaces, "env", "-C", cwd]

    def run(self, *command, cwd="/", **options):
        return run(*self.login(cwd), *command, **options)

    def wait_until_up(self):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and self._parent.poll() is None:
            time.sleep(0.3)
            if (self.folder / "slurmctld.pid").exists():
                idle = self.run("sinfo", "-h", "-pmain", "-tidle", "-o%D", status=None)
                if idle.stdout.strip() == "2":
                    return
        pytest.fail(f"Slurm did not start:\n{(self.folder / 'daemons.log').read_text()}")

    def stop(self):
        if self._parent.poll() is None:
            os.kill(self._init, signal.SIGKILL)
        self._parent.wait()


@pytest.fixture(scope="session")
def cluster(big, driver):
    (big / "slurm").mkdir()
    cluster = Cluster(big / "slurm", driver)
    try:
        cluster.wait_until_up()
        yield cluster
    finally:
        cluster.stop()
