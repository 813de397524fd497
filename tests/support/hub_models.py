"""Tiny wav2vec2 checkpoints with random weights, in Hugging Face's layout."""

import json

import numpy as np
import safetensors.numpy

from support.corpora import some_utterances, write_subset

BASE = "facebook/wav2vec2-base-960h"
# The blank and the unknown token are where fine-tuning scripts put them: last.
VOCABULARY = ["|", *"TACDEGHNORSW", "[UNK]", "[PAD]"]
AUDIO = np.random.RandomState(1).normal(0.02, 0.1, 1500).astype(np.float32)
LAYOUTS = {
    "base": {},
    "large": {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True},
    "conformer": {
        "model_type": "wav2vec2-conformer",
        "architectures": ["Wav2Vec2ConformerForCTC"],
        "position_embeddings_type": "rotary",
        "conv_depthwise_kernel_size": 5,
        "feat_extract_norm": "layer",
        "conv_bias": True,
        "hidden_act": "swish",
    },
}


def write(folder, layout="base", **changes):
    """Writes a checkpoint of one of the LAYOUTS, with `changes` to its config.json."""
    config = {
        "model_type": "wav2vec2",
        "architectures": ["Wav2Vec2ForCTC"],
        "conv_dim": [6, 6, 6],
        "conv_kernel": [10, 8, 8],
        "conv_stride": [5, 8, 8],
        "hidden_size": 8,
        "intermediate_size": 12,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_conv_pos_embeddings": 4,
        "num_conv_pos_embedding_groups": 2,
        "vocab_size": len(VOCABULARY),
        "pad_token_id": len(VOCABULARY) - 1,
    }
    config |= LAYOUTS[layout] | changes
    files = {
        "config.json": config,
        "preprocessor_config.json": {"do_normalize": True, "sampling_rate": 16000},
        "vocab.json": {token: id for id, token in enumerate(VOCABULARY)},
        "tokenizer_config.json": {"unk_token": {"content": "[UNK]"}, "pad_token": "[PAD]"},
    }
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    shapes = {
        f"{config['model_type'].replace('-', '_')}.{k}": v for k, v in _shapes(layout).items()
    }
    if "ForCTC" in config["architectures"][0]:
        shapes |= _module("lm_head", len(VOCABULARY), 8)
    random = np.random.RandomState(0)
    tensors = {name: random.normal(0, 0.5, shape).astype("f4") for name, shape in shapes.items()}
    tensors |= {name: each**2 + 0.1 for name, each in tensors.items() if name.endswith("_var")}
    if layout == "conformer":  # Buffers.
        top = "wav2vec2_conformer.encoder"
        tensors[f"{top}.embed_positions.inv_freq"] = np.float32([1, 0.7])  # Not the usual 0.01.
        for n in (0, 1):
            tensors[f"{top}.layers.{n}.conv_module.batch_norm.num_batches_tracked"] = np.array(1)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def _module(name, *shape, bias=True):
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {})


def _shapes(layout):
    shapes = {"masked_spec_embed": [8]} | _module("encoder.layer_norm", 8)
    for n, shape in enumerate([(6, 1, 10), (6, 6, 8), (6, 6, 8)]):
        shapes |= _module(f"feature_extractor.conv_layers.{n}.conv", *shape, bias=layout != "base")
        if n == 0 or layout != "base":
            shapes |= _module(f"feature_extractor.conv_layers.{n}.layer_norm", 6)
    shapes |= _module("feature_projection.layer_norm", 6)
    shapes |= _module("feature_projection.projection", 8, 6)
    old, new = ("weight_g", "weight_v"), [f"parametrizations.weight.original{n}" for n in (0, 1)]
    size, direction = old if layout == "base" else new
    positions = {"bias": [8], size: [1, 1, 4], direction: [8, 4, 4]}
    shapes |= {f"encoder.pos_conv_embed.conv.{k}": v for k, v in positions.items()}
    block = _conformer_block() if layout == "conformer" else _transformer_block()
    return shapes | {f"encoder.layers.{n}.{k}": v for n in (0, 1) for k, v in block.items()}


def _feed_forward(name):
    return _module(f"{name}.intermediate_dense", 12, 8) | _module(f"{name}.output_dense", 8, 12)


def _transformer_block():
    shapes = _module("layer_norm", 8) | _module("final_layer_norm", 8)
    for each in ("q", "k", "v", "out"):
        shapes |= _module(f"attention.{each}_proj", 8, 8)
    return shapes | _feed_forward("feed_forward")


def _conformer_block():
    shapes = _feed_forward("ffn1") | _feed_forward("ffn2")
    for each in ("ffn1_", "ffn2_", "self_attn_", "final_", "conv_module."):
        shapes |= _module(f"{each}layer_norm", 8)
    for each in ("q", "k", "v", "out"):
        shapes |= _module(f"self_attn.linear_{each}", 8, 8)
    kernels = {
        "pointwise_conv1": (16, 8, 1),
        "depthwise_conv": (8, 1, 5),
        "pointwise_conv2": (8, 8, 1),
    }
    shapes |= {f"conv_module.{name}.weight": shape for name, shape in kernels.items()}
    statistics = ("weight", "bias", "running_mean", "running_var")
    return shapes | {f"conv_module.batch_norm.{name}": [8] for name in statistics}


def logits(name, clips):
    """Returns asrkit's logits for one batch of clips, with columns in the checkpoint's order."""
    from asrkit._pretrained.find import find_source

    source = find_source(str(name))
    model = source.model(source.params())
    encoded = model.task.encoder(model.audio_decoder.features_of(clips, 16000))
    values = model.task.heads["ctc"].output(encoded.values).numpy()
    columns = np.argsort(source._vocabulary[1])
    return [row[:size, columns] for row, size in zip(values, encoded.lengths, strict=True)]


def fine_tune(trainer, folder, source, overrides="", text=str, name="run", status=0):
    """Trains custom.Wav2Vec2 for three steps in `folder / name`, and returns its log."""
    utterances = {k: (s, text(t)) for k, (s, t) in some_utterances([1, 2, 3]).items()}
    if not (corpus := folder / f"{name}-corpus").exists():
        write_subset(corpus / "train-1", utterances)
    settings = ["train.max_steps:3;train.freeze_steps:2;input.batch_seconds:4", overrides]
    return trainer(
        "--model=custom.Wav2Vec2",
        f"--data_dir={corpus}",
        f"--logdir={folder / name}",
        f"--model_params_override=train.init_from:{source};train.summary_interval_steps:1",
        *(f"--model_params_override={each}" for each in settings),
        "--job=trainer",
        status=status,
    ).err
