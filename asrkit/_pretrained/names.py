"""The form of a model's name on Hugging Face, and the name of the default model."""

import re

# Not `runs/...`, where a mistyped logdir would be. After an @ comes a branch, a tag or a commit.
HUB_NAME = re.compile(r"(?!runs/)\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?")

DEFAULT = "nvidia/parakeet-tdt-0.6b-v3@541d1f99c6b0c3cd0b11a95167540bb8edefd82b"

FOREIGN = {
    ".nemo": "a NeMo archive",
    ".pt": "a PyTorch pickle",
    ".bin": "a GGML, CTranslate2 or PyTorch file",
    ".gguf": "a GGUF file",
    ".safetensors": "a file of weights alone",
}
"""What a file of another toolkit is, by its suffix."""
