"""A Hugging Face Parakeet checkpoint, as asrkit's Params and assets."""

import functools
from typing import Any

from asrkit._base.errors import UserError
from asrkit._pretrained.hub import HubFiles
from asrkit._pretrained.importer import Importer
from asrkit._pretrained.parakeet import tensor_names
from asrkit._pretrained.tensor_table import loaded
from asrkit._store.source import Weights
from asrkit._text.languages import ANY_LANGUAGE
from asrkit._tokens.tokenizer_json import TOKENIZER_JSON
from asrkit._tokens.vocabulary import tokenizer_ids
from asrkit.core import Assets, SpecialIds
from asrkit.core._assets import STATISTICS, dump
from asrkit.core._recipe import RunParams
from asrkit.inputs import HuggingFaceTokenizer, ParakeetLogMel, SpeechInput
from asrkit.layers import FastConformer, FastConformerLayout
from asrkit.tasks.asr import AsrTask, CtcHead, Head, TdtHead

# Each of asrkit's keys, and its name in the checkpoint's settings. Their defaults are the same.
LAYOUT = {
    "dim": "hidden_size",
    "num_blocks": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "feed_forward_dim": "intermediate_size",
    "kernel_size": "conv_kernel_size",
    "subsampling_factor": "subsampling_factor",
    "subsampling_channels": "subsampling_conv_channels",
    "scale_input": "scale_input",
}
FRONTEND = {
    "sample_rate": "sampling_rate",
    "window_size": "win_length",
    "hop_size": "hop_length",
    "fft_size": "n_fft",
    "preemphasis": "preemphasis",
}
HEAD = {
    "dim": "decoder_hidden_size",
    "num_layers": "num_decoder_layers",
    "max_tokens_per_frame": "max_symbols_per_step",
}
_HEAD_DEFAULTS = {"dim": 640, "num_layers": 2, "max_tokens_per_frame": 10}

# As their model cards have them. A cache that transformers has filled holds no card.
_LANGUAGES = {
    "nvidia/parakeet-ctc-0.6b": "en",
    "nvidia/parakeet-tdt-0.6b-v3": (
        "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
    ),
}


class ParakeetImporter(Importer):
    """A FastConformer under a CTC, RNN-T or TDT head."""

    model_types = ("parakeet_ctc", "parakeet_rnnt", "parakeet_tdt")

    def __init__(self, files: HubFiles) -> None:
        super().__init__(files)
        self._head = self.config["model_type"].removeprefix("parakeet_")
        self._vocab_size = self.config.get("vocab_size", 1025 if self._head == "ctc" else 8193)
        self._encoder = self._section(self.config, "encoder_config", "config.json")
        if self._encoder.get("hidden_act") == "swish":
            self._encoder["hidden_act"] = "silu"
        self.require_config(
            self._encoder,
            model_type="parakeet_encoder",
            hidden_act="silu",
            subsampler_hidden_act="relu",
            subsampling_conv_kernel_size=3,
            subsampling_conv_stride=2,
            num_key_value_heads=self._encoder.get("num_attention_heads", 8),
        )
        if self._head != "ctc":
            self.require_config(hidden_act="relu")

    def params(self) -> RunParams:
        audio, bins = self._audio_settings(), self._encoder.get("num_mel_bins", 80)
        if audio.get("feature_size", bins) != bins:
            raise UserError(
                f"{self.name} has features of {audio['feature_size']} bins (feature_size), but its "
                f"encoder reads {bins} (num_mel_bins)"
            )
        special, languages = self._special_ids, self._languages()
        try:
            frontend = ParakeetLogMel.Params(num_bins=bins, **_renamed(audio, FRONTEND))
            tokenizer = HuggingFaceTokenizer.Params(
                vocab_size=self._vocab_size, blank_id=special.blank, unknown_id=special.unknown
            )
            layout = FastConformerLayout.Params(**_renamed(self._encoder, LAYOUT))
            heads = {self._head: self._head_params()}
        except UserError as error:
            raise UserError(f"in the configuration of {self.name}: {error}") from None
        input = SpeechInput.Params(frontend=frontend, tokenizer=tokenizer)
        input.known_languages = languages
        task = AsrTask.Params(encoder=FastConformer.Params(layout=layout), heads=heads)
        task.search.Set(window_seconds=30, guards=True)
        task.search.Set(hotword_bonus=1.5, lm_weight=0.1, word_bonus=0.5)
        return RunParams(model=self.name, task=task, input=input)

    def assets(self) -> Assets:
        tokens = self.files.required(TOKENIZER_JSON).read_bytes()
        return {TOKENIZER_JSON: tokens, STATISTICS: dump(mean=[0], stddev=[1])}

    def weights(self) -> Weights:
        layout = self.params().Get("task.encoder.layout")
        order = tokenizer_ids(self._vocab_size, self._special_ids)
        name = f"heads.{self._head}"
        if self._head == "ctc":
            head = tensor_names.ctc_head(name, order)
        else:
            head = tensor_names.transducer_head(name, self._head_params(), order)
        with self.tensors() as tensors:
            yield from loaded([*tensor_names.encoder(layout, self._encoder), *head], tensors)

    def _head_params(self) -> Head.Params:
        if self._head == "ctc":
            return CtcHead.Params()
        durations = self.config.get("durations", range(5)) if self._head == "tdt" else ()
        durations = tuple(durations) if isinstance(durations, list | range) else durations
        return TdtHead.Params(durations=durations, **_HEAD_DEFAULTS | _renamed(self.config, HEAD))

    def _audio_settings(self) -> dict[str, Any]:
        """Returns the feature extractor's settings, from the newer file or else the older."""
        newer, older = "processor_config.json", "preprocessor_config.json"
        audio = {}
        if self.files.is_at_hand(newer) or not self.files.is_at_hand(older):
            audio = self._section(self.files.json(newer), "feature_extractor", newer)
        audio = audio or self.files.json(older)
        self.require_config(audio, feature_extractor_type="ParakeetFeatureExtractor")
        return audio | {"preemphasis": audio.get("preemphasis", 0.97) or 0.0}

    def _languages(self) -> tuple[str, ...]:
        """Returns the languages that the model is said to know. A fine-tune may know others."""
        known = _LANGUAGES.get(self.files.repository.lower())
        return tuple(known.split()) if known else self.files.card_languages() or (ANY_LANGUAGE,)

    @functools.cached_property
    def _special_ids(self) -> SpecialIds:
        self.files.required(TOKENIZER_JSON)
        model = self._section(self.files.json(TOKENIZER_JSON), "model", TOKENIZER_JSON)
        pieces, unknown = model.get("vocab"), model.get("unk_id")
        if isinstance(pieces, dict):
            unknown = pieces.get(str(model.get("unk_token")))
        key, default = ("pad_token_id", 1024) if self._head == "ctc" else ("blank_token_id", 8192)
        if not isinstance(blank := self.config.get(key, default), int):
            raise UserError(f"{self.name} has {key} {blank!r}, where the blank's id must be")
        return SpecialIds(blank, None if unknown == blank else unknown)

    def _section(self, settings: dict[str, Any], key: str, file: str) -> dict[str, Any]:
        if not isinstance(section := settings.get(key) or {}, dict):
            raise UserError(f"{file} of {self.name} is damaged: {key} is not a JSON object")
        return section


def _renamed(settings: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {ours: settings[theirs] for ours, theirs in names.items() if theirs in settings}
