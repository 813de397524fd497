"""The Params of low-rank adaptation, and the names of its factors."""

from asrkit.hyperparams import Configurable, Define

_SUFFIXES = (":lora_a", ":lora_b")  # No attribute has a colon, so no weight of a user's does.


class Lora(Configurable):
    """Low-rank adaptation (Hu et al. 2021): a matrix W stays fixed, and acts as W + alpha/rank A B.

    It only holds Params. A weight that none of its patterns matches is frozen.
    """

    class Params(Configurable.Params):
        weights: tuple[str, ...] = Define(
            ("*.kernel",),
            "Patterns for the whole names of the matrices to adapt. Only those with two axes are.",
        )
        full_weights: tuple[str, ...] = Define(
            (), "Patterns for weights to train in full instead, such as `heads.*` or `*norm.*`."
        )
        rank: int = Define(8, "The rank of each matrix's change.", at_least=1, at_most=4096)
        alpha: float = Define(16.0, "The change is multiplied by alpha / rank.", at_least=1e-9)
        merged_share: float = Define(
            1.0,
            "How much of each change is merged when the model is scored, loaded or exported. Less "
            "than 1 averages the matrices with the base's, and so forgets less.",
            at_least=0,
            at_most=1,
        )


def factor_names(matrix: str) -> list[str]:
    """Returns the names of a matrix's factors: A, [inputs, rank], and B, [rank, outputs]."""
    return [matrix + suffix for suffix in _SUFFIXES]


def matrix_of(name: str) -> str | None:
    """Returns the name of the matrix that a factor adapts, or None for any other weight."""
    return name.rpartition(":")[0] if name.endswith(_SUFFIXES) else None
