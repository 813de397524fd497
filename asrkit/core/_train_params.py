"""The keys under `train`."""

from typing import Literal

from asrkit.corpus import Dataset
from asrkit.hyperparams import Define, Params


class TrainParams(Params):
    """What to train on, how, and for how long."""

    data: Dataset.Params = Define(Dataset.Params(), "The training set.")
    max_skipped: float = Define(
        0.05,
        "The largest share of bad rows that a run goes on with.",
        at_least=0,
        at_most=1,
        role="runtime",
    )
    hold_out: Literal["speakers", "utterances"] = Define(
        "speakers", "Where there is no Dev set, what to make it of."
    )
    hold_out_share: float = Define(0.1, "How many of them.", at_least=0, at_most=1)
    max_steps: int = Define(
        1000, "Optimizer steps. Raise it to extend a run.", at_least=1, role="runtime"
    )
    seed: int = Define(
        1, "Decides weights, batches, augmentation and dropout.", at_least=0, at_most=2**31 - 1
    )
    init_from: str | None = Define(
        None, "A logdir, a bundle, or a Hugging Face name or folder, to start from."
    )
    keep_tokens: bool = Define(False, "Use its tokens too, if they can spell the training set.")
    freeze: tuple[str, ...] = Define((), "Patterns for the names of weights that never change.")
    freeze_at_first: tuple[str, ...] = Define((), "The same, for weights that wait.")
    freeze_steps: int = Define(0, "How many steps they wait.", at_least=0)

    learning_rate: float = Define(1e-3, "The peak, at the end of the warm-up.", at_least=0)
    warmup_steps: int = Define(100, "Steps of linear rise from 0.", at_least=0)
    decay: Literal["inverse_sqrt", "cosine", "none"] = Define(
        "inverse_sqrt", "What the learning rate does after the warm-up."
    )
    cosine_steps: int = Define(
        1000, "The step at which cosine decay reaches 1% of the peak, to stay there.", at_least=1
    )
    adam_betas: tuple[float, float] = Define(
        (0.9, 0.98), "Decay of Adam's two moments.", at_least=0, at_most=0.999999
    )
    adam_epsilon: float = Define(1e-9, "Added to Adam's denominator.", at_least=1e-30)
    muon_weights: tuple[str, ...] = Define(
        (), "Muon, not Adam, updates the matrices whose names start with one of these."
    )
    weight_decay: float = Define(0.0, "Decoupled decay, on matrices and kernels.", at_least=0)
    weight_noise: float = Define(
        0.0, "The deviation of the noise that matrices and kernels get for each batch.", at_least=0
    )
    weight_noise_after_steps: int = Define(0, "Steps without that noise, at first.", at_least=0)
    clip_norm: float | None = Define(5.0, "The largest norm of the whole gradient.", at_least=1e-9)
    average_decay: float | None = Define(
        None,
        "Score and transcribe with a moving average of the weights that has this decay.",
        at_least=0,
        at_most=1,
    )

    xla: bool | None = Define(
        None,
        "Compile the forward and backward pass. None means on a GPU or TPU, not on a CPU.",
        role="runtime",
    )
    precision: Literal["float32", "bfloat16", "float16"] = Define(
        "float32",
        "Of the activations in training. Weights and losses stay float32.",
        role="runtime",
    )
    max_nonfinite_steps: int = Define(
        20, "This many skipped steps in a row stop the run.", at_least=1, role="runtime"
    )

    save_interval_steps: int = Define(500, "Steps between checkpoints.", at_least=1, role="runtime")
    summary_interval_steps: int = Define(
        10, "Steps between lines of metrics.", at_least=1, role="runtime"
    )
    keep_checkpoints: int = Define(
        3, "The newest to keep, besides the best.", at_least=1, role="runtime"
    )
    early_stop_steps: int | None = Define(
        None, "Stop when Dev has not improved for this many steps.", at_least=1, role="runtime"
    )
    wait_seconds: float = Define(
        600.0, "How long the other jobs wait while no trainer is running.", at_least=0, role="local"
    )
    peer_seconds: float = Define(
        60.0,
        "How long a cluster waits for a peer to start, or to answer.",
        at_least=1,
        at_most=1e6,
        role="local",
    )
