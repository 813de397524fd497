"""A user's tokenizer, a subclass of a built-in one, and none at all."""

import numpy as np
import pytest

from asrkit import UserError
from asrkit._tokens.vocabulary import TokenizerVocabulary
from asrkit.core import SpecialIds
from asrkit.core._spelling import find_respelling
from asrkit.corpus._index import NO_TRANSCRIPT
from asrkit.corpus._strings import Strings
from asrkit.inputs import Characters, SentencePieces, SpeechInput, Tokenizer, Words
from support.corpora import feed_of, fitted, never_lost

TEXTS = ["THE CAT SAT", "A DOG RAN", "THE DOG SAT DOWN"]


class Bytes(Tokenizer):
    special_ids = SpecialIds(blank=256, start=257, end=258)

    def encode(self, text):
        return [257, *text.encode(), 258]

    def token_bytes(self):
        return [*(bytes([byte]) for byte in range(256)), b"<pad>", b"<s>", b"</s>"]


def vocabulary_of(cls, **members):
    cls = type("Own", (cls,), members)
    return TokenizerVocabulary(fitted(cls.Params(), TEXTS), None)


def spelt(vocabulary, ids):
    return " ".join(b"".join(vocabulary.token_bytes()[id] for id in ids).decode().split())


def test_bytes_are_renumbered_after_the_blank_and_an_added_unknown(four_utterances):
    pipeline = fitted(SpeechInput.Params(tokenizer=Bytes.Params()), four_utterances)
    vocabulary = pipeline.make_vocabulary()

    ids = vocabulary.encode("é A")

    assert ids == [258, 0xC3 + 2, 0xA9 + 2, 32 + 2, 65 + 2, 259]
    assert vocabulary.special_ids == (0, 1, 258, 259)
    assert len(pipeline.vocabulary) == 260
    assert [pipeline.vocabulary[id] for id in (0, 1, 67, 0xC3 + 2)] == [
        "<blank>",
        "<unk>",
        "A",
        r"\xc3",
    ]
    assert vocabulary.decode([0, 1, *ids]) == spelt(vocabulary, [0, 1, *ids]) == "é A"
    assert vocabulary.decode(ids[:2]) == "\ufffd"
    (step,) = feed_of(pipeline, four_utterances).steps([0], never_lost)
    assert step.batches[0].labels.values[0, :4].numpy().tolist() == [258, 86, 74, 71]  # THE


@pytest.mark.parametrize(
    ("special", "order"),
    [
        (SpecialIds(), "__abcd"),
        (SpecialIds(unknown=0), "_abcd"),
        (SpecialIds(blank=3, unknown=1), "_bac"),
        (SpecialIds(blank=1, unknown=0), "_acd"),
        (SpecialIds(unknown=3, start=3, end=3), "__abc"),
    ],
)
def test_any_numbering_keeps_each_tokens_meaning(special, order):
    vocabulary = vocabulary_of(
        Tokenizer,
        special_ids=special,
        encode=lambda self, text: list(map("abcd".index, text)),
        token_bytes=lambda self: [b"a", b"b", b"c", b"d"],
    )
    text = order.replace("_", "")
    assert "".join(each or "_" for each in vocabulary.spellings()) == order
    assert vocabulary.encode(text) == list(map(order.index, text))
    assert vocabulary.decode(range(len(order))) == text


@pytest.mark.parametrize("cls", [Characters, Words, SentencePieces])
def test_the_built_ins_keep_their_numbers(cls):
    tokenizer = fitted(cls.Params(), TEXTS)
    vocabulary = TokenizerVocabulary(tokenizer, None)
    assert vocabulary.tokens == list(tokenizer.vocabulary)
    assert vocabulary.encode("THE Z") == tokenizer.encode("THE Z")
    assert vocabulary.decode([0, 1, 2, 3]) == tokenizer.decode([0, 1, 2, 3])


@pytest.mark.parametrize("cls", [Characters, Words, SentencePieces])
def test_an_overridden_encode_makes_the_labels(cls):
    vocabulary = vocabulary_of(cls, encode=lambda self, text: cls.encode(self, text)[::-1])
    plain = fitted(cls.Params(), TEXTS)
    assert vocabulary.encode_texts(TEXTS).to_list() == [plain.encode(x)[::-1] for x in TEXTS]


@pytest.mark.parametrize("cls", [Characters, Words, SentencePieces])
def test_an_overridden_decode_makes_the_spellings(cls):
    vocabulary = vocabulary_of(cls, decode=lambda self, ids: cls.decode(self, ids).lower())
    ids = vocabulary.encode(vocabulary.normalize("The Dog Sat"))
    assert vocabulary.decode(ids) == spelt(vocabulary, ids) == "the dog sat"
    assert find_respelling(vocabulary) is None


def test_a_decode_that_goes_by_context_gives_text_and_is_seen_to_differ_from_the_spellings():
    vocabulary = vocabulary_of(Words, decode=lambda self, ids: Words.decode(self, ids).capitalize())
    assert vocabulary.decode(vocabulary.encode("THE CAT")) == "The cat"
    assert find_respelling(vocabulary) is not None


def test_overridden_token_bytes_make_the_text():
    vocabulary = vocabulary_of(
        Words, token_bytes=lambda self: [x.replace(b"A", b"4") for x in Words.token_bytes(self)]
    )
    assert vocabulary.decode(vocabulary.encode("A CAT")) == "4 C4T"


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"encode": lambda *_: [259]}, "the id 259 for 'THE CAT SAT'"),
        ({"encode": lambda *_: [-1]}, "the id -1"),
        ({"encode": lambda *_: [2**40]}, "beyond 32 bits"),
        ({"encode": lambda *_: [256]}, "never the blank"),
        ({"encode": lambda *_: [1 // 0]}, r"(?s)your code failed.*test_own_tokenizers.*ZeroDiv"),
        ({"special_ids": None}, "must set special_ids"),
        ({"special_ids": SpecialIds(end=259)}, "end id is 259"),
        ({"special_ids": SpecialIds(3, 3)}, "must differ"),
        ({"token_bytes": lambda _: ["a"]}, "list of bytes"),
        ({"vocabulary": ["a"]}, "one in each for every id"),
        *(
            ({"fit_assets": lambda *_, assets=assets: assets}, message)
            for assets, message in [
                ({"../x": b""}, "ASCII letters"),
                ({".hidden": b""}, "ASCII letters"),
                ({"x\n": b""}, "ASCII letters"),
                ({"Statistics.json": b""}, "is taken"),
                ({"a": b"", "A": b""}, "is taken"),
                ({"a": "text"}, "to bytes"),
            ]
        ),
    ],
)
def test_a_faulty_tokenizer_is_refused_before_any_step(four_utterances, members, message):
    p = SpeechInput.Params(tokenizer=type("Faulty", (Bytes,), members).Params())
    p.FromText("frontend:Waveform;spec_augment:None")  # It needs no statistics.
    with pytest.raises(UserError, match=message):
        feed_of(fitted(p, four_utterances), four_utterances)


def test_a_tokenizer_that_samples_is_refused(four_utterances):
    class Sampling(Bytes):
        calls = 0

        def encode(self, text):
            self.calls += 1
            return [65] * self.calls

    pipeline = fitted(SpeechInput.Params(tokenizer=Sampling.Params()), four_utterances)
    with pytest.raises(UserError, match="in the same way each time"):
        next(feed_of(pipeline, four_utterances).steps([0], never_lost))


def test_a_tokenizer_may_read_the_texts_twice_and_is_kept_for_fine_tuning(four_utterances):
    class Counting(Bytes):
        @classmethod
        def fit_assets(cls, p, texts):
            return {"counts": bytes([len(list(texts)), len(list(texts))])}

    p = SpeechInput.Params(tokenizer=Counting.Params())
    assert fitted(p, four_utterances).token_assets_for(p, four_utterances) == {"counts": b"\4\4"}


def test_an_inputs_own_vocabulary_and_selection_are_used_in_training(four_utterances):
    class Own(SpeechInput):
        def make_vocabulary(self):
            return vocabulary_of(Bytes)

        def unusable_rows(self, corpus, task):
            return {0: "mine"}

    pipeline = fitted(Own.Params(), four_utterances)
    (step,) = feed_of(pipeline, four_utterances).steps([0], never_lost)
    assert len(pipeline.vocabulary) == 260
    assert step.batches[0].labels.values[:, 0].numpy().tolist() == [258] * 3


@pytest.mark.parametrize("static", [False, True])
def test_without_a_tokenizer_no_text_is_needed(four_utterances, static):
    corpus = four_utterances.replace(
        texts=Strings.of([""] * 4), problems=Strings.of([NO_TRANSCRIPT] * 3 + ["it is damaged"])
    )
    with pytest.raises(UserError, match=r"input\.tokenizer:None"):
        fitted(SpeechInput.Params(), corpus)
    p = SpeechInput.Params().FromText("tokenizer:None")
    pipeline = fitted(p, corpus)

    feed = feed_of(pipeline, corpus, static=static)
    (step,) = feed.steps([0], never_lost)

    assert (pipeline.vocabulary, SpeechInput.planned_sizes(p)) == (["<blank>", "<unk>"], (80, 2))
    assert feed.unusable == {3: "it is damaged"}
    for batch in [*step.batches, feed.costliest_batch()]:
        assert batch.labels.values.shape[1] == 0
        assert not np.any(batch.labels.lengths)


@pytest.mark.parametrize("cls", [Characters, Words, SentencePieces])
def test_a_decode_that_writes_a_sentence_leaves_the_tokens_their_spellings(cls):
    sentence = vocabulary_of(cls, decode=lambda self, ids: cls.decode(self, ids).capitalize() + ".")
    ids = sentence.encode("THE CAT")
    assert (sentence.decode(ids), spelt(sentence, ids)) == ("The cat.", "THE CAT")


def test_a_decode_that_rewrites_one_rare_word_is_not_trusted_to_agree():
    def decode(self, ids):
        return Characters.decode(self, ids).replace("CATHODE", "-")

    assert vocabulary_of(Characters, decode=decode).may_respell
    for cls in (Characters, Words, SentencePieces):
        assert not vocabulary_of(cls).may_respell
