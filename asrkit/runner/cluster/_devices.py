"""The devices that the flags ask for, and the tf.distribute strategy over them."""

import contextlib
import importlib.metadata
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from asrkit._base.errors import RunError, UserError
from asrkit._base.parallel import cores
from asrkit.core import _gpus
from asrkit.runner.cluster._spec import Cluster

_HOST_GROUP = 2**30  # Far above the keys that the strategy counts up from 1.
_BROADCAST_TYPES = (tf.bool, tf.float16, tf.float32, tf.float64, tf.int32, tf.int64)


class Devices(NamedTuple):
    """The devices that this process trains on."""

    kind: str = "CPU"  # Or "GPU", or "TPU".
    names: tuple[str, ...] = ("CPU:0",)
    description: str = "the CPU"
    tpu: str | None = None


def choose_devices(
    kind: str | None,
    gpus: int | None,
    cpus: int | None,
    tpu: str | None,
    cluster: Cluster | None = None,
) -> Devices:
    """Returns the devices that the flags ask for, and hides the others from TensorFlow.

    It must be called before TensorFlow runs anything.
    """
    on_cpu, on_gpu = kind == "cpu" or bool(cpus), kind == "gpu" or bool(gpus)
    on_cpu |= gpus == 0 and tpu is None
    if on_cpu + on_gpu + (tpu is not None) > 1:
        raise UserError(
            "--run_locally, --worker_cpus, --worker_gpus and --tpu ask for different kinds of "
            "device. Choose one kind."
        )
    if tpu is not None:
        _require_tensorflow_for_tpus()
        _refuse_pod(tpu)
        return Devices("TPU", (), f"the TPU {tpu}", tpu)
    visible = tf.config.list_physical_devices("GPU")
    if not on_cpu and (problem := _gpus.card_problem()):
        raise UserError(f"{problem} To train on the CPU, give --run_locally=cpu.")
    visible = cluster.own_gpus(visible) if cluster else visible
    if on_gpu and len(visible) < (gpus or 1):
        flag = f"--worker_gpus={gpus}" if gpus else "--run_locally=gpu"
        advice = "" if visible else ". Is there a driver, and is asrkit's extra [gpu] installed?"
        raise UserError(f"{flag}, but TensorFlow sees {len(visible) or 'no'} GPU{advice}")
    chosen = [] if on_cpu else visible[:gpus]
    try:
        _gpus.use_only(chosen)
        names = tuple(f"GPU:{number}" for number in range(len(chosen)))
        return Devices("GPU", names, _gpus.describe(chosen)) if chosen else _use_cpus(cpus or 1)
    except RuntimeError:
        raise UserError(
            "TensorFlow has run something in this process already, so its devices can no longer be "
            "chosen. Leave that argument out, or start Python again and call asrkit.train first."
        ) from None


def _require_tensorflow_for_tpus() -> None:
    """Refuses a TensorFlow without TPU support, before anything asks the cloud for a TPU."""
    try:
        package = importlib.metadata.distribution("tensorflow-tpu")
    except importlib.metadata.PackageNotFoundError:
        raise UserError(
            "--tpu: this TensorFlow has no TPU support. Install asrkit's extra [tpu]."
        ) from None
    for file in package.files or ():
        if file.name.startswith("libtensorflow_cc") and file.size != os.path.getsize(file.locate()):
            raise UserError(
                "--tpu: the package tensorflow has overwritten tensorflow-tpu. Run: "
                f"pip install --force-reinstall --no-deps tensorflow-tpu=={package.version}"
            )


def _refuse_pod(name: str) -> None:
    if name != "local" or "," in os.environ.get("TPU_WORKER_HOSTNAMES", ""):
        raise UserError(
            f"--tpu={name}: asrkit trains only on the TPU of this one host. Other hosts would have "
            "to fetch every batch from this process, which they cannot reach. Run on a TPU VM of "
            "one host, with --tpu=local."
        )


def _use_cpus(count: int) -> Devices:
    if count == 1:
        return Devices()
    # XLA's FFT makes a thread of this pool wait for the others, so one must be left for the work.
    if count >= (tf.config.threading.get_intra_op_parallelism_threads() or cores()):
        tf.config.threading.set_intra_op_parallelism_threads(count + 1)
    logical = [tf.config.LogicalDeviceConfiguration()] * count
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    names = tuple(f"CPU:{number}" for number in range(count))
    return Devices("CPU", names, f"{count} logical CPUs ({', '.join(names)})")


class Replicas:
    """The copies of the model that take each step together."""

    def __init__(self, devices: Devices, cluster: Cluster | None = None) -> None:
        """Builds the strategy. In a synchronous `cluster` it opens the port, and awaits no peer."""
        self.host, self.hosts = (cluster.task, len(cluster.workers)) if cluster else (0, 1)
        self.kind, self._keys = devices.kind, dict[int, int]()
        if cluster:
            self.strategy = _multi_worker_strategy(devices, cluster)
        elif devices.tpu is not None:
            self.strategy = _tpu_strategy(devices.tpu)
        elif len(devices.names) > 1:
            self.strategy = tf.distribute.MirroredStrategy(devices.names)
        else:
            self.strategy = tf.distribute.get_strategy()
        self.devices: int = self.strategy.num_replicas_in_sync // self.hosts  # On each host.
        self.device_names: Sequence[str] = devices.names
        if len(devices.names) > 1 or cluster:
            self.device_names = self.strategy.extended.worker_devices
        self.description = f"{self.hosts} x {devices.description}"

    @property
    def has_bfloat16(self) -> bool:
        """Whether the devices multiply in bfloat16 faster than in float32."""
        return self.kind == "TPU" or (self.kind == "GPU" and _gpus.have_bfloat16())

    def mirrored_variable(self, value: tf.Tensor) -> tf.Variable:
        """Returns a new variable with a copy on each replica. Every host must call this.

        All copies start at the first host's value. TensorFlow can send only some types between
        hosts, so for the others each host starts at its own.
        """

        def without_broadcast(create: Any, **arguments: Any) -> tf.Variable:
            return create(**arguments | {"initial_value": value})

        with contextlib.ExitStack() as scopes:
            if self.hosts > 1 and value.dtype not in _BROADCAST_TYPES:
                scopes.enter_context(tf.variable_creator_scope(without_broadcast))
            scopes.enter_context(self.strategy.scope())
            return tf.Variable(value, trainable=False)

    def gather(self, values: ArrayLike) -> NDArray[np.float64]:
        """Waits for every host's values, and returns them as [hosts, ...]."""
        table = np.zeros([self.hosts, *np.shape(values)])
        table[self.host] = values
        if self.hosts == 1:
            return table
        return self._summed(table.ravel(), _HOST_GROUP + table.size).reshape(table.shape)

    def from_host(self, host: int, value: NDArray[Any]) -> NDArray[Any]:
        """Returns one host's array on all. The others give any array of its shape and type."""
        data = value.tobytes() if host == self.host else bytes(value.nbytes)
        words = np.frombuffer(data + bytes(8 - len(data) % 8), np.int64)
        key = self._keys.setdefault(words.size, 3 * _HOST_GROUP // 2 + len(self._keys))
        return np.frombuffer(self._summed(words, key), value.dtype, value.size).reshape(value.shape)

    def _summed(self, vector: NDArray[Any], key: int) -> NDArray[Any]:
        """Adds up the hosts' vectors. A `key` is for one size and type."""
        # Between the hosts' CPUs, so that it works before their devices are known to match.
        with tf.device(f"/job:worker/task:{self.host}/device:CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=tf.constant(vector),
                group_size=self.hosts,
                group_key=_HOST_GROUP,
                instance_key=key,
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            ).numpy()


def _multi_worker_strategy(devices: Devices, cluster: Cluster) -> Any:
    from tensorflow.python.distribute.collective_all_reduce_strategy import (
        CollectiveAllReduceExtended,
    )
    from tensorflow.python.eager import context

    if devices.tpu is not None:
        raise UserError("--tpu takes no cluster: one process drives all of its cores")
    # `_health` takes the place of TensorFlow's two health checks, which have no public switch.
    context.context().configure_coordination_service("")
    CollectiveAllReduceExtended._enable_check_health = False
    # By itself it would use only the first of several logical CPUs.
    CollectiveAllReduceExtended._initialize_local_devices = lambda self, resolver, worker: (
        tuple(f"{worker}/device:{name}" for name in devices.names),
        devices.kind,
    )
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": list(cluster.workers)}),
        task_type="worker",
        task_id=cluster.task,
        num_accelerators={"GPU": len(devices.names) if devices.kind == "GPU" else 0},
        rpc_layer="grpc",
    )
    return tf.distribute.MultiWorkerMirroredStrategy(resolver, communication_for(devices))


def communication_for(devices: Devices) -> Any:
    """Returns the options of a reduction between hosts. By itself, it would never use NCCL."""
    kinds = tf.distribute.experimental.CommunicationImplementation
    kind = kinds.NCCL if devices.kind == "GPU" else kinds.AUTO
    return tf.distribute.experimental.CommunicationOptions(implementation=kind)


def _tpu_strategy(name: str) -> Any:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except (tf.errors.NotFoundError, ValueError) as error:
        raise UserError(
            f"--tpu={name}: there is no such TPU ({error}). A v5 or newer may need "
            "NEXT_PLUGGABLE_DEVICE_USE_C_API=true, and TF_PLUGGABLE_DEVICE_LIBRARY_PATH set to "
            "libtpu.so."
        ) from None
    except (tf.errors.OpError, RuntimeError) as error:
        raise RunError(f"--tpu={name}: cannot start the TPU ({error})") from None
