"""The `trainer` and `asrkit` commands: the only home of flags. TensorFlow is imported late."""
