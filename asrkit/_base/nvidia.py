"""Finds out why TensorFlow lists no GPU on a machine that has an NVIDIA card."""

import ctypes
import os
from pathlib import Path

_DRIVER = "libcuda.so.1"
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE. A scheduler or a container has given this process none.


def why_unusable(is_built_with_cuda: bool) -> str | None:
    """Returns what stands in the way of the card, or None if this process has none to use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return _if_it_has_a_card(
            f"its driver, {_DRIVER}, cannot be loaded. Install the driver, or add its folder to "
            "LD_LIBRARY_PATH. A container needs `--gpus=all`."
        )
    if (status := driver.cuInit(0)) == _NO_DEVICE:
        return None
    if status:
        driver.cuGetErrorString(status, ctypes.byref(words := ctypes.c_char_p()))
        return _if_it_has_a_card(
            f"its driver does not start: {(words.value or b'unknown').decode()} (CUDA error "
            f"{status}). See whether `nvidia-smi` works."
        )
    if not is_built_with_cuda:
        return "this TensorFlow was built without CUDA. Replace it with asrkit's extra [gpu]."
    return (
        "TensorFlow lacks CUDA's libraries, or finds the card too old. Install asrkit's extra "
        "[gpu]. With TF_CPP_MIN_LOG_LEVEL=0, TensorFlow gives its own reason."
    )


def _if_it_has_a_card(cause: str) -> str | None:
    has_card = any(
        (each / "vendor").read_text().strip() == _NVIDIA
        and (each / "class").read_text().startswith(_DISPLAY_CLASS)
        for each in _PCI_DEVICES.glob("*")
    )
    return cause if has_card else None
