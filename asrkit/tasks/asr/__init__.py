"""Speech recognition."""

from asrkit.tasks.asr._ctc import CtcHead
from asrkit.tasks.asr._head import Head
from asrkit.tasks.asr._task import AsrTask
from asrkit.tasks.asr._transducer import TransducerHead

__all__ = ["AsrTask", "CtcHead", "Head", "TransducerHead"]
