"""A Hugging Face Whisper checkpoint, as asrkit's Params, assets and weights."""

import functools
import json
from typing import Any

from asrkit._base.errors import UserError
from asrkit._pretrained.hub import HubFiles
from asrkit._pretrained.importer import Importer
from asrkit._pretrained.tensor_table import loaded, with_any_prefix
from asrkit._pretrained.whisper import tensor_names
from asrkit._pretrained.whisper.generation import Generation
from asrkit._pretrained.whisper.tokenizer_files import read_tokenizer, token_ids
from asrkit._store.source import Weights
from asrkit._tokens.tokenizer_json import TOKENIZER_JSON
from asrkit.core import Assets, RunParams
from asrkit.core._assets import STATISTICS, dump
from asrkit.inputs import HuggingFaceTokenizer, SpeechInput, WhisperLogMel
from asrkit.layers import WhisperEncoder
from asrkit.tasks.asr import WhisperHead, WhisperTask

# What transformers assumes where config.json is silent.
_DEFAULTS = {
    "vocab_size": 51865,
    "num_mel_bins": 80,
    "d_model": 384,
    "encoder_layers": 4,
    "decoder_layers": 4,
    "encoder_attention_heads": 6,
    "decoder_attention_heads": 6,
    "encoder_ffn_dim": 1536,
    "decoder_ffn_dim": 1536,
    "max_source_positions": 1500,
    "max_target_positions": 448,
}
_OTHER_KINDS = {
    "WhisperForAudioClassification": "a classifier",
    "WhisperForCausalLM": "a decoder without its encoder",
    "WhisperEncoder": "an encoder without its decoder",
}
FRAMING = {"sampling_rate": 16000, "n_fft": 400, "hop_length": 160}


class WhisperImporter(Importer):
    """Whisper of any size, or a fine-tuned or distilled model in its layout."""

    model_types = ("whisper",)

    def __init__(self, files: HubFiles) -> None:
        super().__init__(files)
        self.config = _DEFAULTS | self.config
        for architecture, kind in _OTHER_KINDS.items():
            if f"'{architecture}'" in str(self.config.get("architectures")):
                raise UserError(f"{self.name} is {kind} ({architecture}), so it cannot transcribe")
        self.require_config(activation_function="gelu", quantization_config=None)
        for key in _DEFAULTS:
            if type(size := self.config[key]) is not int or size < 1:
                raise UserError(f"{self.name} has {key} {size!r}, which is not a positive integer")

    def params(self) -> RunParams:
        self._require_usual_framing()
        config, generation, is_tied = self.config, self._generation, self._is_tied
        frames, dropout = 2 * config["max_source_positions"], config.get("dropout") or 0.0
        try:
            encoder = WhisperEncoder.Params(window_frames=frames, **self._sizes("encoder"))
            head = WhisperHead.Params(
                max_tokens=config["max_target_positions"],
                tied_output=is_tied,
                label_smoothing=0,
                **self._sizes("decoder"),
                **generation.head_keys,
            )
            encoder.dropout = head.dropout = dropout
            input = SpeechInput.Params(
                frontend=WhisperLogMel.Params(
                    num_bins=config["num_mel_bins"], window_frames=frames
                ),
                tokenizer=HuggingFaceTokenizer.Params(
                    vocab_size=config["vocab_size"], blank_id=generation.end, leading_space=True
                ),
                known_languages=generation.known_languages,
                spec_augment=None,
                max_seconds=frames / 100,
                batch_seconds=240,
                micro_batch_seconds=240,
            )
        except UserError as error:
            raise UserError(f"in the configuration of {self.name}: {error}") from None
        task = WhisperTask.Params(encoder=encoder, heads={"attention": head})
        # Its decoder is a language model already. These were chosen on dev-clean.
        task.search.Set(hotword_bonus=2.0, lm_weight=0.1, word_bonus=0.5)
        return RunParams(model=self.name, task=task, input=input)

    def assets(self) -> Assets:
        bins = self.config["num_mel_bins"]
        return {
            TOKENIZER_JSON: json.dumps(self._tokenizer, ensure_ascii=False).encode(),
            STATISTICS: dump(mean=[0] * bins, stddev=[1] * bins),
        }

    def weights(self) -> Weights:
        config, is_tied = self.config, self._is_tied
        with self.tensors() as tensors:
            if is_tied and tensor_names.has_own_output(tensors):
                raise UserError(
                    f"{self.name} has an output layer of its own, though its config.json ties it "
                    "to the embedding. Now that it is downloaded, it will load: try again."
                )
            read, end = with_any_prefix(tensors, tensor_names.PREFIX), self._generation.end
            head = tensor_names.decoder("heads.attention", config["decoder_layers"], end, is_tied)
            yield from loaded([*tensor_names.encoder(config["encoder_layers"]), *head], read)

    def _sizes(self, part: str) -> dict[str, Any]:
        return {
            "dim": self.config["d_model"],
            "num_blocks": self.config[f"{part}_layers"],
            "num_heads": self.config[f"{part}_attention_heads"],
            "feed_forward_dim": self.config[f"{part}_ffn_dim"],
        }

    def _require_usual_framing(self) -> None:
        audio = self.files.json("preprocessor_config.json")
        audio = audio or self.files.json("processor_config.json").get("feature_extractor") or {}
        for key, usual in FRAMING.items():
            if audio.get(key, usual) != usual:
                raise UserError(
                    f"{self.name} has {key} {audio[key]!r}, and asrkit loads only {usual}"
                )

    @functools.cached_property
    def _tokenizer(self) -> dict[str, Any]:
        return read_tokenizer(self.files)

    @functools.cached_property
    def _generation(self) -> Generation:
        settings = self.files.json("generation_config.json")
        try:
            ids = token_ids(self._tokenizer)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UserError(f"{self.name} has a damaged {TOKENIZER_JSON}") from None
        try:
            return Generation(self.config, settings, ids)
        except (UserError, AttributeError, KeyError, TypeError, ValueError) as error:
            file = "generation_config.json" if settings else "config.json"
            cause = error if isinstance(error, UserError) else f"it is damaged ({error})"
            raise UserError(f"in the {file} of {self.name}: {cause}") from None

    @functools.cached_property
    def _is_tied(self) -> bool:
        """Whether the embedding gives the logits. As in transformers, a stored output wins."""
        if not self.config.get("tie_word_embeddings", True):
            return False
        if not self.files.has_weights_at_hand():  # Much is checked before they are downloaded.
            return True
        with self.tensors() as tensors:
            return not tensor_names.has_own_output(tensors)
