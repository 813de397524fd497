"""Tiny Whisper checkpoints with random weights, in each layout that the hub has."""

import functools
import json
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from support.corpora import ROOT

GOLDEN = ROOT / "tests/golden/whisper_outputs.json"
MERGES = ["Ġ t", "h e", "Ġt he", "Ġ a", "i n", "Ġ c", "a t", "Ġc at"]
END = 256 + len(MERGES)
LANGUAGES = ["en", "zh", "fr", "fa", "jw"]
CONTROLS = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]
SPECIAL = {
    name: END + number
    for number, name in enumerate(["endoftext", "startoftranscript", *LANGUAGES, *CONTROLS])
}
_TIMESTAMPS = [f"{n / 50:.2f}" for n in range(101)]
_FORCED = [[1, None], [2, SPECIAL["transcribe"]]]

# What each layout changes in config.json and generation_config.json, and in the other files.
LAYOUTS = {
    "multilingual": {},
    "english": {
        "generation": {
            "is_multilingual": False,
            "forced_decoder_ids": [[1, SPECIAL["notimestamps"]]],
            "lang_to_id": None,
            "task_to_id": None,
        }
    },
    # A whole window, 128 bins, float16, and a decoder that has kept its teacher's alignment heads.
    "distilled": {
        "config": {"num_mel_bins": 128, "max_source_positions": 1500, "decoder_layers": 1},
        "dtype": "f2",
    },
    "tuned": {
        "config": {"tie_word_embeddings": False},
        "generation": {"language": "french", "task": "translate", "forced_decoder_ids": None},
        "added": ["asrkit"],
    },
    "unforced": {
        "config": {"forced_decoder_ids": None},
        "generation": {"forced_decoder_ids": None, "alignment_heads": None},
        "stores_output": True,
    },
    "old": {"generation": None, "old_tokenizer": True},
}
# The arguments of transformers' `generate` that are tried, beyond none, on the first layout.
OPTIONS = {
    "language": {"language": "fa"},
    "translate": {"task": "translate"},
    "prompt": {"prompt": "the cat sat"},
    "timestamps": {"return_timestamps": True},
}


def clips(seconds=2):
    """Returns chirps in noise: short ones, one that nearly fills a window, and one that does."""
    found, random = [], np.random.RandomState(1)
    for number, size in enumerate([5000, 12345, 100, seconds * 16000 - 30, seconds * 16000]):
        chirp = np.sin(np.arange(size) ** 1.5 / (60 * 3**number)) * 0.5 / 3**number
        found.append(np.float32(chirp + random.normal(0, 10.0 ** -(1 + number), size)))
    return found


def write(folder, layout="multilingual", generation=(), **changes):
    """Writes a checkpoint of one of the LAYOUTS, with `changes` to its config.json."""
    own = LAYOUTS[layout]
    added = own.get("added", [])
    shared = {
        "bos_token_id": END,
        "eos_token_id": END,
        "pad_token_id": END,
        "decoder_start_token_id": SPECIAL["startoftranscript"],
        "begin_suppress_tokens": [32, END],
        # As in the real ones, and all that is not printable ASCII but for one split character.
        "suppress_tokens": [
            *(id for id in range(256) if not 32 <= id < 127 and id not in "ش".encode()),
            *range(END + 1, SPECIAL["notimestamps"]),
        ],
        "max_length": 24,
    }
    config = shared | {
        "model_type": "whisper",
        "architectures": ["WhisperForConditionalGeneration"],
        "vocab_size": END + len(SPECIAL) + len(_TIMESTAMPS) + len(added),
        "num_mel_bins": 80,
        "d_model": 16,
        "encoder_layers": 2,
        "decoder_layers": 2,
        "encoder_attention_heads": 4,
        "decoder_attention_heads": 2,
        "encoder_ffn_dim": 20,
        "decoder_ffn_dim": 24,
        "max_source_positions": 100,
        "max_target_positions": 24,
        "forced_decoder_ids": list(
            enumerate([SPECIAL[x] for x in ("zh", "transcribe", "notimestamps")], 1)
        ),
    }
    config |= own.get("config", {})
    tensors = _tensors(config, own.get("stores_output"), own.get("dtype", "f4"))
    files = _tokenizer_files(added, own.get("old_tokenizer")) | {
        "config.json": config | changes,
        "preprocessor_config.json": {
            "feature_extractor_type": "WhisperFeatureExtractor",
            "feature_size": config["num_mel_bins"],
            "chunk_length": config["max_source_positions"] // 50,
        },
    }
    if own.get("generation", {}) is not None:
        settings = shared | {
            "alignment_heads": [[0, 1], [1, 0]],
            "forced_decoder_ids": _FORCED,
            "is_multilingual": True,
            "lang_to_id": {f"<|{code}|>": SPECIAL[code] for code in LANGUAGES},
            "task_to_id": {task: SPECIAL[task] for task in CONTROLS[:2]},
            "max_initial_timestamp_index": 50,
            "no_timestamps_token_id": SPECIAL["notimestamps"],
            "prev_sot_token_id": SPECIAL["startofprev"],
        }
        settings |= own.get("generation", {}) | dict(generation)
        files["generation_config.json"] = {k: v for k, v in settings.items() if v is not None}
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def _tokenizer_files(added, is_old):
    """A byte's id is its value. Old tokenizers have no tokenizer.json and list no timestamps."""
    unprintable = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    pieces = [chr(256 + unprintable.index(n) if n in unprintable else n) for n in range(256)]
    vocab = {x: id for id, x in enumerate(pieces + [each.replace(" ", "") for each in MERGES])}
    names = [f"<|{name}|>" for name in [*SPECIAL, *(() if is_old else _TIMESTAMPS)]] + added
    ids = {name: END + number for number, name in enumerate(names)}
    if is_old:
        merges = "".join(f"{line}\n" for line in ["#version: 0.2", *MERGES])
        return {"vocab.json": vocab, "merges.txt": merges, "added_tokens.json": ids}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": id, "content": name, "special": id <= SPECIAL["notimestamps"], **flags}
            for name, id in ids.items()
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocab, "merges": MERGES},
    }
    return {"tokenizer.json": tokenizer}


def _tensors(config, stores_output, dtype):
    dim, shapes = config["d_model"], {}

    def module(name, *shape, bias=True):
        shapes.update({f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {}))

    module("encoder.conv1", dim, config["num_mel_bins"], 3)
    module("encoder.conv2", dim, dim, 3)
    module("encoder.embed_positions", config["max_source_positions"], dim, bias=False)
    module("decoder.embed_positions", config["max_target_positions"], dim, bias=False)
    module("decoder.embed_tokens", config["vocab_size"], dim, bias=False)
    for part, attentions in ("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"]):
        module(f"{part}.layer_norm", dim)
        for block in (f"{part}.layers.{n}" for n in range(config[f"{part}_layers"])):
            module(f"{block}.fc1", config[f"{part}_ffn_dim"], dim)
            module(f"{block}.fc2", dim, config[f"{part}_ffn_dim"])
            for norm in ["final", *attentions]:
                module(f"{block}.{norm}_layer_norm", dim)
            for name in (f"{a}.{x}_proj" for a in attentions for x in ("q", "k", "v", "out")):
                module(f"{block}.{name}", dim, dim, bias="k_" not in name)
    shapes = {f"model.{name}": shape for name, shape in shapes.items()}
    if not config.get("tie_word_embeddings", True):
        module("proj_out", config["vocab_size"], dim, bias=False)
    random, tensors = np.random.RandomState(0), {}
    for name, shape in shapes.items():
        spread = 0.1 if len(shape) == 1 else 2 / np.prod(shape[1:]) ** 0.5
        spread = 5 if "decoder.embed_positions" in name else spread  # Or it would repeat itself.
        tensors[name] = random.normal(name.endswith("norm.weight"), spread, shape).astype(dtype)
    output = tensors.get("proj_out.weight", tensors["model.decoder.embed_tokens.weight"])
    output[END] = 1.01 * output[ord("c")]  # So that some texts end,
    output[SPECIAL["notimestamps"] :][: 1 + len(_TIMESTAMPS)] *= 0.7  # and not all is timestamps.
    return tensors | ({"proj_out.weight": output.copy()} if stores_output else {})


class Loaded:
    """A checkpoint's model with its WindowDecoder, and the ids of its tokens in the checkpoint."""

    def __init__(self, name):
        from asrkit._pretrained.find import find_source
        from asrkit._searching.whisper.windows import WindowDecoder
        from asrkit.tasks.asr._whisper.network import TracedWhisper

        source = find_source(str(name))
        self.p = source.params()
        self.model = model = source.model(self.p)
        self.head = model.task.heads["attention"]
        parts = TracedWhisper(model.task.encoder, self.head), self.p.task.search
        self.decoder = WindowDecoder(*parts, model.vocabulary, model.extractor)
        end = self.p.input.tokenizer.blank_id
        self.own_ids = [
            end,
            -1,
            *(id for id in range(len(model.vocabulary.tokens) - 1) if id != end),
        ]

    def features(self, audio):
        from asrkit.core import Padded

        longest = max(map(len, audio))
        values = np.stack([np.pad(each, (0, longest - len(each))) for each in audio])
        lengths = np.int32([len(each) for each in audio])
        return self.model.extractor(Padded(*map(_tensor, (values, lengths))))

    @functools.cached_property
    def windows(self):
        return self.decoder.encode(self.features(clips(round(self.decoder.window_seconds))))


def _tensor(x):
    import tensorflow as tf

    return tf.constant(x)


@functools.cache
def shared():
    """Returns the first layout, loaded once for all the tests, which must leave it as it is."""
    with tempfile.TemporaryDirectory() as folder:
        return Loaded(write(Path(folder) / "model"))
