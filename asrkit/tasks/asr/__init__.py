"""Speech recognition."""

from asrkit.tasks.asr._consistency import Consistency
from asrkit.tasks.asr._ctc import CtcHead
from asrkit.tasks.asr._head import Head
from asrkit.tasks.asr._search import Search
from asrkit.tasks.asr._speller import LstmHead
from asrkit.tasks.asr._task import AsrTask
from asrkit.tasks.asr._transducer import TransducerHead
from asrkit.tasks.asr._transformer import TransformerHead

__all__ = [
    "AsrTask",
    "Consistency",
    "CtcHead",
    "Head",
    "LstmHead",
    "Search",
    "TransducerHead",
    "TransformerHead",
]
