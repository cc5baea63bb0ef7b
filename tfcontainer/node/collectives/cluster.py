"""The one reader of TF_CONFIG, which names a job's tasks and says which of them this is."""

from __future__ import annotations

import json
import os
from typing import NamedTuple


class Cluster(NamedTuple):
    """The job's tasks, and this process's place among them."""

    roles: dict[str, list[str]]
    """The HOST:PORT of each task, by its role: chief, worker, ps or evaluator."""
    role: str
    """Empty if TF_CONFIG does not say which task this is."""
    number: int
    """This task's index among those of its role."""

    @classmethod
    def from_environment(cls) -> Cluster | None:
        """Returns None if TF_CONFIG is unset or unsound. TensorFlow then says why."""
        try:
            config = json.loads(os.environ["TF_CONFIG"])
            roles = {role: list(tasks) for role, tasks in config.get("cluster", {}).items()}
            task = config.get("task", {"type": ""})
            role = task.get("type", _first_role(roles))
            cluster = cls(roles, str(role), int(task.get("index", 0)))
            ports = [host_and_port(address)[1] for address in cluster.addresses]
        except (LookupError, ValueError, TypeError, AttributeError):
            return None
        return cluster if all(0 < port < 65536 for port in ports) else None

    @property
    def is_chief(self) -> bool:
        return self.role == _first_role(self.roles) and self.number == 0

    @property
    def addresses(self) -> list[str]:
        """Of the tasks of every role."""
        return [address for tasks in self.roles.values() for address in tasks]

    @property
    def size(self) -> int:
        return len(self.addresses)

    @property
    def own_address(self) -> str | None:
        """None for a task that is not listed, as an evaluator need not be."""
        tasks = self.roles.get(self.role, [])
        return tasks[self.number] if 0 <= self.number < len(tasks) else None

    @property
    def workers(self) -> list[str]:
        """The addresses of the tasks that train, with the chief's first."""
        return [*self.roles.get("chief", []), *self.roles.get("worker", [])]

    @property
    def rank(self) -> int | None:
        """This task's index in `workers`, or None if it is not one."""
        if self.role not in ("chief", "worker") or not self.own_address:
            return None
        return self.workers.index(self.own_address)


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _first_role(roles: dict[str, list[str]]) -> str:
    return "chief" if "chief" in roles else "worker"
