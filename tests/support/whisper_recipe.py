"""A user's recipe that fine-tunes one of the tiny Whisper checkpoints."""

from asrkit import registry
from asrkit.core import Recipe, TrainParams
from asrkit.corpus import Corpus
from asrkit.inputs import HuggingFaceTokenizer, SpeechInput, WhisperLogMel
from asrkit.tasks.asr import WhisperTask
from support.whisper_models import END, SPECIAL


@registry.RegisterSingleTaskModel
class Tuned(Recipe):
    def Task(self):
        return WhisperTask.Params(encoder=None, heads=None)

    def Input(self):
        size = SPECIAL["notimestamps"] + 102
        return SpeechInput.Params(
            frontend=WhisperLogMel.Params(num_bins=None, window_frames=None),
            tokenizer=HuggingFaceTokenizer.Params(
                vocab_size=size, blank_id=END, leading_space=True
            ),
            batch_seconds=2,
        )

    def Train(self):
        return TrainParams(data=Corpus.Params(), max_steps=2, keep_tokens=True)
