"""The keys under `train`."""

from typing import Literal

from asrkit.core._lora import Lora
from asrkit.core._optimization import Schedule, UpdateRule, WeightGroup
from asrkit.corpus import Dataset
from asrkit.hyperparams import Define, Params
from asrkit.hyperparams._params import gives_way, giving_way


class TrainParams(Params):
    """What to train on, how, and for how long."""

    data: Dataset.Params = Define(Dataset.Params(), "The training set.")
    max_skipped: float = Define(
        0.05,
        "The largest share of a corpus's rows that may be bad, and be skipped, before a run stops.",
        at_least=0,
        at_most=1,
        role="runtime",
    )
    hold_out: Literal["speakers", "utterances"] = Define(
        "speakers", "Whether `speakers` or `utterances` become Dev when the corpus has none."
    )
    hold_out_share: float = Define(
        0.1,
        "The share of speakers (or utterances) that become Dev when the corpus has none.",
        at_least=0,
        at_most=1,
    )
    max_steps: int = Define(
        1000, "The number of training steps. Raise it to extend a run.", at_least=1, role="runtime"
    )
    seed: int = Define(
        1,
        "The seed of the initial weights, the batches, augmentation and dropout.",
        at_least=0,
        at_most=2**31 - 1,
    )
    init_from: str | None = Define(
        None, "A logdir, a bundle, or a Hugging Face name or folder, whose weights start the run."
    )
    inherit: tuple[str, ...] = giving_way(
        Define(
            (),
            "Keys, such as `task` or `input.frontend`, that take their values from `init_from` in "
            "place of the recipe's, with all the keys below them. Overrides still apply.",
        )
    )
    keep_tokens: bool = Define(
        False, "Use the tokens of `init_from` too, if they can spell the training set."
    )
    freeze: tuple[str, ...] = Define((), "Patterns for the names of weights that never change.")
    freeze_at_first: tuple[str, ...] = Define(
        (),
        "Patterns for the names of weights that do not change in the first `freeze_steps` steps.",
    )
    freeze_steps: int = Define(
        0, "The number of steps for which the weights in `freeze_at_first` stay frozen.", at_least=0
    )
    lora: Lora.Params | None = giving_way(
        Define(None, "Train low-rank changes to the matrices of `init_from`, and freeze the rest.")
    )
    save_changes_only: bool = giving_way(
        Define(
            False,
            "Leave the frozen weights of `init_from` out of the checkpoints, which then need that "
            "model. `lora` always does.",
        )
    )
    cache_gigabytes: float = giving_way(
        Define(
            0.0,
            "Above 0, the encoder's frozen lower blocks run once for each utterance, without "
            "dropout, and up to this much of their output is kept in memory.",
            at_least=0,
        )
    )
    keep_style: bool = giving_way(
        Define(
            False,
            "Give transcripts that lack case or punctuation those that `init_from` writes for "
            "their audio, so that it does not unlearn them.",
        )
    )
    cut_long_rows: bool = giving_way(
        Define(
            False,
            "Cut the utterances over `input.max_seconds` at pauses, and their transcripts with "
            "them, by the word times of `init_from`.",
        )
    )

    learning_rate: float = Define(
        1e-3, "The peak learning rate, unless a schedule or a group sets its own.", at_least=0
    )
    warmup_steps: int = Define(
        100, "The steps in which the learning rate rises linearly from 0 to its peak.", at_least=0
    )
    decay: Literal["inverse_sqrt", "cosine", "none"] = Define(
        "inverse_sqrt",
        "How the learning rate falls after the warm-up: `inverse_sqrt`, `cosine` or `none`.",
    )
    cosine_steps: int = Define(
        1000, "The step at which cosine decay reaches 1% of the peak, and stays.", at_least=1
    )
    schedule: Schedule.Params | None = Define(
        None, "A learning-rate schedule, in place of `warmup_steps`, `decay` and `cosine_steps`."
    )
    adam_betas: tuple[float, float] = Define(
        (0.9, 0.98), "The decay of AdamW's first and second moments.", at_least=0, at_most=0.999999
    )
    adam_epsilon: float = Define(
        1e-9, "Added to the root of AdamW's second moment.", at_least=1e-30
    )
    muon_weights: tuple[str, ...] = Define(
        (), "Muon, not AdamW, updates the matrices whose names start with one of these."
    )
    update_rule: UpdateRule.Params | None = Define(
        None, "An update rule, in place of `adam_betas`, `adam_epsilon` and `muon_weights`."
    )
    weight_decay: float = Define(
        0.0, "Decoupled weight decay of matrices and kernels, under any update rule.", at_least=0
    )
    groups: dict[str, WeightGroup.Params] = Define(
        {}, "Named groups of weights with their own learning rate, schedule, update rule or decay."
    )
    weight_noise: float = Define(
        0.0,
        "The standard deviation of the noise that is added to matrices and kernels for each batch.",
        at_least=0,
    )
    weight_noise_after_steps: int = Define(
        0, "The number of steps before `weight_noise` starts.", at_least=0
    )
    clip_norm: float | None = Define(
        5.0, "The largest norm of the whole gradient. None does not clip.", at_least=1e-9
    )
    average_decay: float | None = Define(
        None,
        "Score and transcribe with a moving average of the weights that has this decay. None keeps "
        "no average.",
        at_least=0,
        at_most=1,
    )

    xla: bool | None = Define(
        None,
        "Compile the step with XLA. None does so on a GPU or TPU, not a CPU.",
        role="runtime",
    )
    precision: Literal["float32", "bfloat16", "float16"] = Define(
        "float32",
        "The type of the activations in training: `float32`, `bfloat16` or `float16`. Weights and "
        "losses stay float32.",
        role="runtime",
    )
    fit_device: bool | None = giving_way(
        Define(
            None,
            "Use the largest `input.micro_batch_seconds` that fits, and bfloat16 for float32 if "
            "the device has it, unless an override sets them. None does so on a GPU or TPU.",
            role="runtime",
        )
    )
    features_on_device: bool | None = giving_way(
        Define(
            None,
            "Change the speed, and compute and mask the features, in the compiled step, from "
            "16-bit samples. None does so on a GPU or TPU, if the input allows it.",
            role="runtime",
        )
    )
    shard_optimizer: bool = giving_way(
        Define(
            False,
            "Divide the update rules' slots and the average among the replicas, to save memory.",
            role="runtime",
        )
    )
    deterministic: bool = giving_way(
        Define(
            False,
            "Use only kernels whose results repeat, as exact resuming on a GPU needs.",
            role="runtime",
        )
    )
    parallel_micro_batches: int = giving_way(
        Define(
            1,
            "On one CPU without XLA, divide a step into at least this many micro-batches, and run "
            "so many at once. A small model keeps more cores busy that way.",
            at_least=1,
            at_most=256,
            role="runtime",
        )
    )
    round_frozen: bool = giving_way(
        Define(
            False,
            "On a CPU, train faster by multiplying the frozen and adapted matrices of dense "
            "layers as 16-bit integers. Scoring is exact.",
            role="runtime",
        )
    )
    max_nonfinite_steps: int = Define(
        20,
        "The run stops after this many steps in a row whose loss or gradient is not finite.",
        at_least=1,
        role="runtime",
    )

    save_interval_steps: int = Define(500, "Steps between checkpoints.", at_least=1, role="runtime")
    summary_interval_steps: int = Define(
        10, "Steps between lines of `metrics.jsonl`.", at_least=1, role="runtime"
    )
    keep_checkpoints: int = Define(
        3,
        "How many of the newest checkpoints to keep, besides the best on Dev.",
        at_least=1,
        role="runtime",
    )
    early_stop_steps: int | None = Define(
        None,
        "Stop when Dev has not improved for this many steps. None never stops early.",
        at_least=1,
        role="runtime",
    )

    score_start: bool = giving_way(
        Define(
            False,
            "Save and score the starting model as step 0. It is the best checkpoint until a later "
            "one beats it on Dev beyond chance.",
        )
    )
    score_normalized: bool = giving_way(
        Define(False, "Scores ignore case and punctuation, as `asrkit score --normalize` does.")
    )
    score_loss: bool = giving_way(
        Define(
            True,
            "Without --job, compute Dev's loss at each checkpoint, besides decoding it.",
            role="runtime",
        )
    )
    score_seconds: float | None = giving_way(
        Define(
            None,
            "The most audio of Dev, and of the guard, that is scored. A longer set gives a fixed "
            "sample. None scores all of it.",
            at_least=1,
        )
    )
    guard_corpus: str | None = giving_way(
        Define(
            None,
            "The location of a corpus that the model must not forget. It implies `score_start`.",
            role="runtime",
        )
    )
    guard_language: str | None = giving_way(
        Define(
            None,
            "The language of `guard_corpus`, in place of `input.language`. With None, a "
            "multilingual model detects it.",
            role="runtime",
        )
    )
    guard_margin: float = giving_way(
        Define(
            0.01,
            "A checkpoint that is worse than step 0 on `guard_corpus` by more than this cannot be "
            "the best. 0.01 is one point of WER.",
            at_least=0,
            at_most=0.5,
            role="runtime",
        )
    )
    report_audio: bool = giving_way(
        Define(True, "Put the audio of its examples into `report.html`.", role="runtime")
    )

    wait_seconds: float = Define(
        600.0,
        "How long a controller, evaler or decoder waits while no trainer is running.",
        at_least=0,
        role="local",
    )
    peer_seconds: float = Define(
        60.0,
        "How long a process in a cluster waits for another to start, or to answer.",
        at_least=1,
        at_most=1e6,
        role="local",
    )


def lora_of(p: TrainParams) -> Lora.Params | None:
    """Returns `lora`, unless a user's recipe has defined that key for itself."""
    return p.lora if gives_way(p, "lora") else None


def inherited_keys(p: TrainParams) -> tuple[str, ...]:
    """Returns `inherit`, unless that key is the user's own."""
    return p.inherit if gives_way(p, "inherit") else ()


def cache_gigabytes_of(p: TrainParams) -> float:
    """Returns `cache_gigabytes`, unless that key is the user's own."""
    return p.cache_gigabytes if gives_way(p, "cache_gigabytes") else 0


def keeps_style(p: TrainParams) -> bool:
    """Returns `keep_style`, unless that key is the user's own."""
    return gives_way(p, "keep_style") and p.keep_style


def cuts_long_rows(p: TrainParams) -> bool:
    """Returns `cut_long_rows`, unless that key is the user's own."""
    return gives_way(p, "cut_long_rows") and p.cut_long_rows


def rounds_frozen(p: TrainParams) -> bool:
    """Returns `round_frozen`, unless that key is the user's own."""
    return gives_way(p, "round_frozen") and p.round_frozen


def fit_device_of(p: TrainParams) -> bool | None:
    """Returns `fit_device`, unless that key is the user's own."""
    return p.fit_device if gives_way(p, "fit_device") else None


def features_on_device_of(p: TrainParams) -> bool | None:
    """Returns `features_on_device`, unless that key is the user's own."""
    return p.features_on_device if gives_way(p, "features_on_device") else None


def shards_optimizer(p: TrainParams) -> bool:
    """Returns `shard_optimizer`, unless that key is the user's own."""
    return gives_way(p, "shard_optimizer") and p.shard_optimizer


def is_deterministic(p: TrainParams) -> bool:
    """Returns `deterministic`, unless that key is the user's own."""
    return gives_way(p, "deterministic") and p.deterministic


def parallel_micro_batches_of(p: TrainParams) -> int:
    """Returns `parallel_micro_batches`, unless that key is the user's own."""
    return p.parallel_micro_batches if gives_way(p, "parallel_micro_batches") else 1


def saves_changes_only(p: TrainParams) -> bool:
    """Returns whether a run's checkpoints leave out what it keeps of its base."""
    return lora_of(p) is not None or (gives_way(p, "save_changes_only") and p.save_changes_only)
