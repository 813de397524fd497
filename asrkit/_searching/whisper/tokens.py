"""The special tokens by which Whisper is told what to do, and tells the time."""

from collections.abc import Sequence

from asrkit._base.errors import UserError
from asrkit._text.languages import choose_language
from asrkit.hyperparams import Configurable, Define

END = 0
"""<|endoftext|> takes the place of the blank."""

TIMESTAMP_SECONDS = 0.02


class WhisperTokens(Configurable):
    """The ids of Whisper's special tokens, as a task numbers them. By default there are none."""

    class Params(Configurable.Params):
        start: int = Define(END, "<|startoftranscript|>.", at_least=0)
        languages: dict[str, int] = Define(
            {}, "The token of each language, by its code. A model of one language has none."
        )
        tasks: dict[str, int] = Define({}, "The tokens of transcribe and translate, by name.")
        previous: int | None = Define(None, "<|startofprev|>, before a prompt.", at_least=2)
        no_speech: int | None = Define(None, "<|nospeech|>.", at_least=2)
        no_timestamps: int | None = Define(
            None, "<|notimestamps|>. The timestamps follow it, 20 ms apart.", at_least=2
        )
        timestamp_count: int = Define(0, "How many timestamps there are.", at_least=0)
        has_unknown: bool = Define(
            True, "Whether the unknown token can be written. Whisper's vocabulary has none."
        )

    p: Params

    def __init__(self, p: Params, vocab_size: int) -> None:
        self.p, self.languages = p, dict(p.languages)
        first = (p.no_timestamps or 0) + 1
        self.timestamps = range(first, first + p.timestamp_count)
        self.has_timestamps = bool(self.timestamps)
        named = {p.start, *p.languages.values(), *p.tasks.values()}
        named |= {id for id in (p.previous, p.no_speech, p.no_timestamps) if id}
        self.special = frozenset({END, *named, *self.timestamps})
        if min(self.special) < 0 or max(self.special) >= vocab_size:
            raise UserError(
                f"WhisperTokens has ids from {min(self.special)} to {max(self.special)}, but there "
                f"are only {vocab_size} tokens"
            )
        if (p.languages or p.tasks or p.timestamp_count) and not p.no_timestamps:
            raise UserError("WhisperTokens with languages, tasks or timestamps needs no_timestamps")

    def seconds(self, id: int) -> float | None:
        """Returns the time that a timestamp stands for, or None for any other token."""
        if id not in self.timestamps:
            return None
        return round((id - self.timestamps.start) * TIMESTAMP_SECONDS, 2)

    def text_ids(self, ids: Sequence[int]) -> list[int]:
        """Returns the ids without the special ones."""
        return [id for id in ids if id not in self.special]

    def code_of(self, language: str) -> str:
        """Returns the model's code for a language's tag or name, or raises a UserError."""
        if language in self.languages:
            return language
        return choose_language(language, list(self.languages))

    def after_language(self, task: str | None, timestamps: bool) -> list[int]:
        """Returns the tokens between the language's and the text."""
        ids = [self.p.tasks.get(task or ""), None if timestamps else self.p.no_timestamps]
        return [id for id in ids if id is not None]
