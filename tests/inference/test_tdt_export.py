"""A TDT head as a graph, whose stream carries the LSTM's state and the frames left to skip."""

import pytest

import asrkit
from asrkit.tasks.asr import TdtHead
from support.corpora import NO_BLOCKS, ROOT
from support.random_bundles import STREAMS, random_bundle

EXAMPLE = ROOT / "examples/digits.flac"
SIZES = "task.heads.t.dim:16;task.heads.t.max_tokens_per_frame:2"
HEAD = f"task.heads:{{'t': '{__name__}.WithoutHan'}};{SIZES}"


class WithoutHan(TdtHead):
    def __init__(self, p, input_dim, vocab_size):
        super().__init__(p, input_dim, vocab_size)
        self.forbid_tokens([5])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "bundle"
    return random_bundle(folder, f"{NO_BLOCKS};{HEAD};{STREAMS}")


@pytest.fixture(scope="module")
def text(model):
    return asrkit.load(model).transcribe(EXAMPLE)


@pytest.mark.parametrize("format", ["saved_model", "tflite", "onnx"])
def test_a_graph_gives_the_models_text_in_a_stream(cli, tmp_path, model, text, format):
    cli("export", f"--model={model}", f"--format={format}", f"--out={tmp_path / 'out'}")
    assert len(set(text)) >= 3
    assert "語" not in text
    streamed = cli("transcribe", f"--model={tmp_path / 'out'}", "--stream", EXAMPLE)
    assert streamed.out.splitlines() == [text]
