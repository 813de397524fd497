"""Functions that XLA compiles, traced once for all replicas and compiled once for all restarts."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from asrkit._base import xla_cache
from asrkit._base.errors import RunError
from asrkit.core import _gpus

_Attribute = tf.compat.v1.AttrValue


class Program:
    """A function for XLA, to be called in a graph, on any replica.

    A `tf.function` is traced anew for each replica, and has a serial number in its name, which is
    part of XLA's key for the compiled program. This one is traced for the first replica, takes
    the others' variables as arguments, and is named after its content.
    """

    def __init__(
        self, function: Callable[..., Any], variables: Iterable[tf.Variable] = (), variant: str = ""
    ) -> None:
        """`variables` are mirrored ones that it uses. `variant` has the compiler's settings."""
        self._function, self._variables, self._variant = function, list(variables), variant
        self._name = ""
        self._leader: list[tf.Tensor] = []

    def __call__(self, *arguments: Any, leads: bool = False, follows: bool = False) -> Any:
        """Adds a call to the graph. One that `follows` runs after the last one that `leads`."""
        if not self._name:
            self._trace(arguments)
        captured = [getattr(each, "handle", each) for each in self._captured]
        inputs = list(map(tf.convert_to_tensor, [*tf.nest.flatten(arguments), *captured]))
        specs = tf.nest.flatten(self._results)
        attributes = {
            "Tin": _types_of(inputs),
            "Tout": _types_of(specs),
            "f": _Attribute(func={"name": self._name}),
            "_XlaMustCompile": _Attribute(b=True),
        }
        with tf.control_dependencies(self._leader * follows):
            call = tf.compat.v1.get_default_graph().create_op(
                "StatefulPartitionedCall", inputs, [x.dtype for x in specs], attrs=attributes
            )
        for output, spec in zip(call.outputs, specs, strict=True):
            output.set_shape(spec.shape)
        if leads:
            self._leader = [call]
        return tf.nest.pack_sequence_as(self._results, call.outputs)

    def _trace(self, arguments: tuple[Any, ...]) -> None:
        function = tf.function(self._function, autograph=False, jit_compile=True)
        traced = function.get_concrete_function(*arguments)
        mirrored_of = tf.distribute.get_strategy().extended.value_container
        variables = [*self._variables, *map(mirrored_of, traced.variables)]
        by_handle = {id(each.handle): each for each in variables}
        self._captured = [by_handle.get(id(each), each) for each in traced.captured_inputs]
        self._results = tf.nest.map_structure(tf.TensorSpec.from_tensor, traced.structured_outputs)
        library = {x.signature.name: x for x in traced.graph.as_graph_def().library.function}
        own = type(traced.function_def)()
        own.CopyFrom(traced.function_def)
        card = _gpus.describe(tf.config.get_visible_devices("GPU")[:1])
        self._name = _registered(own, library, {}, f"{card} {self._variant}")


def _types_of(tensors: Iterable[Any]) -> Any:
    return _Attribute(list={"type": [each.dtype.as_datatype_enum for each in tensors]})


def _registered(function: Any, library: dict[str, Any], names: dict[str, str], salt: str) -> str:
    """Gives TensorFlow a function and those that it calls, for any device. Returns its new name."""
    if (old := function.signature.name) in names:
        return names[old]
    for place, argument in enumerate(function.signature.input_arg):
        if "redundant_placeholder" in argument.name:  # A loop's condition names it after itself.
            argument.name = f"unused_{place}"
    for node in function.node_def:
        node.device = ""
        node.attr.pop("_gradient_op_type", None)  # Another serial number.
        for attribute in node.attr.values():
            for called in [attribute.func, *attribute.list.func]:
                if called.name in library:
                    called.name = _registered(library[called.name], library, names, salt)
    function.signature.name = salt
    digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
    function.signature.name = f"asrkit_{digest[:32]}"
    if not context.context().has_function(function.signature.name):
        context.context().add_function_def(function)
    names[old] = names[function.signature.name] = function.signature.name
    return names[old]


@contextlib.contextmanager
def explaining_damaged_cache() -> Iterator[None]:
    """Names the cache of programs if one that runs in the block cannot be read from it."""
    try:
        yield
    except (tf.errors.OutOfRangeError, tf.errors.DataLossError) as error:
        if not (folder := xla_cache.folder()):
            raise
        raise RunError(
            f"a compiled program seems to be damaged ({error.message.splitlines()[0]}). Delete "
            f"{folder}, and run the command again."
        ) from None
