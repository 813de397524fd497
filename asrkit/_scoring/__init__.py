"""Error rates, their confidence intervals, paired tests, and the commonest errors."""
