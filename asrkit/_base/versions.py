"""The check that every stored format makes of its version number."""

from asrkit._base.errors import UserError


def require_known_version(found: object, newest: int, what: object) -> None:
    """Raises a UserError unless `found` is a version from 1 to `newest`.

    `what` names the file, for the message. `found` is whatever the file holds in that place.
    """
    text = str(found)
    if not (text.isascii() and text.isdigit() and text.strip("0")):
        raise UserError(f"{what} is damaged: its version is {text[:40]!r}")
    if len(text) > 18 or int(text) > newest:
        raise UserError(f"{what} has version {text[:40]}: it needs a newer asrkit")
