"""The model that transcribes when none is named."""

from asrkit._pretrained import downloads
from asrkit._pretrained.hub import HubFiles
from asrkit._pretrained.importer import open_checkpoint
from asrkit._pretrained.names import DEFAULT
from asrkit._store.source import Source

_NAME = DEFAULT.partition("@")[0]
_ABOUT = "2.5 GB, 25 European languages, by NVIDIA under CC BY 4.0"


def default_source() -> Source:
    """Opens the default model. If it is not cached, this first says which and how large it is."""
    files = HubFiles(DEFAULT, None)
    if not files.has_weights_at_hand():
        downloads.say(
            f"The default model is {_NAME} ({_ABOUT}), which is downloaded once. --model chooses "
            "another, such as openai/whisper-base (290 MB)."
        )
    return open_checkpoint(files)


def alternative(translates: bool) -> str:
    """Returns the advice for a user who asks the default model for what it cannot do."""
    if translates:  # Whisper's turbo was not trained to.
        return f"The default model is {_NAME}. One that translates is --model=openai/whisper-small."
    return (
        f"The default model is {_NAME}. --model=openai/whisper-large-v3-turbo knows 100 languages, "
        "and takes a prompt."
    )
