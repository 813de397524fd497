"""What a Whisper checkpoint says about decoding, in any of the forms that transformers has had."""

import re
from collections.abc import Mapping
from typing import Any

from asrkit._base.errors import UserError
from asrkit._text.languages import choose_language
from asrkit.tasks.asr import WhisperTokens

_LANGUAGE = re.compile(r"<\|([a-z]{2,3})\|>")
_TIMESTAMP = re.compile(r"<\|[\d.]+\|>")
_TIMESTAMPS = 1501
_TASKS = ("transcribe", "translate")
_ENGLISH_ONLY_END = 50256  # GPT-2's, whose vocabulary those models have.
# The names that transformers takes for a language, and `choose_language` does not.
_OTHER_NAMES = {
    "castilian": "es",
    "haitian": "ht",
    "letzeburgesch": "lb",
    "maori": "mi",
    "moldovan": "ro",
    "nynorsk": "nn",
    "panjabi": "pa",
    "pushto": "ps",
    "sinhalese": "si",
    "valencian": "ca",
}


class Generation:
    """The special tokens, language, task and rules of a checkpoint.

    They come from generation_config.json, or without it from config.json. What an old file leaves
    out is found by the tokens' names.
    """

    end: int  # <|endoftext|>, in the checkpoint's numbering.
    known_languages: tuple[str, ...]
    head_keys: dict[str, Any]  # For WhisperHead.Params, in a task's numbering.

    def __init__(
        self, config: Mapping[str, Any], settings: Mapping[str, Any], ids: Mapping[str, int]
    ) -> None:
        self._config, self._settings, self._size = config, settings or config, config["vocab_size"]
        self._ids = {name: id for name, id in ids.items() if id < self._size}
        end = self._special("eos_token_id", "<|endoftext|>")
        start = self._special("decoder_start_token_id", "<|startoftranscript|>")
        if end is None or start is None:
            raise UserError(f"none of its {self._size} tokens starts or ends a transcript")
        self.end = end
        no_timestamps = self._special("no_timestamps_token_id", "<|notimestamps|>")
        languages, tasks = self._languages_and_tasks() if no_timestamps else ({}, {})
        language, task = self._forced(languages, tasks)
        self.known_languages = tuple(languages) or ("en",)
        optional = {
            "previous": self._special("prev_sot_token_id", "<|startofprev|>"),
            "no_speech": self._ids.get("<|nospeech|>", self._ids.get("<|nocaptions|>")),
            "no_timestamps": no_timestamps,
        }
        tokens = WhisperTokens.Params(
            start=self._renumbered(start),
            languages={code: self._renumbered(id) for code, id in languages.items()},
            tasks={name: self._renumbered(id) for name, id in tasks.items()},
            timestamp_count=self._count_timestamps(no_timestamps + 1) if no_timestamps else 0,
            has_unknown=False,
            **{key: self._renumbered(id) for key, id in optional.items() if id is not None},
        )
        self.head_keys = {
            "tokens": tokens,
            "language": language if languages else "en",
            "task": task,
            "suppressed": self._listed("suppress_tokens"),
            "suppressed_first": self._listed("begin_suppress_tokens"),
            "alignment_heads": self._alignment_heads(),
        }

    def _renumbered(self, id: int) -> int:
        """Returns a task's id: the end is 0, the unknown token is 1, and the others follow."""
        return 0 if id == self.end else id + 1 + (id < self.end)

    def _special(self, key: str, name: str) -> int | None:
        given = self._settings.get(key, self._config.get(key))
        given = given[0] if isinstance(given, list) and given else given
        return given if given in range(self._size) else self._ids.get(name)

    def _listed(self, key: str) -> tuple[int, ...]:
        ids = self._settings.get(key) or ()
        return tuple(self._renumbered(id) for id in ids if 0 <= id < self._size)

    def _languages_and_tasks(self) -> tuple[dict[str, int], dict[str, int]]:
        # An English-only model has these tokens too, but was never trained on them.
        is_multilingual = self._settings.get("is_multilingual")
        if not (self.end != _ENGLISH_ONLY_END if is_multilingual is None else is_multilingual):
            return {}, {}
        names = self._settings.get("lang_to_id") or filter(_LANGUAGE.fullmatch, self._ids)
        ids = self._settings.get("lang_to_id") or self._ids
        languages = {name.strip("<|>"): ids[name] for name in sorted(names, key=ids.__getitem__)}
        by_name = {task: self._ids[name] for task in _TASKS if (name := f"<|{task}|>") in self._ids}
        return languages, dict(self._settings.get("task_to_id") or by_name)

    def _forced(
        self, languages: dict[str, int], tasks: dict[str, int]
    ) -> tuple[str | None, str | None]:
        """Returns the language and the task that transformers' `generate` would choose."""
        language, task = self._settings.get("language"), self._settings.get("task")
        if task not in (None, *_TASKS):
            raise UserError(f"the task is {task!r}, and not {' or '.join(_TASKS)}")
        if language and languages:
            name = language.lower().strip("<|>")
            name = _OTHER_NAMES.get(name, name)
            code = name if name in languages else choose_language(name, list(languages))
            return code, task or "transcribe"
        if task:
            return None, task
        pairs = self._settings.get("forced_decoder_ids") or self._config.get("forced_decoder_ids")
        forced = {id for _, id in pairs or ()}
        # Where nothing is forced and nothing detected, the model writes the usual tokens itself.
        usual = None if "lang_to_id" in self._settings else "transcribe"
        return (
            next((code for code, id in languages.items() if id in forced), None),
            next((name for name, id in tasks.items() if id in forced), usual),
        )

    def _count_timestamps(self, first: int) -> int:
        """Old tokenizers do not list the timestamps, so a token added to one takes their place."""
        ids = self._ids.items()
        others = [id for name, id in ids if id >= first and not _TIMESTAMP.fullmatch(name)]
        return int(min(self._size, first + _TIMESTAMPS, *others)) - first

    def _alignment_heads(self) -> tuple[int, ...]:
        """Returns none for a distilled decoder that has kept its teacher's list."""
        blocks, heads = self._config["decoder_layers"], self._config["decoder_attention_heads"]
        pairs = self._settings.get("alignment_heads") or ()
        if all(block in range(blocks) and head in range(heads) for block, head in pairs):
            return tuple(block * heads + head for block, head in pairs)
        return ()
