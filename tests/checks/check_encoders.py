"""The encoders that are built from public parts learn the demo, and export whole and streaming."""

import sys

import pytest

from asrkit.cli._trainer import main
from support.corpora import ROOT

EXAMPLE = ROOT / "examples/digits.flac"
E_BRANCHFORMER = (
    "task.encoder:EBranchformer;task.encoder.dim:64;task.encoder.num_blocks:2;"
    "task.encoder.kernel_size:9;task.encoder.merge_kernel_size:3;task.encoder.dropout:0;"
    "task.encoder.subsampling_channels:16;task.intermediate_blocks:(1,)"
)
CHUNKS = "task.encoder.chunks:Chunks;task.encoder.chunks.history:16"
RUNS = {
    "whole": ("demo.Conformer", E_BRANCHFORMER),
    "streaming": ("demo.Conformer", f"{E_BRANCHFORMER};{CHUNKS}"),
    "example": ("streaming_encoder.Digits", ""),
}


@pytest.fixture(scope="module", params=RUNS)
def logdir(request, tmp_path_factory):
    folder, (recipe, overrides) = (
        tmp_path_factory.mktemp("runs") / request.param,
        RUNS[request.param],
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path, str(ROOT / "examples")])
        flags = [f"--model={recipe}", f"--logdir={folder}"]
        steps = "train.max_steps:600;train.cosine_steps:600;train.save_interval_steps:600"
        assert main([*flags, f"--model_params_override={steps};{overrides}"]) == 0
    return folder


def test_it_learns(logdir):
    scores = (logdir / "decoder_dev/score-00000600.txt").read_text()
    print(scores)
    wer = next(line for line in scores.splitlines() if line.startswith("wer"))
    assert float(wer.split()[-1]) < 0.3


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_a_graph_gives_the_models_words(logdir, cli, tmp_path, format):
    cli("export", f"--model={logdir}", f"--format={format}", f"--out={tmp_path}/graph")
    expected = cli("transcribe", f"--model={logdir}", EXAMPLE).out
    assert expected.strip()
    flags = [] if logdir.name == "whole" else ["--stream"]
    for model in (logdir, tmp_path / "graph"):
        assert cli("transcribe", f"--model={model}", *flags, EXAMPLE).out == expected
