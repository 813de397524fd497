"""A WhisperTask's model, as a Hugging Face checkpoint."""

import json
from collections.abc import Iterable
from typing import Any

from asrkit._base.errors import UserError
from asrkit._pretrained.exporter import Checkpoint, Exporter
from asrkit._pretrained.hub import Tensors
from asrkit._pretrained.tensor_table import saved
from asrkit._pretrained.whisper import tensor_names
from asrkit._pretrained.whisper.importer import FRAMING
from asrkit._pretrained.whisper.tokenizer_files import tokenizer_files
from asrkit._tokens.text import language_of
from asrkit._tokens.tokenizer_json import TOKENIZER_JSON
from asrkit._tokens.vocabulary import tokenizer_ids
from asrkit.core import Assets, RunParams
from asrkit.inputs import HuggingFaceTokenizer, WhisperLogMel
from asrkit.layers import WhisperEncoder
from asrkit.tasks.asr import WhisperHead

_FRAMES_PER_SECOND = FRAMING["sampling_rate"] // FRAMING["hop_length"]


class WhisperExporter(Exporter):
    """Writes a `whisper`, which faster-whisper's converter takes too."""

    encoder_class = WhisperEncoder

    def __init__(self, p: RunParams, assets: Assets) -> None:
        super().__init__(p, assets)
        encoder, head, key = self.task.encoder, self.head, f"task.{self.head_name}"
        self.require_class("input.frontend", self.input.frontend, WhisperLogMel)
        self.require_class("input.tokenizer", self.input.tokenizer, HuggingFaceTokenizer)
        self.require_class(key, head, WhisperHead)
        self.require_value(f"{key}.dim", head.dim, encoder.dim)
        self.require_value(f"the number of {key}.logit_filters", len(head.logit_filters), 0)
        self.require_value(f"{key}.tokens.has_unknown", head.tokens.has_unknown, False)
        self.require_value("input.tokenizer.unknown_id", self.input.tokenizer.unknown_id, None)
        if encoder.window_frames % _FRAMES_PER_SECOND:
            raise UserError("transformers needs a task.encoder.window_frames of whole seconds")
        tokenizer = self.input.tokenizer.Instantiate(assets)
        if tokenizer.special_ids.blank is None:
            raise UserError("input.tokenizer.blank_id is None, but must be that of <|endoftext|>")
        self._end: int = tokenizer.special_ids.blank
        self._size = len(tokenizer.vocabulary)
        self._their_ids = tokenizer_ids(self._size, tokenizer.special_ids)

    def convert(self, weights: Tensors) -> Checkpoint:
        encoder, head = self.task.encoder, self.head
        decoder = tensor_names.decoder(self.head_name, head.num_blocks, self._end, head.tied_output)
        table = [*tensor_names.encoder(encoder.num_blocks), *decoder]
        tensors = {
            name if name == tensor_names.OUTPUT else tensor_names.PREFIX + name: value
            for name, value in saved(table, weights).items()
        }
        ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), self._end)
        ids["decoder_start_token_id"] = self._theirs([head.tokens.start])[0]
        last_special = self._theirs([head.tokens.no_timestamps or head.tokens.start])[0]
        files = {
            "config.json": self._config() | ids,
            "generation_config.json": self._generation_config() | ids,
            "preprocessor_config.json": {
                "processor_class": "WhisperProcessor",
                "feature_extractor_type": "WhisperFeatureExtractor",
                "feature_size": self.input.frontend.num_bins,
                "chunk_length": encoder.window_frames // _FRAMES_PER_SECOND,
                **FRAMING,
            },
            **tokenizer_files(json.loads(self.assets[TOKENIZER_JSON]), self._end, last_special),
        }
        return Checkpoint(files, tensors)

    def _config(self) -> dict[str, Any]:
        encoder, head = self.task.encoder, self.head
        config = {
            "model_type": "whisper",
            "architectures": ["WhisperForConditionalGeneration"],
            "dtype": "float32",
            "vocab_size": self._size,
            "num_mel_bins": self.input.frontend.num_bins,
            "d_model": encoder.dim,
            "max_source_positions": encoder.window_frames // 2,
            "max_target_positions": head.max_tokens,
            "tie_word_embeddings": head.tied_output,
            "dropout": encoder.dropout,
        }
        for part, p in (("encoder", encoder), ("decoder", head)):
            config[f"{part}_layers"] = p.num_blocks
            config[f"{part}_attention_heads"] = p.num_heads
            config[f"{part}_ffn_dim"] = p.feed_forward_dim
        return config

    def _generation_config(self) -> dict[str, Any]:
        """The model's language and task become the defaults of `generate`."""
        head, tokens, ids = self.head, self.head.tokens, self._their_ids
        config = {
            "max_length": head.max_tokens,
            "suppress_tokens": self._theirs(head.suppressed),
            "begin_suppress_tokens": self._theirs(head.suppressed_first),
            "is_multilingual": bool(tokens.languages),
            "max_initial_timestamp_index": 50,
            "return_timestamps": False,
            "no_timestamps_token_id": tokens.no_timestamps and ids[tokens.no_timestamps],
            "prev_sot_token_id": tokens.previous and ids[tokens.previous],
            "alignment_heads": [divmod(x, head.num_heads) for x in head.alignment_heads] or None,
        }
        if tokens.languages:
            language = language_of(self.input) or head.language
            code = language and tokens.Instantiate(len(ids)).code_of(language)
            config |= {
                "lang_to_id": {f"<|{k}|>": ids[v] for k, v in tokens.languages.items()},
                "task_to_id": {task: ids[id] for task, id in tokens.tasks.items()},
                "language": code,
                "task": self.task.search.task or head.task,
            }
        return {key: value for key, value in config.items() if value is not None}

    def _theirs(self, ids: Iterable[int]) -> list[int]:
        return [theirs for id in ids if (theirs := self._their_ids[id]) is not None]
