"""Checks that every head and every task should pass, for your own too."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.core import Padded, Seed, Task, UnlabelledTask, named_weights
from asrkit.core._features import features_spec
from asrkit.core._graphs import compiled
from asrkit.core._task import headline_of
from asrkit.ops._found import ids_of
from asrkit.ops._search import Fusion
from asrkit.tasks.asr import AttentionHead, FrameHead, Head
from asrkit.tasks.asr._attention import started
from asrkit.tasks.asr._overrides import override_of_head
from asrkit.testing._assertions import row_alone
from asrkit.testing._layers import pad_with_nan, random_padded

_Loss = Callable[[Padded, Padded, Seed | None], tf.Tensor]
_LABELS = Padded(tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32))
_DEPENDS = "depends on the padding or on the other rows"


def check_head(p: Head.Params, input_dim: int = 8, vocab_size: int = 6) -> None:
    """Raises AssertionError unless a head with these Params and random weights keeps its contract.

    Padding must be invisible, every weight must get a finite gradient, a seed must decide the loss,
    and `decode` must agree with the head's other ways to search greedily.
    """
    head = _with_noisy_weights(p.Instantiate(input_dim, vocab_size))
    labels = _random_labels([3, 1, 2, 0], vocab_size)
    needed = head.min_frames(tf.RaggedTensor.from_tensor(labels.values, labels.lengths))
    encoded = random_padded(np.maximum(needed, [16, 5, 8, 1]).tolist(), input_dim)
    _check_loss(head, head.loss, encoded, labels, {})
    decoded = _check_decode(head.decode, encoded, vocab_size)
    if isinstance(head, AttentionHead):
        _check_decoder_steps(head, row_alone(encoded, 0), vocab_size)
    if isinstance(head, FrameHead) and not override_of_head(head):
        _check_frame_searches(head, row_alone(encoded, 0), decoded[0], vocab_size)


def check_task(
    p: Task.Params,
    input_dim: int = 8,
    vocab_size: int = 6,
    lengths: Sequence[int] = (47, 23, 30),
    columns: Mapping[str, Sequence[float]] | None = None,
) -> None:
    """Raises AssertionError unless a task with these Params and random weights keeps its contract.

    Padding must be invisible, every weight must get a finite gradient, a seed must decide the loss,
    and `score` must have the headline. Each row has one label, and its value in each of `columns`.
    """
    task = _with_noisy_weights(p.Instantiate(input_dim, vocab_size))
    has_labels = not isinstance(task, UnlabelledTask)
    features = random_padded(lengths, input_dim)
    labels = _random_labels([int(has_labels)] * len(lengths), vocab_size)
    usable = task.can_learn(
        np.array(lengths, np.int64), tf.RaggedTensor.from_tensor(labels.values, labels.lengths)
    )
    np.testing.assert_array_equal(
        usable, [True] * len(lengths), "can_learn must accept each row: give longer lengths"
    )

    def loss(features: Padded, labels: Padded, seed: Seed | None) -> tf.Tensor:
        if "loss" not in (metrics := task.loss(features, labels, seed)):
            raise AssertionError(f'loss must have an entry "loss", but has {sorted(metrics)}')
        return metrics["loss"].total

    _check_loss(
        task, loss, features, labels, {k: tf.constant(v) for k, v in (columns or {}).items()}
    )
    if has_labels:
        _check_decode(task.decode, features, vocab_size)
        if (headline := headline_of(p)) not in task.score(["a", "b"], ["a", "a"]):
            raise AssertionError(f"score has no entry for the headline, {headline!r}")


def _check_loss(
    module: tf.Module, loss: _Loss, x: Padded, labels: Padded, columns: dict[str, tf.Tensor]
) -> None:
    """Traces the loss for any batch size and length, as the trainer does."""
    weights = {name: w for name, w in named_weights(module).items() if w.trainable}

    def evaluate(x: Padded, labels: Padded, columns: dict[str, tf.Tensor]) -> tf.Tensor:
        return loss(x, labels.with_columns(columns), None)

    def train(x: Padded, labels: Padded, columns: dict[str, tf.Tensor]) -> Any:
        with tf.GradientTape() as tape:
            losses = loss(x, labels.with_columns(columns), Seed(tf.constant([1, 2])))
        return losses, tape.gradient(losses, weights)

    specs = {name: tf.TensorSpec([None], each.dtype) for name, each in columns.items()}
    signature = (features_spec(x.values.shape[2]), _LABELS, specs)
    evaluation, training = compiled(evaluate, *signature), compiled(train, *signature)
    batch = (pad_with_nan(x, extra_frames=3), labels, columns)
    together = evaluation(*batch).numpy()
    np.testing.assert_equal(together.shape, x.lengths.shape, "the loss must be [batch]")
    for row in range(len(together)):
        own = {name: each[row : row + 1] for name, each in columns.items()}
        alone = evaluation(row_alone(x, row), row_alone(labels, row), own)
        _assert_close(together[row], alone[0], f"the loss of row {row} {_DEPENDS}")

    losses, gradients = training(*batch)
    for name, gradient in gradients.items():
        if gradient is None:
            raise AssertionError(f"the weight {name} gets no gradient")
        if not np.isfinite(tf.convert_to_tensor(gradient)).all():
            raise AssertionError(f"NaN in the padding reaches the gradient of {name}")
    _assert_close(training(*batch)[0], losses, "one seed gives two losses: use stateless ops")


def _check_decode(
    decode: Callable[[Padded], Padded], x: Padded, vocab_size: int
) -> list[list[int]]:
    """Returns each row's ids."""
    traced = compiled(decode, features_spec(x.values.shape[2]))
    together = _id_lists(traced(pad_with_nan(x, extra_frames=3)))
    for row, ids in enumerate(together):
        if not all(0 <= id < vocab_size for id in ids):
            raise AssertionError(f"decode gives {ids}, for a vocabulary of {vocab_size} tokens")
        alone = _id_lists(traced(row_alone(x, row)))[0]
        np.testing.assert_equal(ids, alone, f"decode's row {row} {_DEPENDS}")
    return together


def _check_frame_searches(
    head: FrameHead, encoded: Padded, decoded: list[int], vocab_size: int
) -> None:
    """Feeds one utterance in two chunks to the searcher at beam 1, and to the export's search."""
    search = head.make_frame_searcher().start(Fusion([""] * vocab_size, None, {}), 1, 2**31 - 1)
    context, exported = tf.zeros([head.greedy_context_size()], head.greedy_context_dtype), []
    chunks = (encoded.values[:, :5], encoded.values[:, 5:])
    frames = [head.search_frames(chunk)[0].numpy() for chunk in chunks]
    whole = head.search_frames(encoded.values)[0]
    _assert_close(np.concatenate(frames), whole, "search_frames must take each frame on its own")
    for chunk, own_frames in zip(chunks, frames, strict=True):
        search.advance(own_frames)
        prediction, context = head.greedy_for_export(Padded(chunk, tf.shape(chunk)[1:2]), context)
        exported += [id for id in prediction.tokens.numpy().tolist() if id]
    searched = ids_of(search.results()[0])
    np.testing.assert_equal(searched, decoded, "the search at beam 1 disagrees with decode")
    np.testing.assert_equal(exported, decoded, "greedy_for_export disagrees with decode")


def _check_decoder_steps(head: AttentionHead, encoded: Padded, vocab_size: int) -> None:
    """Runs two texts a token at a time on one utterance's memory, as a beam search does."""
    tokens = tf.pad(_random_labels([3, 3], vocab_size).values[:, :3], [[0, 0], [1, 0]])
    both = Padded(*(tf.repeat(each, 2, 0) for each in encoded))
    whole = head.run_decoder(*started(head, both), tokens, None).logits
    memory, state = started(head, encoded)
    state = tf.nest.map_structure(lambda each: tf.repeat(each, 2, 0), state)
    for place in range(tokens.shape[1]):
        logits, _, state = head.run_decoder(memory, state, tokens[:, place : place + 1], None)
        _assert_close(logits[:, 0], whole[:, place], "run_decoder differs a token at a time")


def _with_noisy_weights(module: Any) -> Any:
    """Randomises the weights, since initial ones hide leaks and make every output a blank."""
    random = np.random.default_rng(0)
    for name, variable in named_weights(module).items():
        if variable.trainable:
            noise = random.normal(float(name.endswith("scale")), 0.5, variable.shape)
            variable.assign(tf.cast(noise, variable.dtype))
    return module


def _random_labels(lengths: Sequence[int], vocab_size: int) -> Padded:
    """Returns random ids of ordinary tokens. There are others in the padding."""
    ids = np.random.default_rng(0).integers(2, vocab_size, [len(lengths), max(lengths) + 1])
    return Padded(tf.constant(ids, tf.int32), tf.constant(lengths, tf.int32))


def _id_lists(ids: Padded) -> list[list[int]]:
    rows = zip(*(each.numpy().tolist() for each in ids), strict=True)
    return [row[:length] for row, length in rows]


def _assert_close(actual: Any, expected: Any, complaint: str) -> None:
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, equal_nan=False, err_msg=complaint)
