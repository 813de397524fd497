"""Where the optimizer's state lives: whole on every replica, or divided among them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import TrainParams
from asrkit.core._train_params import shards_optimizer
from asrkit.runner.cluster._devices import Replicas
from asrkit.runner.train._groups import WeightGroups
from asrkit.runner.train._optimizer import checkpoint_variables, initial_state


class Shard(NamedTuple):
    """Weights, with their slots and averages, that one replica updates or that each one does."""

    weights: dict[str, tf.Variable]
    state: dict[str, tf.Variable]
    owner: int | None  # The replica's number, or None for each.


class OptimizerState:
    """This host's part of the slots and averages.

    A shard has whole weights, so that any update rule works, and Muon sees whole matrices.
    """

    def __init__(
        self,
        p: TrainParams,
        groups: WeightGroups,
        weights: Mapping[str, tf.Variable],
        replicas: Replicas,
    ) -> None:
        self._replicas, count = replicas, replicas.hosts * replicas.devices
        self._homes: dict[str, tuple[int, tf.TensorSpec]] = {}  # The host of each sharded variable.
        if not shards_optimizer(p) or count == 1:
            values = initial_state(p, groups, weights)
            state = {name: replicas.mirrored_variable(value) for name, value in values}
            self.shards = [Shard(dict(weights), state, None)]
        elif replicas.kind == "TPU":
            raise UserError("train.shard_optimizer is not for a TPU, whose cores run one program")
        else:
            owners = _owners(p, groups, weights, count)
            parts = [{k: v for k, v in weights.items() if owners[k] == x} for x in range(count)]
            shards = [self._shard(p, groups, part, owner) for owner, part in enumerate(parts)]
            self.shards = shards[replicas.host * replicas.devices :][: replicas.devices]
        own = {name: each for shard in self.shards for name, each in shard.state.items()}
        elsewhere = self._homes.keys() - own.keys()
        named = checkpoint_variables(p, weights, own).items()
        self.variables = {name: each for name, each in named if name not in elsewhere}

    def _shard(
        self, p: TrainParams, groups: WeightGroups, weights: dict[str, tf.Variable], owner: int
    ) -> Shard:
        """Returns a replica's shard. That of another host's replica has no state."""
        (host, place), state = divmod(owner, self._replicas.devices), {}
        for name, value in initial_state(p, groups, weights):
            self._homes[name] = host, tf.TensorSpec.from_tensor(value)
            if host == self._replicas.host:
                with tf.device(self._replicas.device_names[place]):
                    state[name] = tf.Variable(value, trainable=False)
        return Shard(weights, state, owner)

    def whole(self) -> dict[str, Any]:
        """Returns all that a checkpoint holds, on the first host. Every host must call this."""
        found: dict[str, Any] = dict(self.variables)
        for name, (host, spec) in self._homes.items():
            if host:
                is_own = host == self._replicas.host
                blank = np.zeros(spec.shape, spec.dtype.as_numpy_dtype)
                value = self._replicas.from_host(host, found[name].numpy() if is_own else blank)
                if self._replicas.host == 0:
                    found[name] = value
        return found


def _owners(
    p: TrainParams, groups: WeightGroups, weights: Mapping[str, tf.Variable], count: int
) -> dict[str, int]:
    """Gives each weight, those with most state first, to the replica that has least so far."""
    sizes = {
        name: sum(x.shape.num_elements() for _, x in initial_state(p, groups, {name: weight}))
        for name, weight in weights.items()
    }
    # What a layer assigns to differs between replicas, and checkpoints hold the first one's.
    owners = {name: 0 for name, weight in weights.items() if not weight.trainable}
    loads = np.zeros(count, np.int64)
    for name in sorted(sizes, key=lambda name: (name not in owners, -sizes[name])):
        loads[owners.setdefault(name, int(loads.argmin()))] += sizes[name]
    return owners
