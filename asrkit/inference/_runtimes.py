"""Runs an exported graph in its own runtime."""

import importlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit._base import late_tensorflow as tf
from asrkit._base.errors import UserError, missing_extra
from asrkit._base.parallel import cores
from asrkit._base.versions import require_known_version

VERSION = 1  # Of an exported graph's inputs and outputs.

# What needs each module of the extra `export`, and the packages to install for that.
_EXTRA = {
    "ai_edge_litert": ("a TFLite model", ["ai-edge-litert"]),
    "onnxruntime": ("an ONNX model", ["onnxruntime"]),
    "sherpa_onnx": ("writing for sherpa-onnx", ["tf2onnx", "onnxruntime", "sherpa-onnx"]),
    **dict.fromkeys(("onnx", "tf2onnx"), ("writing ONNX", ["tf2onnx", "onnxruntime"])),
}

Arrays = dict[str, NDArray[Any]]
_Opened = tuple[Callable[[Arrays], Arrays], dict[str, Any]]  # With the shape of each input.


def require(module: str) -> Any:
    """Imports a package of the extra `export`, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        what, packages = _EXTRA[package]
        advice = missing_extra(what, "export", *packages)
        is_absent = isinstance(error, ModuleNotFoundError) and error.name in (package, module)
        raise advice if is_absent else UserError(f"{package} fails ({error}); {advice}") from None


class UnloadableGraph(UserError):
    """A runtime refuses a file. `cause` is what it said."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, str(cause).strip().partition("\n")[0][:300]

    def __str__(self) -> str:
        return f"{self.path} is damaged, or is no export of asrkit's ({self.cause})"


class Runtime:
    """An exported graph, loaded by TensorFlow, LiteRT or ONNX Runtime."""

    def __init__(self, path: Path) -> None:
        try:
            self._call, shapes = _opener(path)(str(path))
            self.streams = "state" in shapes
            self.first_state = np.zeros(shapes["state"] if self.streams else 0, np.float32)
            self.about = json.loads(bytes(self.run(np.zeros(1, np.float32))["about"]))
            version = self.about["version"]
        except UserError:
            raise
        except Exception as error:  # Each runtime has errors of its own.
            raise UnloadableGraph(path, error) from None
        require_known_version(version, VERSION, path)

    def run(self, samples: NDArray[np.float32], state: Any = None, last: bool = True) -> Arrays:
        """Runs the graph on [samples], and returns its outputs without their padding."""
        inputs = {"samples": np.ascontiguousarray(samples)}
        if self.streams:
            inputs["state"] = self.first_state if state is None else state
            inputs["last"] = np.array([last], np.int32)
        outputs = self._call(inputs)
        if "scores" in outputs:
            outputs["scores"] = outputs["scores"][: outputs["frames"][0]]
        return outputs | {"text": outputs["text"][:-1]}


def _opener(path: Path) -> Callable[[str], _Opened]:
    if path.is_dir():
        return _saved_model
    with path.open("rb") as file:
        return _tflite if file.read(8)[4:] == b"TFL3" else _onnx


def _saved_model(path: str) -> _Opened:
    loaded = tf.saved_model.load(path)

    def call(inputs: Arrays) -> Arrays:
        outputs = loaded.signatures["serving_default"](
            **{k: tf.constant(v) for k, v in inputs.items()}
        )
        return {name: each.numpy() for name, each in outputs.items()}

    specs = loaded.signatures["serving_default"].structured_input_signature[1]
    return call, {name: spec.shape.as_list() for name, spec in specs.items()}


def _tflite(path: str) -> _Opened:
    interpreter = require("ai_edge_litert.interpreter").Interpreter(path, num_threads=cores())
    runner = interpreter.get_signature_runner()
    shapes = {name: each["shape"] for name, each in runner.get_input_details().items()}
    return lambda inputs: runner(**inputs), shapes


def _onnx(path: str) -> _Opened:
    session = OnnxSession(path)
    return session.run, session.shapes


class OnnxSession:
    """A graph in ONNX Runtime, on the CPU. Several threads may run it at once."""

    def __init__(
        self, model: str | bytes, files: Arrays | None = None, threads: int | None = None
    ) -> None:
        """`files` has the content of any external data, by name. A bad graph raises ValueError."""
        runtime = require("onnxruntime")
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, threads or cores()
        # Between two runs, the cores belong to the search and to other graphs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if files:
            sizes = [each.nbytes for each in files.values()]
            options.add_external_initializers_from_files_in_memory(
                [*files], [*files.values()], sizes
            )
        try:
            self._session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # The library's errors have no common base.
            raise ValueError(error) from None
        self._names = [each.name for each in self._session.get_outputs()]
        self.shapes = {each.name: each.shape for each in self._session.get_inputs()}

    def run(self, inputs: Arrays) -> Arrays:
        """Returns all the outputs, by name."""
        return dict(zip(self._names, self._session.run(self._names, inputs), strict=True))
