"""Spoils labels and transcripts in known ways, and measures what is made of them."""

import jiwer

KINDS = ("swapped", "cut short", "added", "changed")


def spoiled(text, kind, texts, random):
    """Returns a label with one fault. `texts` gives other labels, and words by their frequency."""
    words, at = text.split(), random.randrange(len(text.split()))
    while (word := random.choice(random.choice(texts).split())) == words[at]:
        pass
    if kind == "swapped":
        return random.choice([each for each in texts if each != text])
    if kind == "cut short" and len(words) > 1:
        return " ".join(words[: max(int(len(words) * random.uniform(0.5, 0.8)), 1)])
    return " ".join([*words[:at], word, *words[at + (kind == "changed") :]])


def loosened(texts, foreign, random, share=0.1):
    """Returns the paragraphs of a chapter's text, and the numbers of those that it has lost.

    About as many words of `foreign` paragraphs are put in.
    """
    lost = set(random.sample(range(len(texts)), round(share * len(texts))))
    paragraphs = [text for number, text in enumerate(texts) if number not in lost]
    owed = sum(len(texts[number].split()) for number in lost)
    while owed > 0:
        paragraphs.insert(random.randint(0, len(paragraphs)), added := random.choice(foreign))
        owed -= len(added.split())
    return paragraphs, lost


def measure(segments, spoken):
    """Returns seconds recovered and recoverable, and words wrong and written.

    `segments` are (start, end, text), and `spoken` has (word, start, end, still has its text).
    A word is in the segment that holds its middle.
    """
    recovered = wrong = written = 0
    for start, end, text in segments:
        inside = [each for each in spoken if start <= (each[1] + each[2]) / 2 < end]
        recovered += sum(b - a for _, a, b, has_text in inside if has_text)
        edits = jiwer.process_words(" ".join(each[0] for each in inside) or "-", text)
        wrong += edits.substitutions + edits.deletions + edits.insertions
        written += len(text.split())
    return recovered, sum(b - a for _, a, b, has_text in spoken if has_text), wrong, written
