"""Whisper's transcriber."""

from collections.abc import Sequence

from asrkit._text.languages import standard_code
from asrkit._text.transcripts import Transcript
from asrkit.core import FeatureExtractor, Padded, Transcriber, Vocabulary
from asrkit.tasks.asr._search import Search
from asrkit.tasks.asr._whisper.windows import Request, WindowDecoder


class WhisperTranscriber(Transcriber):
    """Decodes each row as one window."""

    gives_words = expects_utterances = True

    def __init__(
        self,
        decoder: WindowDecoder,
        search: Search.Params,
        vocabulary: Vocabulary,
        extractor: FeatureExtractor,
    ) -> None:
        self._decoder, self._language, self._task = decoder, vocabulary.language, search.task
        decoder.check(self._language, self._task)
        self._prompt = decoder.prompt_ids(search.prompt) if search.prompt else []
        self.is_greedy, self.window_seconds = decoder.is_greedy, decoder.window_seconds / 2

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        decoder, found = self._decoder, []
        windows = decoder.encode(features)
        requests = [Request(each, self._language, self._task, self._prompt) for each in windows]
        for window, (hypotheses, code, _, _) in zip(windows, decoder.decode(requests), strict=True):
            best, *others = hypotheses
            words = decoder.words(window, best.ids, code, self._task) if with_words else ()
            rest = tuple(Transcript(decoder.text(each.ids), (), each.score) for each in others)
            language = code and standard_code(code)
            found.append(Transcript(decoder.text(best.ids), words, best.score, rest, language))
        return found

    def align(self, features: Padded, texts: Sequence[str]) -> list[Transcript | None]:
        pairs = zip(self._decoder.encode(features), texts, strict=True)
        return [self._decoder.align(window, text, self._language) for window, text in pairs]
