"""Speech recognition."""

from asrkit._searching.search import Search
from asrkit._searching.searchers import (
    BatchSearcher,
    CtcSearcher,
    FrameSearch,
    FrameSearcher,
    TdtSearcher,
    TransducerSearcher,
)
from asrkit._searching.whisper.tokens import WhisperTokens
from asrkit.tasks.asr._attention import AttentionHead, DecoderOutput
from asrkit.tasks.asr._consistency import Consistency
from asrkit.tasks.asr._ctc import CtcHead, CtcScorer
from asrkit.tasks.asr._ctc_crf import CtcCrfHead
from asrkit.tasks.asr._forbidding import TokenForbidder
from asrkit.tasks.asr._head import FrameHead, Head
from asrkit.tasks.asr._logit_filters import LogitFilter, SuppressTokens
from asrkit.tasks.asr._speller import LstmHead
from asrkit.tasks.asr._task import AsrTask
from asrkit.tasks.asr._tdt import TdtHead
from asrkit.tasks.asr._teacher_labels import TeacherLabels
from asrkit.tasks.asr._transducer import TransducerHead
from asrkit.tasks.asr._transformer import TransformerHead
from asrkit.tasks.asr._whisper.head import WhisperHead
from asrkit.tasks.asr._whisper.packing import WhisperPacking
from asrkit.tasks.asr._whisper.task import WhisperTask

__all__ = [
    "AsrTask",
    "AttentionHead",
    "BatchSearcher",
    "Consistency",
    "CtcCrfHead",
    "CtcHead",
    "CtcScorer",
    "CtcSearcher",
    "DecoderOutput",
    "FrameHead",
    "FrameSearch",
    "FrameSearcher",
    "Head",
    "LogitFilter",
    "LstmHead",
    "Search",
    "SuppressTokens",
    "TdtHead",
    "TdtSearcher",
    "TeacherLabels",
    "TokenForbidder",
    "TransducerHead",
    "TransducerSearcher",
    "TransformerHead",
    "WhisperHead",
    "WhisperPacking",
    "WhisperTask",
    "WhisperTokens",
]
