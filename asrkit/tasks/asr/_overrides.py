"""Finds a subclass's `decode`, which the native searches cannot follow."""

from asrkit._searching.network import DecodeOverride
from asrkit.core._method_order import is_overridden, is_overridden_without
from asrkit.tasks.asr._attention import AttentionHead
from asrkit.tasks.asr._head import FrameHead, Head


def override_of_head(head: Head) -> DecodeOverride | None:
    """Returns the override, if the head's `decode` may differ from its other searches."""
    if isinstance(head, AttentionHead):
        differs = is_overridden(head, "decode", AttentionHead)
    else:
        differs = isinstance(head, FrameHead) and is_overridden_without(
            head, "decode", "make_frame_searcher"
        )
    return DecodeOverride(type(head).__name__, _advice(head)) if differs else None


def override_of_task(task: object, head: Head) -> DecodeOverride:
    """Describes a task's override of `decode`."""
    return DecodeOverride(
        type(task).__name__, f"change the features in the encoder, or {_advice(head)}"
    )


def _advice(head: Head) -> str:
    if isinstance(head, AttentionHead):
        return "add a LogitFilter to the head's logit_filters"
    return "override the head's logits_for_search"
