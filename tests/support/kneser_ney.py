"""Modified Kneser-Ney smoothing (Chen and Goodman 1998) with dictionaries, as a reference."""

import collections
import math
from collections.abc import Iterable, Iterator, Sequence

START, END = "<s>", "</s>"
_UNKNOWN = "<unk>"
_DEFAULT_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)  # For a text too small to estimate them from.

Ngram = tuple[str, ...]
Order = dict[Ngram, list[float]]  # Each n-gram of one length: [probability, back-off weight].


def estimate(sentences: Iterable[Sequence[str]], order: int) -> list[Order]:
    """Returns the model's n-grams by length, from the unigrams up, or [] without sentences."""
    counts = _adjusted_counts(sentences, order)
    if not counts[0]:
        return []
    counts[0].setdefault((_UNKNOWN,), 0)
    orders: list[Order] = [{(): [1 / len(counts[0]), 1.0]}]
    for ngrams in filter(None, counts):
        discounts, shorter = _discounts(ngrams.values()), orders[-1]
        totals: dict[Ngram, float] = collections.defaultdict(float)
        discounted: dict[Ngram, float] = collections.defaultdict(float)
        for ngram, count in ngrams.items():
            totals[ngram[:-1]] += count
            discounted[ngram[:-1]] += discounts[min(count, 3)]
        for context, total in totals.items():
            shorter[context][1] = discounted[context] / total
        entries: Order = {(START,): [0.0, 1.0]} if len(orders) == 1 else {}
        for ngram, count in ngrams.items():
            direct = (count - discounts[min(count, 3)]) / totals[ngram[:-1]]
            entries[ngram] = [direct + shorter[ngram[:-1]][1] * shorter[ngram[1:]][0], 1.0]
        orders.append(entries)
    return orders[1:]


def _adjusted_counts(sentences: Iterable[Sequence[str]], order: int) -> list[dict[Ngram, int]]:
    """Returns the counts of the n-grams, by length.

    Below the highest order, an n-gram counts once for each distinct word that it has followed.
    """
    counts: list[dict[Ngram, int]] = [collections.Counter() for _ in range(order)]
    spellings: dict[str, str] = {}  # Holds each word once.
    for sentence in sentences:
        words = (START, *(spellings.setdefault(word, word) for word in sentence), END)
        for end in range(2, len(words) + 1):
            ngram = words[max(end - order, 0) : end]
            counts[len(ngram) - 1][ngram] += 1
    for size in range(order - 1, 0, -1):
        for ngram in counts[size]:
            counts[size - 1][ngram[1:]] += 1
    return counts


def _discounts(counts: Iterable[int]) -> Sequence[float]:
    """Returns the discounts for a count of 0, 1, 2, and 3 or more."""
    seen = collections.Counter(counts)
    if not all(seen[count] for count in (1, 2, 3)):
        return _DEFAULT_DISCOUNTS
    y = seen[1] / (seen[1] + 2 * seen[2])
    discounts = [k - (k + 1) * y * seen[k + 1] / seen[k] for k in (1, 2, 3)]
    return (0.0, *discounts) if min(discounts) > 0 else _DEFAULT_DISCOUNTS


def arpa_lines(orders: Sequence[Order]) -> Iterator[str]:
    """Yields the lines of a model's ARPA file."""
    yield "\\data\\\n"
    yield from (f"ngram {size}={len(ngrams)}\n" for size, ngrams in enumerate(orders, 1))
    for size, ngrams in enumerate(orders, 1):
        yield f"\n\\{size}-grams:\n"
        for ngram, (probability, weight) in ngrams.items():
            score = math.log10(probability) if probability else -99
            backoff = f"\t{math.log10(weight):.6f}" if size < len(orders) else ""
            yield f"{min(score, 0):.6f}\t{' '.join(ngram)}{backoff}\n"
    yield "\n\\end\\\n"
