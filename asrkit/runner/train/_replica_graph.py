"""Graphs that run on every replica, with parts that XLA compiles."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import RunParams
from asrkit.core._program import Program, explaining_damaged_cache
from asrkit.core._train_params import is_deterministic
from asrkit.runner.cluster._devices import Replicas


def uses_xla(p: RunParams, replicas: Replicas) -> bool:
    """Returns whether XLA compiles the step."""
    if replicas.kind == "TPU" and p.train.xla is False:
        raise UserError("train.xla is False, but a TPU runs nothing else")
    return replicas.kind != "CPU" if p.train.xla is None else p.train.xla


def replica_number() -> int:
    """Returns the number, among those of all hosts, of the replica that is being traced."""
    return int(tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group))


class ReplicaGraphs:
    """Makes a step's graphs and their programs.

    The first time that a graph gets some shapes, the host's first replica runs each program before
    the others. They then find it in XLA's cache, and do not all compile it at once.
    """

    def __init__(self, p: RunParams, replicas: Replicas) -> None:
        self._replicas, self._variant = replicas, f"deterministic: {is_deterministic(p.train)}"
        self.compiles = uses_xla(p, replicas) and replicas.kind != "TPU"  # It takes whole graphs.
        self._takes_turns = False  # In the graph that is being traced.

    def program(
        self, function: Callable[..., Any], variables: Iterable[tf.Variable]
    ) -> Callable[..., Any]:
        """Returns `function` for a replica to call. It must not communicate with the others."""
        if not self.compiles:
            return function
        program = Program(function, variables, self._variant)

        def call(*arguments: Any) -> Any:
            if not self._takes_turns:
                return program(*arguments)
            is_first = replica_number() % self._replicas.devices == 0
            return program(*arguments, leads=is_first, follows=not is_first)

        return call

    def graph(self, function: Callable[..., Any], *signature: Any) -> Callable[..., Any]:
        """Returns a function that calls `strategy.run` as a graph."""
        # A TPU would pad a shape that is unknown when traced.
        specs = None if self._replicas.kind == "TPU" else signature

        @functools.cache
        def traced(takes_turns: bool) -> Any:
            def work(*arguments: Any) -> Any:
                self._takes_turns = takes_turns
                return function(*arguments)

            return tf.function(work, input_signature=specs, autograph=False)

        if not self.compiles:
            return traced(False)
        seen = set()

        def call(*arguments: Any) -> Any:
            shapes = tuple(tuple(each.shape) for each in tf.nest.flatten(arguments))
            with explaining_damaged_cache():
                result = traced(self._replicas.devices > 1 and shapes not in seen)(*arguments)
            seen.add(shapes)
            return result

        return call
