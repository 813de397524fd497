"""The devices that the flags ask for, and the tf.distribute strategy over them."""

import importlib.metadata
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from asrkit._base.errors import RunError, UserError
from asrkit.runner.cluster._spec import Cluster

_HOST_GROUP = 2**30  # Far above the keys that the strategy counts up from 1.


class Devices(NamedTuple):
    """Those of this process."""

    kind: str = "CPU"  # Or "GPU", or "TPU".
    names: tuple[str, ...] = ("CPU:0",)
    description: str = "the CPU"
    tpu: str | None = None


def choose_devices(
    kind: str | None, gpus: int | None, cpus: int | None, tpu: str | None
) -> Devices:
    """Hides the others. It must come before TensorFlow runs anything."""
    on_cpu, on_gpu = kind == "cpu" or bool(cpus), kind == "gpu" or bool(gpus)
    on_cpu |= gpus == 0 and tpu is None
    if on_cpu + on_gpu + (tpu is not None) > 1:
        raise UserError(
            "--run_locally, --worker_cpus, --worker_gpus and --tpu ask for different kinds of "
            "device. Choose one kind."
        )
    if tpu is not None:
        _require_tensorflow_for_tpus()
        return Devices("TPU", (), f"the TPU {tpu}", tpu)
    visible = tf.config.list_physical_devices("GPU")
    if on_gpu and len(visible) < (gpus or 1):
        flag = f"--worker_gpus={gpus}" if gpus else "--run_locally=gpu"
        advice = "" if visible else ". Is there a driver, and is asrkit's extra [gpu] installed?"
        raise UserError(f"{flag}, but TensorFlow sees {len(visible) or 'no'} GPU{advice}")
    chosen = [] if on_cpu else visible[:gpus]
    if visible:
        tf.config.set_visible_devices(chosen, "GPU")
    return _use_gpus(chosen) if chosen else _use_cpus(cpus or 1)


def _require_tensorflow_for_tpus() -> None:
    """Before any search for a TPU, which asks the cloud's metadata service."""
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


def _use_gpus(gpus: Sequence[Any]) -> Devices:
    names, models = tuple(f"GPU:{number}" for number in range(len(gpus))), []
    for name, gpu in zip(names, gpus, strict=True):
        tf.config.experimental.set_memory_growth(gpu, True)  # Leaves room for an evaler.
        model = tf.config.experimental.get_device_details(gpu).get("device_name", "unknown")
        models.append(f"{name} ({model})")
    return Devices("GPU", names, ", ".join(models))


def _use_cpus(count: int) -> Devices:
    if count == 1:
        return Devices()
    logical = [tf.config.LogicalDeviceConfiguration()] * count
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    names = tuple(f"CPU:{number}" for number in range(count))
    return Devices("CPU", names, f"{count} logical CPUs ({', '.join(names)})")


class Replicas:
    """The copies of the model that take each step together."""

    def __init__(self, devices: Devices, cluster: Cluster | None = None) -> None:
        """`cluster` is a synchronous one. Its port opens here, but no peer is waited for."""
        self.host, self.hosts = (cluster.task, len(cluster.workers)) if cluster else (0, 1)
        self.kind = devices.kind
        if cluster:
            self.strategy = _multi_worker(devices, cluster)
        elif devices.tpu is not None:
            self.strategy = _tpu(devices.tpu)
        elif len(devices.names) > 1:
            self.strategy = tf.distribute.MirroredStrategy(devices.names)
        else:
            self.strategy = tf.distribute.get_strategy()
        self.devices: int = self.strategy.num_replicas_in_sync // self.hosts  # On each host.

    def gather(self, values: ArrayLike) -> NDArray[np.float64]:
        """Every host's values, in order. It waits for them all."""
        table = np.zeros([self.hosts, *np.shape(values)])
        table[self.host] = values
        if self.hosts == 1:
            return table
        # Between the hosts' CPUs, so that it works before their devices are known to match.
        with tf.device(f"/job:worker/task:{self.host}/device:CPU:0"):
            sums = tf.raw_ops.CollectiveReduceV2(
                input=tf.constant(table.ravel()),
                group_size=self.hosts,
                group_key=_HOST_GROUP,
                instance_key=_HOST_GROUP + table.size,  # A key is for one shape.
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            )
        return sums.numpy().reshape(table.shape)


def _multi_worker(devices: Devices, cluster: Cluster) -> Any:
    from tensorflow.python.distribute.collective_all_reduce_strategy import (
        CollectiveAllReduceExtended,
    )
    from tensorflow.python.eager import context

    if devices.tpu is not None:
        raise UserError("--tpu takes no cluster: one process drives all of a TPU's hosts")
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
    return tf.distribute.MultiWorkerMirroredStrategy(resolver)


def _tpu(name: str) -> Any:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
        # The input's ops are loaded in this process only, so it stays the default device.
        tf.config.experimental_connect_to_cluster(resolver, make_master_device_default=False)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except (tf.errors.NotFoundError, ValueError) as error:
        raise UserError(f"--tpu={name}: there is no such TPU ({error})") from None
    except (tf.errors.OpError, RuntimeError) as error:
        raise RunError(f"--tpu={name}: cannot start the TPU ({error})") from None
