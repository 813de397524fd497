"""Reads a cluster from --cluster_spec, TF_CONFIG or SLURM, without importing TensorFlow."""

import ipaddress
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from asrkit._base.errors import UserError, suggest

_ROLES = ("chief", "worker", "ps", "evaluator")
_EXAMPLE = "worker=host:port,host:port@ps=host:port"


class Cluster(NamedTuple):
    """A run's processes as host:port, and this one's place. With servers, it is asynchronous."""

    workers: tuple[str, ...]
    servers: tuple[str, ...]
    role: str  # Of this process: "worker", "ps" or "evaluator".
    task: int
    has_evaluator: bool = False
    shares_gpus: bool = False  # Whether the workers of a host all see the same GPUs.

    @property
    def address(self) -> str:
        """This process's host:port."""
        return (self.servers if self.role == "ps" else self.workers)[self.task]

    @property
    def leads(self) -> bool:
        """Whether this process sets the run up and writes its checkpoints."""
        return self.task == 0 and self.role == ("ps" if self.servers else "worker")

    @property
    def listens(self) -> bool:
        """Whether this process opens a port. Asynchronous workers are only clients."""
        return self.role == ("ps" if self.servers else "worker")

    @property
    def is_local(self) -> bool:
        """Whether every address is on this machine's loopback interface."""
        return all(loopback_of(each) for each in self.workers + self.servers)

    def own_gpus(self, visible: Sequence[Any]) -> list[Any]:
        """Returns this process's part of the GPUs that it sees."""
        if not (self.shares_gpus and self.role == "worker" and visible):
            return list(visible)
        host, _ = host_and_port(self.address)
        neighbours = [each for each in self.workers if host_and_port(each)[0] == host]
        count = max(len(visible) // len(neighbours), 1)
        first = neighbours.index(self.address) * count % len(visible)
        return list(visible[first : first + count])

    def describe(self) -> str:
        """Returns this process's place for messages, such as "worker 0 of 2"."""
        count = len(self.servers if self.role == "ps" else self.workers)
        return f"{self.role} {self.task} of {count}"


def host_and_port(address: str) -> tuple[str, int]:
    """Splits host:port, and drops the brackets of an IPv6 host."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def loopback_of(address: str) -> str | None:
    """Returns the IP address of host:port if the host is a loopback one, and otherwise None."""
    host, _ = host_and_port(address)
    try:
        return host if ipaddress.ip_address(host).is_loopback else None
    except ValueError:
        return "127.0.0.1" if host.lower() == "localhost" else None


def find_cluster(
    spec: str | None, task: int | None, is_server: bool, mode: str, environment: Mapping[str, str]
) -> Cluster | None:
    """Returns this process's cluster, or None if it trains alone. `is_server` means --job=ps."""
    if spec is not None:
        source, roles, role, index = "--cluster_spec", _from_flag(spec), "worker", 0
    elif environment.get("TF_CONFIG", "").strip() not in ("", "{}"):
        source, (roles, role, index) = "TF_CONFIG", _from_tf_config(environment["TF_CONFIG"])
    elif environment.get("SLURM_STEP_NUM_TASKS", "1") != "1":  # Only srun sets it.
        source, (roles, role, index) = "SLURM", _from_slurm(environment, mode == "async")
    elif mode == "async" or is_server or task:
        flag = "--mode=async" if mode == "async" else "--job=ps" if is_server else f"--task={task}"
        raise UserError(f"{flag} needs a cluster: --cluster_spec={_EXAMPLE}, TF_CONFIG or srun")
    else:
        return None
    _check(source, roles, mode)
    role, index = "ps" if is_server else role, index if task is None else task
    if role not in _ROLES:
        raise UserError(f"{source}: there is no task type {role!r}. {suggest(role, _ROLES)}")
    if role != "evaluator" and index not in range(count := len(roles.get(role, ()))):
        raise UserError(f"this process is {role} {index}, but {source} lists {count}, from 0")
    chief = roles.get("chief", [])
    cluster = Cluster(
        workers=(*chief, *roles.get("worker", ())),
        servers=tuple(roles.get("ps", ())),
        role="worker" if role == "chief" else role,
        task=index + len(chief) * (role == "worker"),
        has_evaluator="evaluator" in roles,
        shares_gpus=source == "SLURM" and not _slurm_binds_gpus(environment),
    )
    return cluster if len(cluster.workers + cluster.servers) > 1 or role == "evaluator" else None


def _check(source: str, roles: Mapping[str, Sequence[str]], mode: str) -> None:
    """Refuses unknown roles, malformed or repeated addresses, and roles that do not fit `mode`."""
    for role in roles.keys() - _ROLES:
        raise UserError(f"{source}: a cluster has no job {role!r}. {suggest(role, _ROLES)}")
    addresses = [each for role in roles.values() for each in role]
    for address in addresses:
        port = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-f:]+\]):([0-9]{1,5})", address, re.ASCII | re.I)
        if not port or not 0 < int(port[1]) < 2**16:
            raise UserError(f"{source}: {address!r} is not host:port")
        if addresses.count(address) > 1:
            raise UserError(f"{source} lists {address} twice. Each task needs its own port.")
    if not (roles.get("worker") or roles.get("chief")):
        raise UserError(f"{source} lists no worker")
    if bool(roles.get("ps")) != (mode == "async"):
        raise UserError(
            f"--mode=async needs a ps in {source}"
            if mode == "async"
            else f"{source} lists a ps, which only --mode=async uses"
        )


def _from_flag(spec: str) -> dict[str, list[str]]:
    """Returns the addresses of each role in --cluster_spec."""
    roles: dict[str, list[str]] = {}
    for part in spec.split("@"):
        role, equals, addresses = part.partition("=")
        if not equals:
            raise UserError(f"--cluster_spec must look like {_EXAMPLE}, but has {part!r}")
        roles.setdefault(role.strip(), []).extend(each.strip() for each in addresses.split(","))
    return roles


def _from_tf_config(text: str) -> tuple[dict[str, list[str]], str, int]:
    """Returns the addresses of each role in TF_CONFIG, and this process's role and index."""
    try:
        config: Any = json.loads(text)
        roles = {role: [each.strip() for each in them] for role, them in config["cluster"].items()}
        task = config.get("task", {})
        role = str(task.get("type", "worker"))
        if "master" in roles and "chief" not in roles:  # Its older name.
            roles["chief"], role = roles.pop("master"), "chief" if role == "master" else role
        return roles, role, int(task.get("index", 0))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            'TF_CONFIG must look like {"cluster": {"worker": ["host:port", ...]}, "task": '
            f'{{"type": "worker", "index": 0}}}}, but is {text} ({error!r})'
        ) from None


def _from_slurm(
    environment: Mapping[str, str], with_server: bool
) -> tuple[dict[str, list[str]], str, int]:
    """Returns the addresses of each role under srun, and this process's role and index.

    Tasks are numbered node by node, whatever ranks `srun --distribution` has given them.
    """
    try:
        nodes = _host_list(environment["SLURM_STEP_NODELIST"])
        counts = []
        for group in environment["SLURM_STEP_TASKS_PER_NODE"].split(","):  # Such as 2(x3),1.
            count, _, repeats = group.rstrip(")").partition("(x")
            counts += [int(count)] * int(repeats or 1)
        # Below the range that Linux hands out, and different for jobs that share a node.
        port = 20000 + 16 * (int(environment["SLURM_JOB_ID"]) % 750)
        rank = int(environment["SLURM_PROCID"])
        if "SLURM_NODEID" in environment:
            before = sum(counts[: int(environment["SLURM_NODEID"])])
            rank = before + int(environment["SLURM_LOCALID"])
        addresses = [
            f"{node if len(nodes) > 1 else 'localhost'}:{port + offset}"
            for node, count in zip(nodes, counts, strict=True)
            for offset in range(count)
        ]
    except (KeyError, ValueError) as error:
        raise UserError(f"cannot read SLURM's variables ({error!r}). Use --cluster_spec.") from None
    if not with_server:
        return {"worker": addresses}, "worker", rank
    roles = {"ps": addresses[:1], "worker": addresses[1:]}
    return (roles, "worker", rank - 1) if rank else (roles, "ps", 0)


def _slurm_binds_gpus(environment: Mapping[str, str]) -> bool:
    """Returns whether srun shows each task only its own GPUs."""
    binding = environment.get("SLURM_GPU_BIND", "") + environment.get("SLURM_TRES_BIND", "")
    if "none" in binding:
        return False
    asked = "SLURM_GPUS_PER_TASK" in environment or "SLURM_GPU_BIND" in environment
    return asked or "gpu" in binding + environment.get("SLURM_TRES_PER_TASK", "")


def _host_list(text: str) -> list[str]:
    """Expands gpu[01-03,07],login to its five names."""
    names = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        pieces = re.split(r"\[(.*?)\]", pattern)  # Every other one was in brackets.
        choices = [_expand_ranges(each) if at % 2 else [each] for at, each in enumerate(pieces)]
        names += ["".join(each) for each in itertools.product(*choices)]
    return names


def _expand_ranges(ranges: str) -> list[str]:
    """Expands 01-03,07 to its four numbers, with their leading zeros."""
    numbers = []
    for first, _, last in (each.partition("-") for each in ranges.split(",")):
        numbers += [str(n).zfill(len(first)) for n in range(int(first), int(last or first) + 1)]
    return numbers
