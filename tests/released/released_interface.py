"""Describes asrkit's public interface as JSON, and finds what breaks a released description."""

import dataclasses
import importlib
import inspect
import re
import typing
import zlib
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from asrkit import registry, testing
from asrkit.core import Padded, Recipe, Seed
from asrkit.hyperparams import Configurable, Params

_PACKAGES = (
    "hyperparams registry testing core corpus inputs layers ops optimizers inference "
    "tasks.asr tasks.classify tasks.pretrain"
)
MODULES = ["asrkit", *(f"asrkit.{name}" for name in _PACKAGES.split())]

_SMALL = "task.encoder.dim:16;task.encoder.num_blocks:2;task.encoder.subsampling_channels:4"
_SMALL_WAV2VEC2 = (
    "task.encoder.time_mask_frames:2;task.encoder.time_mask_share:0.3;"
    "task.encoder.layout:Wav2Vec2Layout;"
) + ";".join(
    f"task.encoder.layout.{entry}"
    for entry in (
        *("channels:(8, 8)", "widths:(3, 2)", "strides:(2, 2)", "dim:16", "num_blocks:2"),
        *("num_heads:2", "feed_forward_dim:16", "kernel_size:5", "position_groups:2"),
    )
)
_SMALL_PARAKEET = "task.heads.tdt.dim:16;task.encoder.layout:FastConformerLayout;" + ";".join(
    f"task.encoder.layout.{entry}"
    for entry in ("dim:16", "num_blocks:2", "feed_forward_dim:16", "subsampling_channels:4")
)
SMALL_MODELS = {
    "transducer": ("librispeech.ConformerStreaming", f"{_SMALL};task.heads.transducer.dim:16"),
    "transformer": (
        "librispeech.ConformerAttention",
        f"{_SMALL};task.heads.attention.dim:16;task.heads.attention.num_blocks:2",
    ),
    "las": ("librispeech.Las", f"{_SMALL};task.heads.attention.dim:16"),
    "consistency": ("an4.Conformer", f"{_SMALL};task.consistency:Consistency"),
    "classifier": ("fsdd.Classifier", _SMALL),
    **{
        f"wav2vec2_{blocks}": (
            "an4.Wav2Vec2",
            f"{_SMALL_WAV2VEC2};task.encoder.layout.blocks:{blocks};"
            f"task.encoder.layout.convolution_norm:{norm}",
        )
        for blocks, norm in (("norm_after", "group"), ("conformer", "layer"))
    },
    "parakeet": ("custom.Parakeet", _SMALL_PARAKEET),
    "whisper": (
        "custom.Whisper",
        "task.encoder.window_frames:60;"
        + ";".join(
            f"task.{part}.{entry}"
            for part in ("encoder", "heads.attention")
            for entry in ("dim:16", "num_blocks:2", "feed_forward_dim:16", "num_heads:2")
        ),
    ),
    "best_rq": ("custom.Pretrain", _SMALL),
}
"""A recipe and overrides for each kind of encoder and head. Entries are added, never changed."""

_VOCAB_SIZE = 11
_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def load_params(text):
    """The Params of a `params.txt`. A key that it lacks has its class's default, not a recipe's."""
    for module in MODULES:  # Text names classes, but never imports them.
        importlib.import_module(module)
    return type(registry.get_params("demo.Conformer"))().FromText(text)


def lost_lines(released, present):
    """The `key : value` lines of a released text that a present one lacks."""
    return sorted(set(released.splitlines()) - set(present.splitlines()))


def named_variables(node, path="", seen=None):
    """Each variable once, under the path of attribute names that a checkpoint uses for it."""
    seen = set() if seen is None else seen
    if id(node) in seen:
        return {}
    seen.add(id(node))
    if isinstance(node, tf.Variable):
        return {path: node}
    children = {}
    if isinstance(node, tf.Module):
        children = {k: v for k, v in vars(node).items() if not k.startswith("_self_")}
    elif isinstance(node, Mapping):
        children = {key: node[key] for key in sorted(node, key=str)}
    elif isinstance(node, list | tuple):
        children = dict(enumerate(node))
    found = {}
    for name, child in children.items():
        found |= named_variables(child, f"{path}.{name}" if path else str(name), seen)
    return found


def _input_dim(text):
    bins = re.search(r"^input\.frontend\.num_bins : (\d+)", text, re.MULTILINE)
    return int(bins[1]) if bins else 1


def weight_shapes(text):
    """The shape of each weight of a `params.txt`'s task, with no stack deeper than two blocks."""
    p = load_params(text)
    for key in re.findall(r"^(task\S*\.num_blocks) :", text, re.MULTILINE):
        p.Set(**{key: min(p.Get(key), 2)})
    if "task.intermediate_blocks :" in text:
        p.task.intermediate_blocks = ()
    if "task.encoder.layout : None" in text:
        encoder = re.search(r"^task\.encoder : (\w+)", text, re.MULTILINE)[1]
        p.FromText(f"task.encoder.layout:{encoder}Layout;task.encoder.layout.num_blocks:1")
    variables = named_variables(p.task.Instantiate(_input_dim(text), _VOCAB_SIZE))
    return {name: variable.shape.as_list() for name, variable in variables.items()}


def changed_weights(released, present):
    """The weights that only one side has, or whose shapes differ. A new one would not load."""
    return sorted(name for name in released | present if released.get(name) != present.get(name))


def seeded_losses(text, overrides):
    """A task's loss for two rows, in training and out of it, with weights drawn from their names.

    It changes with the name of a weight or of a `Seed.fold`, and with the model's arithmetic.
    """
    task = load_params(text).FromText(overrides).task.Instantiate(_input_dim(text), _VOCAB_SIZE)
    for name, variable in named_variables(task).items():
        random = np.random.RandomState(zlib.crc32(name.encode()))
        shape = variable.shape.as_list()
        deviation = np.prod(shape[:-1]) ** -0.5 if len(shape) > 1 else 0.1
        mean = 1 if name.endswith("scale") else 0
        variable.assign(random.normal(mean, deviation, shape).astype(np.float32))
    features = testing.random_padded([60, 41], _input_dim(text))
    labels = Padded(tf.constant([[2, 5, 9], [7, 3, 0]]), tf.constant([3, 2]))
    return {
        mode: [round(float(x), 5) for x in task.loss(features, labels, seed)["loss"].total]
        for mode, seed in (("training", Seed(tf.constant([3, 4]))), ("evaluation", None))
    }


def parse_flags(help_text):
    """For each flag in a `--help`: whether it takes a value, and the choices that it lists."""
    flags = {}
    for invocation in re.findall(r"^  (-\S+(?: \S+)*)", help_text, re.MULTILINE):
        choices = re.search(r"\{(.*?)\}", invocation)
        for name in re.findall(r"(?:^|, )(--?\w+)", invocation):
            flags[name] = {
                "takes_value": not invocation.split()[-1].startswith("-"),
                "choices": choices[1].split(",") if choices else [],
            }
    return flags


def broken_flags(released, present):
    """What a command line that a release took can no longer say."""
    broken = []
    for name, flag in released.items():
        if name not in present:
            broken.append(f"{name} is gone")
        elif flag["takes_value"] != present[name]["takes_value"]:
            broken.append(f"{name} {'takes no' if flag['takes_value'] else 'needs a'} value now")
        else:
            lost = [each for each in flag["choices"] if each not in present[name]["choices"]]
            broken += [f"{name}={choice} is gone" for choice in lost]
    return broken


def describe_module(name):
    """A description of each public name. Those of a module of recipes are its recipes."""
    module = importlib.import_module(name)
    names = getattr(module, "__all__", None) or [
        key
        for key, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, Recipe) and value.__module__ == name
    ]
    return {key: describe(getattr(module, key)) for key in sorted(names) if key[0] != "_"}


def describe(value):
    """A function's parameters, or a class's constructor, bases, members and keys."""
    if typing.get_origin(value):  # A type alias.
        return {}
    if not inspect.isclass(value):
        return {"parameters": _parameters(value)}
    found = {"bases": [base.__name__ for base in value.__mro__[1:] if _is_public(base)]}
    abstract = sorted(getattr(value, "__abstractmethods__", ()))
    if not any(map(_is_private, abstract)):  # Otherwise no user can build one.
        found["abstract"] = abstract
        if not issubclass(value, Exception | Params):
            found["parameters"] = _parameters(value.__init__ if _has_init(value) else value)
    if issubclass(value, Configurable | Params):
        found["keys"] = (
            (value if issubclass(value, Params) else value.Params)().ToText().splitlines()
        )
    names = {name for base in value.__mro__ if _is_ours(base) for name in vars(base)}
    if dataclasses.is_dataclass(value):
        names |= {field.name for field in dataclasses.fields(value)}
    found["members"] = {
        name: _parameters(member) if inspect.isroutine(member) and callable(member) else None
        for name in sorted(names)
        if not _is_private(name)
        for member in [getattr(value, name, None)]
    }
    return found


def _is_private(name):
    return name.startswith("_") and name != "__call__"


def _is_ours(cls):
    return cls.__module__.split(".")[0] == "asrkit"


def _has_init(cls):
    return inspect.isfunction(cls.__init__)


def _is_public(cls):
    if _is_ours(cls):
        return any(cls.__name__ in importlib.import_module(each).__all__ for each in MODULES)
    return cls in (tf.Module, tuple) or issubclass(cls, Exception)


def _parameters(function):
    """`name kind` or `name kind default`, for each parameter but `self`."""
    return [
        f"{each.name} {each.kind.name}"
        + ("" if each.default is each.empty else f" {_default_text(each.default)}")
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def _default_text(value):
    """A class or a function goes by its name alone, since its module is private."""
    return value.__name__ if inspect.isclass(value) or inspect.isroutine(value) else repr(value)


def broken_names(released, present):
    """What a program that was written against a released module could trip over in a present one.

    New names, members, keys and optional parameters are harmless.
    """
    broken = []
    for name, old in released.items():
        if (new := present.get(name)) is None:
            broken.append(f"{name} is gone")
            continue
        for part in ("bases", "keys"):
            lost = [each for each in old.get(part, ()) if each not in new.get(part, ())]
            broken += [f"{name} has lost from its {part}: {each}" for each in lost]
        if "abstract" in old and ("abstract" not in new or {*new["abstract"]} - {*old["abstract"]}):
            broken.append(f"{name} has a new abstract method")
        elif "parameters" in old:
            broken += _broken_parameters(name, old["parameters"], new.get("parameters"))
        for member, parameters in old.get("members", {}).items():
            if member not in new.get("members", {}):
                broken.append(f"{name}.{member} is gone")
            else:
                broken += _broken_parameters(f"{name}.{member}", parameters, new["members"][member])
    return broken


def _broken_parameters(where, released, present):
    if released is None or present is None:
        return [] if released == present else [f"{where} has changed between method and attribute"]
    old, new = ([each.split(" ", 2) for each in side] for side in (released, present))
    by_name = {name: (place, kind, default) for place, (name, kind, *default) in enumerate(new)}
    broken = []
    for place, (name, kind, *default) in enumerate(old):
        if name.startswith("_"):
            continue
        if kind.startswith("VAR_"):
            is_kept = any(each[1] == kind for each in new)
        elif is_kept := name in by_name:
            new_place, new_kind, new_default = by_name[name]
            is_kept = (
                new_kind in (kind, "POSITIONAL_OR_KEYWORD")
                and (kind not in _POSITIONAL or new_place == place)
                and (not default or new_default == default)
            )
        if not is_kept:
            broken.append(f"{where} has lost, moved or changed its parameter {name}")
    known = {each[0] for each in old}
    is_internal = any(name[0] == "_" and not default for name, _, *default in old)
    return broken + [
        f"{where} needs the new parameter {name}"
        for name, kind, *default in new
        if not (name in known or default or kind.startswith("VAR_") or is_internal)
    ]
