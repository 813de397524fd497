"""Random ARPA language models, and KenLM's scores for them."""

import random

import kenlm


def random_arpa(path, words, order, seed, unknown=True):
    """Writes a model that looks pruned: an n-gram may lack its suffix, or a back-off weight."""
    draw = random.Random(seed)
    orders = [[(word,) for word in ["<s>", "</s>", *words, *["<unk>"] * unknown]]]
    while len(orders) < order:
        longer = [(*g, w) for g in orders[-1] if g[-1] != "</s>" for w in [*words, "</s>"]]
        listed = set(orders[-1])  # KenLM has room for only so many unlisted suffixes.
        orders.append([g for g in longer if draw.random() < (0.6 if g[1:] in listed else 0.05)])
    lines = ["\\data\\", *(f"ngram {n}={len(each)}" for n, each in enumerate(orders, 1))]
    for n, ngrams in enumerate(orders, 1):
        lines += ["", f"\\{n}-grams:"]
        for ngram in ngrams:
            backoff = f"\t{draw.uniform(-1, 0.1):.4f}" if n < order and draw.random() < 0.8 else ""
            lines.append(f"{draw.uniform(-2, -0.3):.4f}\t{' '.join(ngram)}{backoff}")
    path.write_text("\n".join([*lines, "", "\\end\\", ""]))
    return path


def kenlm_model(path):
    config = kenlm.Config()
    config.show_progress = False
    return kenlm.Model(str(path), config)


def sentence_score(path):
    model = kenlm_model(path)
    return lambda words: model.score(" ".join(words))


def some_text(sentences, seed):
    draw, words = random.Random(seed), [f"w{n}" for n in range(300)]
    weights = [1 / (1 + n) ** 1.5 for n in range(300)]
    return [" ".join(draw.choices(words, weights, k=draw.randint(1, 9))) for _ in range(sentences)]
