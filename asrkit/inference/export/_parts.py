"""A recogniser as parts that a search drives: what `inference/onnx/` runs."""

import io
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, as_path
from asrkit._base.pipes import rereadable
from asrkit._searching.search import Search
from asrkit._searching.searchers import CrfSearcher, keeping_arguments
from asrkit._searching.transcriber import AsrTranscriber
from asrkit._searching.whisper.transcriber import WhisperTranscriber
from asrkit._store.model import Model
from asrkit._text.languages import is_multilingual
from asrkit._tokens.building import token_ngram_order
from asrkit._tokens.text import TextNormalizer, known_languages_of, language_of
from asrkit.core import Assets, Padded
from asrkit.core._method_order import is_overridden
from asrkit.core._padded import one_row
from asrkit.hyperparams._tree import keys_with_role
from asrkit.inference.export._onnx_conversion import Function, OnnxConverter
from asrkit.inference.export._onnx_files import Parts
from asrkit.inference.export._onnx_ops import RUNTIME_FORMS
from asrkit.inference.onnx import archive
from asrkit.inference.onnx.network import SEARCHERS
from asrkit.inputs import SpeechInput
from asrkit.inputs._extractor import SpeechFeatures
from asrkit.tasks.asr import FrameHead, WhisperHead
from asrkit.tasks.asr._attention_decoder import TracedAttentionDecoder
from asrkit.tasks.asr._network import TracedNetwork
from asrkit.tasks.asr._whisper.grouped_step import grouped_step
from asrkit.tasks.asr._whisper.network import TracedWhisper

Part = tuple[Function, list[tf.TensorSpec]]


class PartsPlan:
    """The functions and facts that make up a model's parts.

    Making one raises a UserError, which names the cause, if they would skip any code of the user's.
    """

    def __init__(self, model: Model, assets: Assets) -> None:
        self._assets, self._arrays, self._p = assets, dict[str, Any](), _params_of(model)
        if not isinstance(extractor := model.extractor, SpeechFeatures):
            raise UserError(f"{type(model.input).__name__} has a feature extractor of its own")
        self._to_convert: dict[str, Part] = {
            "features": (_features(extractor), [tf.TensorSpec([None], name="samples")])
        }
        self._manifest: dict[str, Any] = {
            "features": _feature_facts(extractor),
            "longest_seconds": model.input.longest_training_seconds(),
            "batch_seconds": model.audio_decoder.batch_seconds,
        }
        transcriber: Any = model.audio_decoder.transcriber
        if type(transcriber) is WhisperTranscriber:
            assert isinstance(transcriber.network, TracedWhisper)
            self._add_whisper(transcriber.network)
        elif type(transcriber) is AsrTranscriber:
            network = transcriber.network
            assert isinstance(network, TracedNetwork)
            if network.override:
                raise UserError(f"{network.override.class_name} overrides decode")
            if network.traits.forbids and is_multilingual(self._p.known_languages):
                network = network.with_own_head()
                network.forbid_tokens([])  # They follow the language, which may yet change.
            self._add_network(network, len(model.vocabulary.tokens))
        else:
            raise UserError(f"{type(model.task).__name__} has a transcriber of its own")

    def converted(self, converter: OnnxConverter) -> Parts:
        graphs = {
            x: converter.convert(*each, RUNTIME_FORMS) for x, each in self._to_convert.items()
        }
        p, files = self._p.Copy(), dict[str, bytes | AnyPath]()
        for key in keys_with_role(p, "file"):
            if path := p.Get(key):
                p.Set(**{key: (name := f"{key}/{PurePath(path).name}")})
                files[name] = rereadable(as_path(path))
        arrays = {
            name: each.astype(np.float16)
            if converter.int8 and name.startswith("searcher")
            else each
            for name, each in self._arrays.items()
        }
        np.savez(content := io.BytesIO(), **arrays)
        files |= {archive.ASSETS + name: each for name, each in self._assets.items()}
        files |= {archive.PARAMS: p.ToText().encode(), archive.ARRAYS: content.getvalue()}
        return Parts(graphs, self._manifest, files)

    def _add_network(self, network: TracedNetwork, vocab_size: int) -> None:
        head = network.parts.head
        if not (network.attention or isinstance(head, FrameHead)):
            raise UserError(f"a {type(head).__name__} is neither a FrameHead nor an AttentionHead")
        self._manifest |= {
            "traits": network.traits._asdict(),
            "forbidden": network.forbidden_tokens(),
            "searcher": self._searcher(head, vocab_size) if isinstance(head, FrameHead) else None,
            "has_attention": bool(network.attention),
        }
        self._add_encoder(network)
        if isinstance(network.attention, TracedAttentionDecoder):
            self._to_convert |= _attention_parts(network.attention)

    def _searcher(self, head: FrameHead, vocab_size: int) -> dict[str, Any]:
        """Returns the searcher's class and arguments, with a name in place of each array."""

        def stored(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return list(map(stored, value))
            if isinstance(value, int | np.integer):
                return int(value)
            self._arrays[name := f"searcher_{len(self._arrays)}"] = np.asarray(value, np.float32)
            return name

        with keeping_arguments() as kept:
            searcher = head.make_frame_searcher()
        if type(searcher) not in SEARCHERS.values():
            raise UserError(f"{type(head).__name__} has a searcher of its own")
        arguments = {"vocab_size": vocab_size} if isinstance(searcher, CrfSearcher) else {}
        arguments |= {name: stored(each) for name, each in kept.get(searcher, {}).items()}
        return {"class": type(searcher).__name__, "arguments": arguments}

    def _add_encoder(self, network: TracedNetwork) -> None:
        encoder: Any = network.parts.encoder

        def outputs_of(encoded: Padded) -> dict[str, tf.Tensor]:
            fields = {name: each.values for name, each in network.fields_of(encoded).items()}
            return fields | {"encoded_lengths": encoded.lengths}

        def whole(features: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
            return outputs_of(encoder(Padded(features, lengths)))

        def step(features: tf.Tensor, lengths: tf.Tensor, *flat: tf.Tensor) -> dict[str, tf.Tensor]:
            encoded, state = encoder.step(Padded(features, lengths), _like(specs, flat), None)
            return outputs_of(encoded) | _numbered("next_state", state)

        try:
            chunks = network.chunk_encoder()
        except UserError as refusal:
            self._manifest["chunk"] = str(refusal)
            self._to_convert["encoder"] = whole, _features_signature(1, encoder.input_dim)
            return
        self._manifest["chunk"], specs = chunks.chunk, chunks.state_specs
        self._arrays |= {
            k: np.asarray(v) for k, v in _numbered("state", chunks.initial_state).items()
        }
        signature = _features_signature(None, encoder.input_dim)
        self._to_convert["encoder"] = step, [*signature, *_named_specs("state", specs)]

    def _add_whisper(self, network: TracedWhisper) -> None:
        encoder, head, p = network.encoder, network.head, network.head.p
        if p.logit_filters or is_overridden(head, "step", WhisperHead):
            raise UserError(f"{type(head).__name__} has logit_filters, or overrides step")

        def encode(features: tf.Tensor, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
            return {"encoded": encoder(Padded(features, lengths)).values}

        def step(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            return grouped_step(head, *inputs[:5], inputs[5:])._asdict()  # type: ignore[call-arg]

        def align(queries: tf.Tensor, encoded: tf.Tensor) -> dict[str, tf.Tensor]:
            return {"weights": tf.stack(list(head.alignment_weights(queries, encoded)))}

        self._p.whisper_tokens, self._manifest["whisper"] = (
            p.tokens.Copy(),
            network.layout._asdict(),
        )
        spec, width = tf.TensorSpec, encoder.output_dim
        step_signature = [
            spec([None, None], tf.int32, "tokens"),
            spec([None, None], tf.int32, "positions"),
            spec([None, None, None], tf.bool, "visible"),
            spec([None, None, width], name="encoded"),
            spec([None], tf.int32, "wanted"),
            *_named_specs("past", [spec([None, None, 2 * p.dim])] * p.num_blocks),
        ]
        queries = spec([p.num_blocks, None, p.dim], name="queries")
        self._to_convert |= {
            "encoder": (encode, _features_signature(1, encoder.input_dim)),
            "step": (step, step_signature),
            "alignment": (align, [queries, spec([None, width], name="encoded")]),
        }


def _params_of(model: Model) -> archive.ExportParams:
    """Returns the keys for text and for the search, whose classes must be asrkit's own."""
    input, p, search = model.input, model.input.p, getattr(model.task.p, "search", None)
    if not isinstance(input, SpeechInput) or is_overridden(input, "make_vocabulary", SpeechInput):
        raise UserError(f"{type(input).__name__} has a vocabulary of its own")
    if not isinstance(search, Search.Params):
        raise UserError(f"a {type(model.task).__name__} has no search")
    for each in filter(None, (p.tokenizer, p.text, search)):
        if each.cls not in (*archive.TOKENIZERS, TextNormalizer, Search):
            raise UserError(f"{each.cls.__name__} is a class of your own")
    return archive.ExportParams(
        tokenizer=_as_declared(p.tokenizer),
        text=p.text and _as_declared(p.text),
        language=language_of(p),
        known_languages=known_languages_of(p),
        token_ngram_order=token_ngram_order(p),
        search=_as_declared(search),
    )


def _as_declared(p: Any) -> Any:
    """Returns a copy without the keys that a recipe has added, which its class does not read."""
    keys = (line.partition(" : ")[0] for line in p.cls.Params().ToText().splitlines())
    return p.cls.Params(**{key: p.Get(key) for key in keys})


def _features(extractor: SpeechFeatures) -> Function:
    def features(samples: tf.Tensor) -> dict[str, tf.Tensor]:
        values, lengths = extractor(one_row(samples))
        return {"features": values[0, : lengths[0]]}

    return features


def _feature_facts(extractor: SpeechFeatures) -> dict[str, Any]:
    framing: tuple[int, int] | str
    try:
        framing = extractor.framing()
    except UserError as refusal:
        framing = str(refusal)
    rule = extractor.loudness_rule()
    return {
        "sample_rate": extractor.sample_rate,
        "feature_dim": extractor.feature_dim,
        "frame_seconds": extractor.frame_seconds,
        "framing": framing,
        "loudness": rule._replace(scale=np.asarray(rule.scale).tolist())._asdict(),
    }


def _attention_parts(decoder: TracedAttentionDecoder) -> dict[str, Part]:
    memory, state, numbers, tokens = decoder.graphs["step"].input_signature
    encoded = tf.TensorSpec.from_spec(decoder.graphs["start"].input_signature[0], "encoded")
    call: dict[str, Callable[..., Any]] = {k: v.python_function for k, v in decoder.graphs.items()}

    def start(encoded: tf.Tensor) -> dict[str, tf.Tensor]:
        memory, state = call["start"](encoded)
        return _numbered("memory", memory) | _numbered("state", state)

    def step(parents: tf.Tensor, tokens: tf.Tensor, *flat: tf.Tensor) -> dict[str, tf.Tensor]:
        log_probs, after = call["step"](*_like((memory, state), flat), parents, tokens)
        return {"log_probs": log_probs} | _numbered("next_state", after)

    def scores(encoded: tf.Tensor, *labels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"log_probs": call["scores"](encoded, Padded(*labels))}

    def timing(encoded: tf.Tensor, *labels: tf.Tensor) -> dict[str, tf.Tensor]:
        log_probs, attention = call["timing"](encoded, Padded(*labels))
        return {"log_probs": log_probs, "attention": attention}

    named = tf.TensorSpec.from_spec
    forced = [encoded, named(tokens, "labels"), named(numbers, "lengths")]
    carried = [*_named_specs("memory", memory), *_named_specs("state", state)]
    return {
        "start": (start, [encoded]),
        "step": (step, [named(numbers, "parents"), named(tokens, "tokens"), *carried]),
        "scores": (scores, forced),
        "timing": (timing, forced),
    }


def _features_signature(batch: int | None, dim: int) -> list[tf.TensorSpec]:
    features = tf.TensorSpec([batch, None, dim], name="features")
    return [features, tf.TensorSpec([batch], tf.int32, "lengths")]


def _numbered(prefix: str, structure: Any) -> dict[str, Any]:
    """Names the leaves of a structure, but for those that are None."""
    leaves = (each for each in tf.nest.flatten(structure) if each is not None)
    return {f"{prefix}_{number}": each for number, each in enumerate(leaves)}


def _named_specs(prefix: str, specs: Any) -> list[tf.TensorSpec]:
    return [tf.TensorSpec.from_spec(x, name) for name, x in _numbered(prefix, specs).items()]


def _like(structure: Any, leaves: Sequence[tf.Tensor]) -> Any:
    """Undoes `_numbered`."""
    rest = iter(leaves)
    return tf.nest.map_structure(lambda x: x if x is None else next(rest), structure)
