"""Makes and checks training data: the work of `asrkit label`, `segment` and `audit`."""
