"""Other libraries' CTC beam searches with a language model, behind one signature."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.work import Floats

# From a language model's weight, a word bonus and a beam, to a search of log probabilities.
Decoder = Callable[[float, float, int], Callable[[Floats], str]]


def pyctcdecode(labels: list[str], arpa: Path) -> Decoder:
    from pyctcdecode import build_ctcdecoder

    search = build_ctcdecoder(labels, str(arpa))

    def decoder(weight: float, bonus: float, beam: int) -> Callable[[Floats], str]:
        search.reset_params(alpha=float(weight), beta=float(bonus))
        return lambda log_probs: search.decode(log_probs, beam_width=beam)

    return decoder


def flashlight(
    lexicon: Mapping[str, Sequence[int]], token_count: int, silence: int, arpa: Path
) -> Decoder:
    """Returns its lexicon decoder, given each word's tokens and the token between words."""
    from flashlight.lib.text import decoder as searches
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    words = [*lexicon, "<unk>"]
    lm, trie = KenLM(str(arpa), Dictionary(words)), searches.Trie(token_count, silence)
    for number, tokens in enumerate(lexicon.values()):
        trie.insert(tokens, number, lm.score(lm.start(False), number)[1])
    trie.smear(searches.SmearingMode.MAX)

    def decoder(weight: float, bonus: float, beam: int) -> Callable[[Floats], str]:
        options = searches.LexiconDecoderOptions(
            beam_size=beam,
            beam_size_token=token_count,
            beam_threshold=25,
            lm_weight=weight * np.log(10),
            word_score=bonus,
            unk_score=-np.inf,
            sil_score=0,
            log_add=False,
            criterion_type=searches.CriterionType.CTC,
        )
        search = searches.LexiconDecoder(options, trie, lm, silence, 0, len(lexicon), [], False)

        def decode(log_probs: Floats) -> str:
            best = search.decode(log_probs.ctypes.data, *log_probs.shape)[0]
            return " ".join(words[each] for each in best.words if each >= 0)

        return decode

    return decoder
