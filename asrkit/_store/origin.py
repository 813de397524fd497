"""The pretrained model from which a run's weights descend, as its asset `origin.json` names it."""

from typing import NamedTuple, Self

from asrkit.core import Assets, _assets

_FILE = "origin.json"


class Origin(NamedTuple):
    """What a model card must say of a base. It is stored, since the base may be gone by then."""

    name: str  # On Hugging Face if there is a commit, and otherwise that of a folder.
    commit: str | None
    licence: str | None  # As its own card gives it.

    @classmethod
    def among(cls, assets: Assets) -> Self | None:
        if _FILE not in assets:
            return None
        return cls(*(_assets.load(assets, _FILE, key) for key in cls._fields))

    def as_assets(self) -> Assets:
        return {_FILE: _assets.dump(**self._asdict())}
