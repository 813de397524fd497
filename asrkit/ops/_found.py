"""The types that the native searches return."""

Token = tuple[int, int, int, float]
"""A token's id, its first and last encoded frame, and its log probability at its peak."""

Result = tuple[list[Token], float]
"""A hypothesis: its tokens, and its score in nats."""


def ids_of(result: Result) -> list[int]:
    """Returns the token ids of a hypothesis."""
    return [token[0] for token in result[0]]
