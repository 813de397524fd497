"""A FastConformer under a CTC, RNN-T or TDT head, as a Hugging Face Parakeet checkpoint."""

from typing import Any

from asrkit._base.errors import UserError
from asrkit._pretrained.exporter import Checkpoint, Exporter, renamed_keys
from asrkit._pretrained.hub import Tensors
from asrkit._pretrained.parakeet import tensor_names
from asrkit._pretrained.parakeet.importer import FRONTEND, HEAD, LAYOUT
from asrkit._pretrained.tensor_table import saved
from asrkit._tokens.tokenizer_json import TOKENIZER_JSON
from asrkit._tokens.vocabulary import tokenizer_ids
from asrkit.core import Assets, RunParams
from asrkit.inputs import HuggingFaceTokenizer, ParakeetLogMel
from asrkit.layers import FastConformer, FastConformerLayout
from asrkit.tasks.asr import CtcHead, TdtHead

# The dense layers of a block whose biases each key of `encoder_config` switches on.
_BIASED = {
    "attention_bias": [
        *(f"attention.{part}" for part in ("query", "key", "value", "output")),
        *(f"feed_forward_{side}.{part}" for side in ("in", "out") for part in ("hidden", "output")),
    ],
    "convolution_bias": ["convolution.gate", "convolution.output"],
}


class ParakeetExporter(Exporter):
    """Writes a `parakeet_ctc`, `parakeet_rnnt` or `parakeet_tdt`."""

    encoder_class = FastConformer

    def __init__(self, p: RunParams, assets: Assets) -> None:
        super().__init__(p, assets)
        self.require_class("input.frontend", self.input.frontend, ParakeetLogMel)
        self.require_class("input.tokenizer", self.input.tokenizer, HuggingFaceTokenizer)
        self.require_class(f"task.{self.head_name}", self.head, CtcHead, TdtHead)
        self._kind = "ctc"
        if issubclass(self.head.cls, TdtHead):
            durations, key = tuple(self.head.durations), f"task.{self.head_name}.durations"
            # transformers takes an output's index for its duration.
            self.require_value(key, durations, tuple(range(len(durations))))
            self._kind = "tdt" if durations else "rnnt"
        tokenizer = self.input.tokenizer.Instantiate(assets)
        self._tokens, self._special = list(tokenizer.vocabulary), tokenizer.special_ids
        if self._special.blank is None:
            raise UserError("input.tokenizer.blank_id is None, and transformers needs a blank")
        self._blank: int = self._special.blank
        self._pad = self._blank if self._kind == "ctc" else self._id_of("<pad>", self._blank)

    def convert(self, weights: Tensors) -> Checkpoint:
        layout = self.task.encoder.layout or FastConformerLayout.Params()
        encoder = self._encoder_config(layout, weights)
        config = {
            "model_type": f"parakeet_{self._kind}",
            "architectures": [f"ParakeetFor{self._kind.upper()}"],
            "dtype": "float32",
            "vocab_size": len(self._tokens),
            "pad_token_id": self._pad,
            "encoder_config": encoder,
        }
        files = {"config.json": config, **self._processor_files()}
        order = tokenizer_ids(len(self._tokens), self._special)
        if self._kind == "ctc":
            head = tensor_names.ctc_head(self.head_name, order)
        else:
            head = tensor_names.transducer_head(self.head_name, self.head, order)
            config |= renamed_keys(self.head, HEAD) | {"blank_token_id": self._blank}
            config |= {"durations": self.head.durations} if self._kind == "tdt" else {}
            files["generation_config.json"] = self._generation_config()
        return Checkpoint(files, saved([*tensor_names.encoder(layout, encoder), *head], weights))

    def _encoder_config(self, layout: Any, weights: Tensors) -> dict[str, Any]:
        """A base without biases gets them only if training has moved them from zero."""
        blocks = [f"encoder.blocks.{number}" for number in range(layout.num_blocks)]
        return {
            "model_type": "parakeet_encoder",
            **renamed_keys(layout, LAYOUT),
            "num_key_value_heads": layout.num_heads,
            "num_mel_bins": self.input.frontend.num_bins,
            "dropout": self.task.encoder.dropout,
            **{
                key: any(weights(f"{block}.{x}.bias").any() for block in blocks for x in layers)
                for key, layers in _BIASED.items()
            },
        }

    def _generation_config(self) -> dict[str, Any]:
        size = len(self._tokens)
        return {
            "decoder_start_token_id": self._blank,
            "pad_token_id": self._pad,
            # Without one, even one that is never written, a batch's finished rows are not padded.
            "eos_token_id": self._id_of("<|endoftext|>", size),
            "suppress_tokens": list(range(size, size + len(self.head.durations))) or None,
        }

    def _processor_files(self) -> dict[str, Any]:
        processor, unknown = {"processor_class": "ParakeetProcessor"}, self._special.unknown
        audio = {
            "feature_extractor_type": "ParakeetFeatureExtractor",
            "feature_size": self.input.frontend.num_bins,
            **renamed_keys(self.input.frontend, FRONTEND),
            "return_attention_mask": True,
        }
        own = {"blank_token": self._tokens[self._blank], "decoder_type": self._kind}
        return {
            "processor_config.json": processor | own | {"feature_extractor": audio},
            "preprocessor_config.json": processor | audio,
            TOKENIZER_JSON: self.assets[TOKENIZER_JSON],
            "tokenizer_config.json": {
                **processor,
                "tokenizer_class": "ParakeetTokenizer",
                "clean_up_tokenization_spaces": False,
                "pad_token": self._tokens[self._pad],
                "unk_token": None if unknown is None else self._tokens[unknown],
            },
        }

    def _id_of(self, token: str, default: int) -> int:
        return self._tokens.index(token) if token in self._tokens else default
