"""What the native searches return."""

Token = tuple[int, int, int, float]
"""Its id, its first and last encoded frame, and its log probability at its peak."""

Result = tuple[list[Token], float]
"""With their score."""


def ids_of(result: Result) -> list[int]:
    return [token[0] for token in result[0]]
