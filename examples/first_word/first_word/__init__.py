"""A package from outside asrkit, whose model names the first word of an utterance."""
