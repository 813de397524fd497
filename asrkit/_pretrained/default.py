"""The model that transcribes when none is named."""

from asrkit._pretrained import downloads
from asrkit._pretrained.hub import HubFiles
from asrkit._pretrained.importer import open_checkpoint
from asrkit._store.source import Source

NAME = "nvidia/parakeet-tdt-0.6b-v3"
REVISION = "541d1f99c6b0c3cd0b11a95167540bb8edefd82b"
_ABOUT = "2.5 GB, 25 European languages, by NVIDIA under CC BY 4.0"


def default_source() -> Source:
    """Opens the default model. If it is not cached, this first says which and how large it is."""
    files = HubFiles(f"{NAME}@{REVISION}", None)
    if not files.has_weights_at_hand():
        downloads.say(
            f"The default model is {NAME} ({_ABOUT}), which is downloaded once. --model chooses "
            "another, such as openai/whisper-base (290 MB)."
        )
    return open_checkpoint(files)


def alternative(translates: bool) -> str:
    """Returns the advice for a user who asks the default model for what it cannot do."""
    if translates:  # Whisper's turbo was not trained to.
        return f"The default model is {NAME}. One that translates is --model=openai/whisper-small."
    return (
        f"The default model is {NAME}. --model=openai/whisper-large-v3-turbo knows 100 languages, "
        "and takes a prompt."
    )
