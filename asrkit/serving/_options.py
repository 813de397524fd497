"""Reads what a client asks for, from the fields of OpenAI's form or of a stream's first message."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from asrkit._base.errors import UserError
from asrkit._text.languages import parse_language
from asrkit.core import Guidance
from asrkit.serving._limits import ApiError

FORMATS = ("json", "text", "srt", "vtt", "verbose_json")
_MOST_HOTWORDS, _LONGEST_LANGUAGE = 10_000, 60


class Fields:
    """A request's text fields, which note whether they have been read. `a[]` counts as `a`."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._unread: dict[str, list[str]] = {}
        for name, value in pairs:
            if value := value.strip():
                self._unread.setdefault(name.removesuffix("[]"), []).append(value)

    def take_all(self, name: str) -> list[str]:
        return self._unread.pop(name, [])

    def take(self, name: str, default: str = "") -> str:
        if len(values := set(self.take_all(name))) > 1:
            raise ApiError(400, f"{name} can have only one value", name)
        return values.pop() if values else default

    def take_if_single(self, name: str) -> str:
        return self.take(name) if len(self._unread.get(name, ())) == 1 else ""

    def unread(self) -> list[str]:
        return sorted(self._unread)


class Options(NamedTuple):
    """What an upload's fields ask for."""

    guidance: Guidance
    format: str
    lists_words: bool  # In verbose_json.
    ignored: list[str]  # The fields that have no effect.

    @property
    def needs_times(self) -> bool:
        return self.format in ("srt", "vtt") or self.lists_words


def read_guidance(fields: Fields, translate: bool, takes_prompt: bool) -> Guidance:
    given, language = fields.take("language") or fields.take_if_single("languages"), None
    if given and given.lower() != "auto":
        try:
            language = parse_language(given[:_LONGEST_LANGUAGE])
        except UserError as error:
            raise ApiError(400, str(error), "language") from None
    listed = "\n".join(fields.take_all("hotwords") + fields.take_all("keywords"))
    # A comma that stands between digits is part of a number.
    phrases = re.split(r"[\r\n]|(?<!\d),|,(?!\d)", listed)
    hotwords = tuple(filter(None, map(str.strip, phrases)))
    if len(hotwords) > _MOST_HOTWORDS:
        raise ApiError(400, f"a request can have at most {_MOST_HOTWORDS:,} hotwords", "hotwords")
    return Guidance(language, translate, fields.take("prompt") if takes_prompt else "", hotwords)


def read_options(fields: Fields, translate: bool, takes_prompt: bool) -> Options:
    fields.take_all("model")  # Clients send one of OpenAI's names.
    if (format := fields.take("response_format", "json")) not in FORMATS:
        message = f"response_format must be one of {', '.join(FORMATS)}"
        raise ApiError(400, message, "response_format")
    units = set(fields.take_all(name := "timestamp_granularities"))
    if not units <= {"word", "segment"}:
        raise ApiError(400, f"{name} can hold only word and segment", name)
    if fields.take("stream", "false").lower() != "false":
        message = "an upload is answered whole. For live audio, use the WebSocket /v1/audio/stream."
        raise ApiError(400, message, "stream")
    try:
        ignored = ["temperature"] * bool(float(fields.take("temperature", "0")))
    except ValueError:
        raise ApiError(400, "temperature must be a number", "temperature") from None
    guidance, is_verbose = read_guidance(fields, translate, takes_prompt), format == "verbose_json"
    ignored += [name] * bool(units and not is_verbose)
    return Options(guidance, format, is_verbose and "word" in units, ignored + fields.unread())
