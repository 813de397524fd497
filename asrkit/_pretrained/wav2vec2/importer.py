"""A Hugging Face wav2vec2 checkpoint, as asrkit's Params and assets."""

import functools
from typing import Any

from asrkit import registry
from asrkit._base.errors import UserError
from asrkit._pretrained.hub import HubFiles
from asrkit._pretrained.wav2vec2 import tensor_names
from asrkit._store.source import NoVocabulary, Source, Weights
from asrkit.core import Assets, _assets
from asrkit.core._recipe import RunParams
from asrkit.core._vocabulary import RESERVED

_KINDS = ("wav2vec2", "wav2vec2-conformer")

# Where config.json has the key, a layout takes its value. Their defaults are the same.
_LAYOUT = {
    "channels": "conv_dim",
    "widths": "conv_kernel",
    "strides": "conv_stride",
    "convolution_norm": "feat_extract_norm",
    "dim": "hidden_size",
    "num_blocks": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "feed_forward_dim": "intermediate_size",
    "activation": "hidden_act",
    "kernel_size": "num_conv_pos_embeddings",
    "position_groups": "num_conv_pos_embedding_groups",
}
_ONLY_VALUES = {
    "add_adapter": False,
    "adapter_attn_dim": None,
    "feat_extract_activation": "gelu",
    "layer_norm_eps": 1e-5,
    "rotary_embedding_base": 10000,
}


class HubModel(Source):
    def __init__(self, files: HubFiles) -> None:
        self._files, self.name = files, files.name
        self._config = config = files.json("config.json")
        architectures = str(config.get("architectures") or "").strip("[]").replace("'", "")
        if (kind := config.get("model_type")) not in _KINDS:
            raise UserError(
                f"{self.name} is a model of the type {kind} ({architectures or 'unnamed'}). "
                f"asrkit loads {' and '.join(_KINDS)}."
            )
        self._has_head, self._is_conformer = "ForCTC" in architectures, kind == _KINDS[1]
        needed: dict[str, Any] = dict(_ONLY_VALUES)
        if self._is_conformer:
            config.setdefault("position_embeddings_type", "relative")
            needed["position_embeddings_type"] = "rotary"
        for key, value in needed.items():
            if config.get(key, value) != value:
                raise UserError(
                    f"{self.name} has {key} {config[key]!r}, and asrkit loads only {value!r}"
                )

    def params(self) -> RunParams:
        config, files = self._config, self._files
        audio = files.json("preprocessor_config.json")
        audio = audio or files.json("processor_config.json").get("feature_extractor", {})
        layout = {key: config[theirs] for key, theirs in _LAYOUT.items() if theirs in config}
        layout["normalize_audio"] = audio.get("do_normalize", True)
        layout["blocks"] = "norm_before" if config.get("do_stable_layer_norm") else "norm_after"
        if self._is_conformer:
            size = config.get("conv_depthwise_kernel_size", 31)
            layout |= {"blocks": "conformer", "kernel_size": size}
        if layout.get("activation") == "silu":
            layout["activation"] = "swish"
        registry.import_built_in_recipes()
        p = RunParams(model=self.name).FromText(
            "task:AsrTask;task.encoder:Wav2Vec2;task.encoder.layout:Wav2Vec2Layout;"
            "input:SpeechInput;input.frontend:Waveform;input.spec_augment:None;"
            "input.batch_seconds:30"
        )
        tokens = self._vocabulary[0][2:] if self._has_head else []
        if " " not in tokens and any(len(token) > 1 for token in tokens):  # Phonemes, or words.
            p.FromText("input.tokenizer:Words")
        try:
            p.Get("task.encoder.layout").Set(**layout)
            p.Get("input.frontend").Set(sample_rate=audio.get("sampling_rate", 16000))
        except UserError as error:
            raise UserError(f"in the configuration of {self.name}: {error}") from None
        return p

    def assets(self) -> Assets:
        if not self._has_head:
            raise NoVocabulary(
                f"{self.name} has no CTC head, so it cannot transcribe. Fine-tune it, with the "
                f"recipe custom.Wav2Vec2 and the override train.init_from:{self.name}"
            )
        statistics = _assets.dump(mean=[0], stddev=[1])
        tokens = _assets.dump(tokens=self._vocabulary[0])
        return {_assets.TOKENS: tokens, _assets.STATISTICS: statistics}

    def weights(self) -> Weights:
        layout = self.params().Get("task.encoder.layout")
        with self._files.tensors() as tensors:
            try:
                yield from tensor_names.encoder(tensors, layout)
                if self._has_head:
                    yield from tensor_names.head(tensors, self._vocabulary[1])
            except (KeyError, IndexError, ValueError) as error:
                fault = "has no tensor" if isinstance(error, KeyError) else "has a wrong shape:"
                raise UserError(
                    f"{self.name} does not fit its config.json: it {fault} {error}"
                ) from None

    @functools.cached_property
    def _vocabulary(self) -> tuple[list[str], list[int | None]]:
        """The tokens in asrkit's order, and each one's number in the checkpoint."""
        ids, settings = self._files.json("vocab.json"), self._files.json("tokenizer_config.json")
        size, blank = self._config.get("vocab_size", 32), self._config.get("pad_token_id", 0)
        if not ids or not all(isinstance(each, int) for each in [size, blank, *ids.values()]):
            raise UserError(
                f"{self.name} has a CTC head, but no vocab.json with a number for each token"
            )

        def special(name: str, usual: str) -> str:
            token = settings.get(f"{name}_token", usual)
            return str(token.get("content") if isinstance(token, dict) else token)

        silent = {special("bos", "<s>"), special("eos", "</s>"), special("pad", "<pad>")}
        spelled = dict.fromkeys(silent, "") | {special("word_delimiter", "|"): " "}
        in_case = str.lower if settings.get("do_lower_case") else str
        tokens = {id: spelled.get(token, in_case(token)) for token, id in ids.items()}
        unknown = ids.get(special("unk", "<unk>"))
        unknown = unknown if unknown in range(size) and unknown != blank else None
        others = [id for id in range(size) if id not in (blank, unknown)]
        return [*RESERVED, *(tokens.get(id, "") for id in others)], [blank, unknown, *others]
