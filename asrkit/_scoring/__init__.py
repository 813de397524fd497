"""Error rates, their confidence intervals, and the commonest errors."""
