"""Tiny Parakeet checkpoints with random weights, in Hugging Face's layouts."""

import json

import numpy as np
import safetensors.numpy
import soundfile

from support.corpora import ROOT

PIECES = ["<unk>", "▁", *"aeinorst.", "▁t", "▁A", "in"]
BLANK = len(PIECES)
DIM, HIDDEN, CHANNELS, JOINT = 8, 12, 3, 6
_TRANSDUCER = {"blank_token_id": BLANK, "pad_token_id": BLANK, "decoder_hidden_size": JOINT}
# Each one's config.json, and then its encoder_config, where they differ.
LAYOUTS = {
    "ctc": ({"pad_token_id": BLANK}, {}),
    "tdt": (
        _TRANSDUCER | {"durations": [0, 1, 2]},
        {
            "num_mel_bins": 128,
            "scale_input": False,
            "attention_bias": False,
            "convolution_bias": False,
        },
    ),
    "rnnt": (
        _TRANSDUCER | {"num_decoder_layers": 1, "max_symbols_per_step": 3},
        {"subsampling_factor": 4, "conv_kernel_size": 5},
    ),
}


def clips():
    """Returns three stretches of speech at 16 kHz, whose lengths fit no hop or stride."""
    samples, rate = soundfile.read(ROOT / "examples/digits.flac", dtype="float32")
    samples = np.interp(np.arange(0, len(samples), rate / 16000), range(len(samples)), samples)
    samples += np.random.RandomState(0).normal(0, 1e-3, len(samples))
    return [np.float32(samples[a:b]) for a, b in ((0, 33333), (9000, 13319), (20000, 36001))]


def write(folder, layout="ctc", encoder=(), **changes):
    """Writes a checkpoint of one of the LAYOUTS, with changes to its config.json alone."""
    top, inner = LAYOUTS[layout]
    inner = {
        "model_type": "parakeet_encoder",
        "hidden_size": DIM,
        "intermediate_size": HIDDEN,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "subsampling_conv_channels": CHANNELS,
    } | inner
    config = {"model_type": f"parakeet_{layout}", "vocab_size": BLANK + 1} | top
    audio = {"feature_extractor_type": "ParakeetFeatureExtractor"}
    audio["feature_size"] = inner.get("num_mel_bins", 80)
    files = {
        "config.json": config | {"encoder_config": inner | dict(encoder)} | changes,
        "tokenizer.json": _tokenizer(),
    }
    if layout == "ctc":
        files["preprocessor_config.json"] = audio
    else:
        files["processor_config.json"] = {"feature_extractor": audio}
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    shapes = {f"encoder.{k}": v for k, v in _encoder(inner).items()} | _head(layout, config)
    random = np.random.RandomState(0)
    tensors = {name: random.normal(0, 0.5, shape).astype("f4") for name, shape in shapes.items()}
    tensors |= {name: each**2 + 0.1 for name, each in tensors.items() if name.endswith("_var")}
    # All of this lets the audio, and not a constant, choose the tokens.
    for name, each in tensors.items():
        if name.endswith(("bias", "linear2.weight", "o_proj.weight", "conv2.weight")):
            each /= 8
        elif "norm" in name and name.endswith("weight"):
            each[:] = 1 + each / 4
    kernel = tensors["encoder.subsampling.linear.weight"].reshape(DIM, CHANNELS, -1)
    kernel -= kernel.mean(2, keepdims=True)
    if layout != "ctc":
        tensors["decoder.decoder_projector.weight"] *= 8
    if layout == "tdt":  # transformers would stay on one frame for ever.
        tensors["joint.head.bias"][BLANK + 1] = -2
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def _tokenizer():
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    vocab = {piece: id for id, piece in enumerate(PIECES)}
    merges = [["▁", "t"], ["i", "n"]]
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": id, "content": text, "special": True} | flags
            for id, text in ((0, "<unk>"), (BLANK, "<blank>"))
        ],
        "pre_tokenizer": spaces,
        "decoder": spaces,
        "model": {"type": "BPE", "unk_token": "<unk>", "vocab": vocab, "merges": merges},
    }


def _module(name, *shape, bias=True):
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {})


def _encoder(config):
    factor, bias = config.get("subsampling_factor", 8), config.get("attention_bias", True)
    shapes = _module("subsampling.layers.0", CHANNELS, 1, 3, 3)
    for stage in range(1, factor.bit_length() - 1):
        shapes |= _module(f"subsampling.layers.{3 * stage - 1}", CHANNELS, 1, 3, 3)
        shapes |= _module(f"subsampling.layers.{3 * stage}", CHANNELS, CHANNELS, 1, 1)
    flat = CHANNELS * config.get("num_mel_bins", 80) // factor
    shapes |= _module("subsampling.linear", DIM, flat)
    block = {f"self_attn.bias_{each}": [2, DIM // 2] for each in "uv"}
    block |= _module("self_attn.relative_k_proj", DIM, DIM, bias=False)
    for each in "qkvo":
        block |= _module(f"self_attn.{each}_proj", DIM, DIM, bias=bias)
    for each in ("feed_forward1", "feed_forward2"):
        block |= _module(f"{each}.linear1", HIDDEN, DIM, bias=bias)
        block |= _module(f"{each}.linear2", DIM, HIDDEN, bias=bias)
    for each in ("feed_forward1", "feed_forward2", "self_att", "conv", "out"):
        block |= _module(f"norm_{each}", DIM)
    block |= _module("conv.pointwise_conv1", 2 * DIM, DIM, 1, bias=bias)
    block |= _module("conv.depthwise_conv", DIM, 1, config.get("conv_kernel_size", 9), bias=bias)
    block |= _module("conv.pointwise_conv2", DIM, DIM, 1, bias=bias)
    block |= {f"conv.norm.{x}": [DIM] for x in ("weight", "bias", "running_mean", "running_var")}
    return shapes | {f"layers.{n}.{k}": v for n in (0, 1) for k, v in block.items()}


def _head(layout, config):
    if layout == "ctc":
        return _module("ctc_head", BLANK + 1, DIM, 1)
    shapes = _module("encoder_projector", JOINT, DIM)
    shapes |= _module("decoder.embedding", BLANK + 1, JOINT, bias=False)
    for n in range(config.get("num_decoder_layers", 2)):
        for each in ("ih", "hh"):
            shapes[f"decoder.lstm.weight_{each}_l{n}"] = [4 * JOINT, JOINT]
            shapes[f"decoder.lstm.bias_{each}_l{n}"] = [4 * JOINT]
    shapes |= _module("decoder.decoder_projector", JOINT, JOINT)
    return shapes | _module("joint.head", BLANK + 1 + len(config.get("durations", ())), JOINT)
