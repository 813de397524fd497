"""A Wav2Vec2 under a CTC head, as a Hugging Face checkpoint."""

from typing import Any

from asrkit._base.errors import UserError
from asrkit._pretrained.exporter import Checkpoint, Exporter, renamed_keys
from asrkit._pretrained.hub import Tensors
from asrkit._pretrained.tensor_table import Order, saved
from asrkit._pretrained.wav2vec2 import tensor_names
from asrkit._pretrained.wav2vec2.importer import LAYOUT
from asrkit.core import Assets, RunParams
from asrkit.core._vocabulary import BLANK, RESERVED, UNKNOWN
from asrkit.inputs import Characters, Waveform
from asrkit.layers import Wav2Vec2, Wav2Vec2Layout
from asrkit.tasks.asr import CtcHead

_PAD, _UNKNOWN, _SPACE = "<pad>", "<unk>", "|"
_SILENT = {"bos": "<s>", "eos": "</s>"}


class Wav2Vec2Exporter(Exporter):
    """Writes a `wav2vec2` or a `wav2vec2-conformer`, with the model's own characters."""

    encoder_class = Wav2Vec2

    def __init__(self, p: RunParams, assets: Assets) -> None:
        super().__init__(p, assets)
        self.require_class("input.frontend", self.input.frontend, Waveform)
        self.require_class("input.tokenizer", self.input.tokenizer, Characters)
        self.require_class(f"task.{self.head_name}", self.head, CtcHead)
        self._layout = self.task.encoder.layout or Wav2Vec2Layout.Params()
        tokens = list(self.input.tokenizer.Instantiate(assets).vocabulary)
        if _SPACE in tokens:  # transformers 5 ignores any other word_delimiter_token.
            raise UserError(
                f"the model has a token for {_SPACE!r}, which transformers would write as a space. "
                "Train on transcripts without it, or choose another --format."
            )
        self._ids, self._order = _numbered(tokens)

    def convert(self, weights: Tensors) -> Checkpoint:
        layout, config = self._layout, self._config()
        prefix = tensor_names.PREFIXES[config["model_type"]]
        tensors = saved(tensor_names.encoder(layout), weights, prefix)
        tensors |= saved(tensor_names.head(self.head_name, self._order), weights)
        biases = [
            name for name in tensors if ".conv_layers." in name and name.endswith("conv.bias")
        ]
        config["conv_bias"] = any(tensors[name].any() for name in biases)
        unused = [] if config["conv_bias"] else biases
        unused += [] if config["mask_time_prob"] else [f"{prefix}masked_spec_embed"]
        processor = {"processor_class": "Wav2Vec2Processor"}
        audio = {
            "feature_extractor_type": "Wav2Vec2FeatureExtractor",
            "feature_size": 1,
            "sampling_rate": self.input.frontend.sample_rate,
            "padding_value": 0.0,
            "do_normalize": layout.normalize_audio,
            "return_attention_mask": layout.convolution_norm == "layer",
        }
        tokenizer = {
            "tokenizer_class": "Wav2Vec2CTCTokenizer",
            "clean_up_tokenization_spaces": False,
            "do_lower_case": False,
            "word_delimiter_token": _SPACE,
            "pad_token": _PAD,
            "unk_token": _UNKNOWN,
            **{f"{role}_token": x if x in self._ids else None for role, x in _SILENT.items()},
        }
        files = {
            "config.json": config,
            "preprocessor_config.json": processor | audio,
            "tokenizer_config.json": processor | tokenizer,
            "vocab.json": self._ids,
        }
        return Checkpoint(files, {k: v for k, v in tensors.items() if k not in unused})

    def _config(self) -> dict[str, Any]:
        layout, encoder = self._layout, self.task.encoder
        config = {
            "model_type": "wav2vec2",
            "architectures": ["Wav2Vec2ForCTC"],
            "dtype": "float32",
            **renamed_keys(layout, LAYOUT),
            "do_stable_layer_norm": layout.blocks == "norm_before",
            "hidden_dropout": encoder.dropout,
            "mask_time_prob": encoder.time_mask_share,
            "mask_time_length": encoder.time_mask_frames,
            "vocab_size": len(self._ids),
            "pad_token_id": self._ids[_PAD],
            **{f"{role}_token_id": self._ids.get(token) for role, token in _SILENT.items()},
        }
        if layout.blocks == "conformer":
            config |= {
                "model_type": "wav2vec2-conformer",
                "architectures": ["Wav2Vec2ConformerForCTC"],
                "position_embeddings_type": "rotary",
                "conv_depthwise_kernel_size": layout.kernel_size,
                "num_conv_pos_embeddings": 1,  # Of the convolution that it never uses.
                "num_conv_pos_embedding_groups": layout.dim,
            }
        return config


def _numbered(tokens: list[str]) -> tuple[dict[str, int], Order]:
    """Returns the content of vocab.json, and the id that it gives to each of the task's tokens.

    The order is that of wav2vec2-base. Only two tokens that write nothing have a place in it.
    """
    silent = [id for id, token in enumerate(tokens) if not token]
    names = {BLANK: _PAD, **dict(zip(silent, _SILENT.values(), strict=False)), UNKNOWN: _UNKNOWN}
    for id, token in list(enumerate(tokens))[len(RESERVED) :]:
        if (name := _SPACE if token == " " else token) in names.values():
            raise UserError(f"two of the model's tokens are {token!r}, and vocab.json takes one")
        if name:
            names[id] = name
    theirs = {id: place for place, id in enumerate(names)}
    ids = {name: theirs[id] for id, name in names.items()}
    return ids, [theirs.get(id) for id in range(len(tokens))]
