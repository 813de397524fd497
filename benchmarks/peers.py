"""The peers' side of each benchmark. It runs in an environment without asrkit."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torchaudio
from torch import Tensor

from benchmarks import ctc_peers, torch_model, torch_trainer, work
from benchmarks.work import Floats, Measured, timed


def encoder_step() -> Measured:
    model, (rows, frames, _) = torch_model.conformer(), work.ENCODER_INPUT
    x, upstream = (torch.from_numpy(work.normal(*work.ENCODER_INPUT, seed=n)) for n in (0, 1))

    def step() -> list[Tensor]:
        y, _ = model(x.requires_grad_(), torch.full([rows], frames))
        return [y.detach(), *torch.autograd.grad(y, [x, *model.parameters()], upstream)]

    seconds, _ = timed(step)
    torch_model.as_asrkit(model)
    y, by_x, *_ = step()
    return Measured(seconds, {"output": y, "gradient": by_x})


def _train(transducer: bool) -> Measured:
    model, cuts = torch_model.Recognizer(transducer), torch_trainer.cuts()
    ids = json.loads(Path("steps.json").read_text())
    steps = [[cuts.subset(cut_ids=each) for each in step] for step in ids]
    seconds = torch_trainer.train(model, steps)[1:]
    audio = [sum(cut.duration for each in step for cut in each) for step in steps[1:]]
    x, y = (torch.from_numpy(each) for each in np.load("utterance.npz").values())
    with torch.no_grad():
        sizes = torch.tensor([[x.shape[1]], [y.shape[1]]])
        loss = torch_model.as_asrkit(model)(x, sizes[0], y, sizes[1])
    return Measured(seconds, {"loss": loss, "audio": audio}, audio)


def train_ctc() -> Measured:
    return _train(transducer=False)


def train_transducer() -> Measured:
    return _train(transducer=True)


def _loss(loss: Callable[..., Tensor], shape: tuple[int, ...]) -> Measured:
    logits = torch.from_numpy(work.normal(*shape)).requires_grad_()
    labels = torch.from_numpy(work.labels(shape[0]))
    sizes = [torch.full([len(x)], x.shape[1], dtype=torch.int32) for x in (logits, labels)]

    def step() -> tuple[Tensor, Tensor]:
        losses = loss(logits, labels, *sizes, blank=0, reduction="none")
        return losses.detach(), torch.autograd.grad(losses.sum(), logits)[0]

    seconds, (losses, gradient) = timed(step)
    return Measured(seconds, {"loss": losses, "gradient": gradient[-1]})


def ctc_loss() -> Measured:
    def loss(logits: Tensor, *rest: Tensor, **options: object) -> Tensor:
        log_probs = logits.log_softmax(-1).transpose(0, 1)
        return torch.nn.functional.ctc_loss(log_probs, *rest, **options)

    return _loss(loss, work.CTC_LOGITS)


def transducer_loss() -> Measured:
    return _loss(torchaudio.functional.rnnt_loss, work.TRANSDUCER_LOGITS)


def _fbank(compute: Callable[[Floats], object]) -> Measured:
    files = dict(list(work.librispeech().items())[::4])
    clips = [32768 * work.samples(file) for file in files]
    seconds, features = timed(lambda: [compute(clip) for clip in clips])
    return Measured(seconds, {"features": features[0]}, work.duration(files))


def fbank_by_torchaudio() -> Measured:
    fbank = torchaudio.compliance.kaldi.fbank
    return _fbank(lambda clip: fbank(torch.from_numpy(clip)[None], num_mel_bins=80))


def fbank_by_kaldi_native_fbank() -> Measured:
    import kaldi_native_fbank

    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80

    def compute(clip: Floats) -> list[Floats]:
        bank = kaldi_native_fbank.OnlineFbank(options)
        bank.accept_waveform(work.RATE, clip.tolist())
        return [bank.get_frame(at).copy() for at in range(bank.num_frames_ready)]

    return _fbank(compute)


def input_pipeline() -> Measured:
    from lhotse.dataset import SimpleCutSampler

    sampler = SimpleCutSampler(torch_trainer.cuts().sort_by_duration(), max_duration=40)
    loader = torch_trainer.loader(sampler, workers=0)
    seconds, batches = timed(lambda: list(loader))
    parts = [(x.numpy(), frames.numpy(), tokens.numpy()) for x, frames, _, tokens in batches]
    return Measured(seconds, work.contents(parts), work.duration(work.librispeech()))


def spec_augment() -> Measured:
    augment, features = torch_trainer.spec_augment(work.WARP_FRAMES), work.normal(*work.FEATURES)
    seconds, result = timed(lambda: augment(torch.from_numpy(features)))
    return Measured(seconds, work.changes(features, result.numpy()))


def beam_search_by_pyctcdecode() -> Measured:
    blank, *rest = json.loads(Path("tokens.json").read_text())
    silent = iter("0123456789")  # It wants no two tokens alike, and some spell nothing.
    decoder = ctc_peers.pyctcdecode([blank, *(x or next(silent) for x in rest)], Path("lm.arpa"))
    return work.searched(lambda weight, bonus: decoder(weight, bonus, work.BEAM))


def beam_search_by_flashlight_text() -> Measured:
    tokens = json.loads(Path("tokens.json").read_text())
    words, space = sorted(set(Path("lm.txt").read_text().split())), tokens.index(" ")
    lexicon = {word: [*map(tokens.index, word), space] for word in words}
    decoder = ctc_peers.flashlight(lexicon, len(tokens), space, Path("lm.arpa"))
    return work.searched(lambda weight, bonus: decoder(weight, bonus, work.BEAM))


def transcribe() -> Measured:
    """Transcribes a file at a time, since padding would change this model's transcripts."""
    import transformers

    processor = transformers.Wav2Vec2Processor.from_pretrained(work.WAV2VEC2)
    model, files = transformers.Wav2Vec2ForCTC.from_pretrained(work.WAV2VEC2), work.an4("test")

    @torch.inference_mode()
    def text(file: Path) -> str:
        audio = processor(work.samples(file), sampling_rate=work.RATE, return_tensors="pt")
        ids = model(audio.input_values).logits[0].argmax(-1)
        return " ".join(processor.decode(ids).split())

    seconds, heard = timed(
        lambda: list(map(text, files)), 1, lambda: list(map(text, list(files)[:10]))
    )
    return Measured(seconds, {"text": heard}, work.duration(files))


def step_flops() -> Measured:
    """Counts a step's operations by XLA's cost analysis, which only JAX offers in Python."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    from jaxlib import _jax, xla_client

    module = xla_client.XlaComputation(Path("step.hlo").read_bytes()).as_hlo_module()
    costs = _jax.hlo_module_cost_analysis(jax.devices()[0].client, module)
    return Measured([], {"flops": costs["flops"]})


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # As TensorFlow does. Threads started later inherit it.
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    work.serve(globals())
