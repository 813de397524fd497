"""Recipes that fine-tune: their Params also follow from the base model and the hardware."""

import dataclasses

from asrkit.core._recipe import AdaptiveRecipe, RunParams


@dataclasses.dataclass(frozen=True)
class TuningFacts:
    """What is known of the model in `train.init_from`, beside the training set, and of the machine.

    The defaults stand in until that is measured.
    """

    base: RunParams | None = None
    writes_case: bool = True  # Whether its tokens have both capitals and small letters.
    writes_punctuation: bool = True
    new_characters: int = 0  # Those of the training set that its tokens cannot spell.
    unspelled_share: float = 0.0  # The share of the utterances that have any of them.
    language: str | None = None  # The one language of the training set, if that is known.
    language_column: str | None = None  # The column that names them, if there are several.
    device: str = "CPU"  # Or "GPU", or "TPU".
    replicas: int = 1  # The devices that take each step together, on all hosts.


class TuningRecipe(AdaptiveRecipe):
    """A recipe that adapts the model in `train.init_from`, which the trainer looks at first."""

    tuning_facts = TuningFacts()

    needs_language = False
    """Whether a multilingual base is to detect the language, if no key or column gives it."""

    def count_operations(self, p: RunParams) -> float | None:
        """Returns about how many floating-point operations a run takes, to tell its length."""
        return None
