# The searches in search/, and the n-gram models in lm/.
# Text is UTF-8. NaN or infinity in an array raises OverflowError.

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from asrkit.ops._found import Result as _Result
from asrkit.ops._found import Token as _Token

class Ngram:  # An n-gram language model of words.
    words: list[str]  # By id. The first entry is a placeholder.
    # The log10 probability of each word of a sentence, and then of its end.
    def scores(self, words: Sequence[str], /) -> list[float]: ...
    # So many words, each as often as its unigram probability says.
    def typical_words(self, count: int, /) -> list[str]: ...
    start: int  # The history of a sentence's first word.
    # The log10 probability of a word after a history, and the history that follows.
    def step(self, history: int, word: str, /) -> tuple[float, int]: ...
    def store(self, descriptor: int, /) -> None: ...  # Writes the compiled form to an open file.
    @staticmethod
    def map(descriptor: int, /) -> Ngram | None: ...  # None if that file is not whole.
    def is_like(self, other: Ngram, /) -> bool: ...  # The same n-grams, with about equal scores.
    def mix(self, other: Ngram, share: float, /) -> None: ...  # Of the same TextWords. In place.

class TextWords:  # The words of all the texts whose models may be mixed.
    def limit(self, most: int, /) -> None: ...  # The others become <unk>.

class Text:  # Sentences, kept in a scratch file. See lm/kneser_ney.h.
    def __init__(self, words: TextWords, descriptor: int, is_essential: bool, /) -> None: ...
    def add(self, lines: str, /) -> None: ...
    def estimate(self, thresholds: Sequence[int], descriptor: int, part_size: int, /) -> Ngram: ...

class ArpaWriter:
    counts: list[int]  # Of the n-grams, by order.
    def __init__(self, model: Ngram, /) -> None: ...
    def next(self) -> bytes: ...  # The next piece of the file. It is empty after the end.

class ArpaReader:  # Parses an ARPA file that comes in pieces of any size.
    repeats: int  # How many n-grams were listed before, and so are ignored.
    first_repeat_line: int
    def read(self, text: str, /) -> None: ...
    def finish(self) -> Ngram: ...

class WordScores:  # A language model that scores text while it is being spelled.
    def __init__(
        self,
        model: Ngram,
        spellings: Sequence[str | bytes],  # Of each of the model's words, or empty.
        extra: Sequence[str | bytes],  # More words, each as likely as the model's rarest.
        weight: float,
        word_bonus: float,
        is_folded: bool = False,  # Whether the spellings are a Folding's.
        /,
    ) -> None: ...
    @staticmethod
    def of_lexicon(  # The three lists have an entry for each pronunciation.
        model: Ngram,
        words: Sequence[str],  # One that the model lacks is as likely as its rarest.
        spellings: Sequence[str],
        log10_probabilities: Sequence[float],
        weight: float,
        word_bonus: float,
        /,
    ) -> WordScores: ...

class Folding:  # Takes the case and punctuation out of text. See search/folding.h.
    def __init__(self, kinds: bytes, changes: Mapping[int, str], /) -> None: ...
    def words(self, text: str, /) -> bytes: ...  # As a language model reads it.
    def phrase(self, text: str, /) -> bytes: ...  # As hotwords do.

class TokenScores:  # A language model whose words are tokens. `words` has one for each token.
    def __init__(self, model: Ngram, words: Sequence[str], weight: float, /) -> None: ...

class Fusion:  # What a language model and hotwords add to a hypothesis's score.
    is_empty: bool
    has_words: bool  # Whether it has a language model of words.
    has_token_ngrams: bool  # Whether it has one of tokens.
    is_folded: bool  # Whether it ignores case and punctuation.
    def __init__(
        self,
        spellings: Sequence[str | bytes],  # Of each token, with spaces between words.
        words: WordScores | None,
        bonuses: Mapping[str, float] | Mapping[bytes, float],  # Nats for each hotword.
        /,
        unspaced: set[bytes] = ...,  # The hotwords that count even inside a run of letters.
        folding: Folding | None = None,  # For the tokens. The others are folded already.
        token_bonuses: Sequence[float] = ...,  # Nats for each token, unless it `is_empty`.
        tokens: TokenScores | None = None,
    ) -> None: ...
    # For each token, an upper bound on what it adds to `score_so_far`, which has look-ahead.
    def bonus_bounds(self, ids: Sequence[int], /) -> list[float]: ...
    def score_so_far(self, ids: Sequence[int], /) -> float: ...
    def score(self, ids: Sequence[int], /) -> float: ...

class FrameSearch:  # See asrkit.tasks.asr.FrameSearch.
    settled: int
    def advance(self, frames: ArrayLike, /) -> None: ...
    def results(self) -> list[_Result]: ...
    def best(self, first: int, /) -> list[_Token]: ...

class CtcSearch(FrameSearch):
    def __init__(self, fusion: Fusion, size: int, horizon: int, /) -> None: ...

class Joint:  # A transducer's stateless predictor and its joint network.
    def __init__(
        self,
        predictions: ArrayLike,  # [context, vocabulary, dim]
        kernel: ArrayLike,  # [vocabulary, dim]
        bias: ArrayLike,  # [vocabulary]
        most_per_frame: int,
        /,
    ) -> None: ...

class TransducerSearch(FrameSearch):
    def __init__(
        self,
        fusion: Fusion,
        size: int,
        horizon: int,
        joint: Joint,
        /,
        forbidden: Sequence[int] = ...,
    ) -> None: ...

_Dense = tuple[ArrayLike, ArrayLike]  # A kernel, [inputs, outputs], and a bias.

class TdtModel:  # See asrkit.tasks.asr.TdtSearcher.
    def __init__(
        self,
        embedding: ArrayLike,
        lstms: Sequence[_Dense],
        projection: _Dense,
        output: _Dense,
        duration_output: _Dense,
        durations: Sequence[int],
        max_tokens_per_frame: int,
        /,
    ) -> None: ...

class TdtSearch(FrameSearch):
    def __init__(
        self, fusion: Fusion, size: int, horizon: int, model: TdtModel, forbidden: Sequence[int], /
    ) -> None: ...

class AttentionSearch:  # A beam search that is given the decoder's output a step at a time.
    def __init__(
        self,
        fusion: Fusion,
        size: int,
        results: int,
        max_tokens: int,
        ctc_weight: float,
        ctc: ArrayLike,  # Log probabilities, [frames, vocabulary].
        /,
        per_token: bool = False,  # Rank and score finished hypotheses by their mean for each token.
    ) -> None: ...
    # Takes [hypotheses, vocabulary], and returns the parent and the token of each that goes on.
    def step(self, log_probs: ArrayLike, /) -> tuple[list[int], list[int]]: ...
    def results(self) -> list[_Result]: ...

def search_tdt_greedily(
    model: TdtModel, utterances: Sequence[ArrayLike], forbidden: Sequence[int], threads: int, /
) -> list[_Result]: ...

# The likeliest alignment of these ids, or None if the frames are too few.
def align_ctc(log_probs: ArrayLike, ids: Sequence[int], /) -> _Result | None: ...
def align_transducer(joint: Joint, frames: ArrayLike, ids: Sequence[int], /) -> _Result | None: ...
def align_tdt(model: TdtModel, frames: ArrayLike, ids: Sequence[int], /) -> _Result | None: ...
