"""A Hugging Face wav2vec2 checkpoint, as asrkit's Params and assets."""

import functools
import logging
from typing import Any

from asrkit._base.errors import UserError
from asrkit._pretrained.hub import HubFiles
from asrkit._pretrained.importer import Importer
from asrkit._pretrained.tensor_table import loaded, with_any_prefix
from asrkit._pretrained.wav2vec2 import tensor_names
from asrkit._store.source import NoVocabulary, Weights
from asrkit.core import Assets
from asrkit.core._assets import STATISTICS, TOKENS, dump
from asrkit.core._recipe import RunParams
from asrkit.core._vocabulary import RESERVED
from asrkit.inputs import SpeechInput, Waveform, Words
from asrkit.layers import Wav2Vec2, Wav2Vec2Layout
from asrkit.tasks.asr import AsrTask

_log = logging.getLogger(__name__)

# Each key of Wav2Vec2Layout, and its name in config.json. Their defaults are the same.
LAYOUT = {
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


class Wav2Vec2Importer(Importer):
    """A wav2vec2 encoder, with a CTC head if the checkpoint has one."""

    model_types = ("wav2vec2", "wav2vec2-conformer")

    def __init__(self, files: HubFiles) -> None:
        super().__init__(files)
        self._has_head = "ForCTC" in str(self.config.get("architectures"))
        self._is_conformer = self.config["model_type"] == "wav2vec2-conformer"
        self.require_config(
            add_adapter=False,
            adapter_attn_dim=None,
            feat_extract_activation="gelu",
            layer_norm_eps=1e-5,
            rotary_embedding_base=10000,
        )
        if self._is_conformer:
            self.config.setdefault("position_embeddings_type", "relative")
            self.require_config(position_embeddings_type="rotary")

    def params(self) -> RunParams:
        audio = self.files.json("preprocessor_config.json")
        audio = audio or self.files.json("processor_config.json").get("feature_extractor", {})
        try:
            layout = self._layout(audio.get("do_normalize", True))
            frontend = Waveform.Params(sample_rate=audio.get("sampling_rate", 16000))
        except UserError as error:
            raise UserError(f"in the configuration of {self.name}: {error}") from None
        input = SpeechInput.Params(frontend=frontend, spec_augment=None, batch_seconds=30)
        tokens = self._vocabulary[0][2:] if self._has_head else []
        if " " not in tokens and any(len(token) > 1 for token in tokens):  # Phonemes, or words.
            input.tokenizer = Words.Params()
        task = AsrTask.Params(encoder=Wav2Vec2.Params(layout=layout))
        return RunParams(model=self.name, task=task, input=input)

    def _layout(self, normalize_audio: bool) -> Wav2Vec2Layout.Params:
        config = self.config
        keys: dict[str, Any] = {ours: config[key] for ours, key in LAYOUT.items() if key in config}
        keys["blocks"] = "norm_before" if config.get("do_stable_layer_norm") else "norm_after"
        if self._is_conformer:
            size = config.get("conv_depthwise_kernel_size", 31)
            keys |= {"blocks": "conformer", "kernel_size": size}
        if keys.get("activation") == "silu":
            keys["activation"] = "swish"
        return Wav2Vec2Layout.Params(normalize_audio=normalize_audio, **keys)

    def assets(self) -> Assets:
        if not self._has_head:
            raise NoVocabulary(
                f"{self.name} has no CTC head, so it cannot transcribe. Fine-tune it, with the "
                f"recipe custom.Wav2Vec2 and the override train.init_from:{self.name}"
            )
        return {TOKENS: dump(tokens=self._vocabulary[0]), STATISTICS: dump(mean=[0], stddev=[1])}

    def weights(self) -> Weights:
        layout = self.params().Get("task.encoder.layout")
        with self.tensors() as tensors:
            read = with_any_prefix(tensors, *tensor_names.PREFIXES.values())
            yield from loaded(tensor_names.encoder(layout), read)
            if self._has_head:
                yield from loaded(tensor_names.head("heads.ctc", self._vocabulary[1]), read)

    @functools.cached_property
    def _vocabulary(self) -> tuple[list[str], list[int | None]]:
        """The tokens in asrkit's order, and each one's id in the checkpoint, if it has one."""
        ids, settings = self.files.json("vocab.json"), self.files.json("tokenizer_config.json")
        size, blank = self.config.get("vocab_size", 32), self.config.get("pad_token_id", 0)
        if ids and isinstance(size, int) and len(ids) < size:
            ids |= self._added_tokens(settings)
        if not ids or not all(isinstance(each, int) for each in [size, blank, *ids.values()]):
            raise UserError(
                f"{self.name} has a CTC head, but no vocab.json with a number for each token"
            )

        def special(name: str, default: str) -> str:
            token = settings.get(f"{name}_token", default)
            return str(token.get("content") if isinstance(token, dict) else token)

        silent = {special("bos", "<s>"), special("eos", "</s>"), special("pad", "<pad>")}
        spellings = dict.fromkeys(silent, "") | {special("word_delimiter", "|"): " "}
        in_case = str.lower if settings.get("do_lower_case") else str
        tokens = {id: spellings.get(token, in_case(token)) for token, id in ids.items()}
        unknown = ids.get(special("unk", "<unk>"))
        unknown = unknown if unknown in range(size) and unknown != blank else None
        others = [id for id in range(size) if id not in (blank, unknown)]
        if unnamed := [id for id in others if id not in tokens]:
            _log.warning(
                "%s names no token for %d of its head's outputs, such as %d: they write nothing",
                *(self.name, len(unnamed), unnamed[0]),
            )
        return [*RESERVED, *(tokens.get(id, "") for id in others)], [blank, unknown, *others]

    def _added_tokens(self, settings: dict[str, Any]) -> dict[str, int]:
        """Returns the ids of the tokens that were added to the tokenizer after vocab.json."""
        try:
            listed = settings.get("added_tokens_decoder", {}).items()
            newer = {token["content"]: int(id) for id, token in listed}
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UserError(
                f"{self.name}: added_tokens_decoder in tokenizer_config.json is damaged"
            ) from None
        return self.files.json("added_tokens.json") | newer
