"""What the native searches return."""

Token = tuple[int, int, int, float]
"""Its id, its first and last encoded frame, and its log probability at its peak."""

Result = tuple[list[Token], float]
"""With their score."""
