"""TensorFlow's start, without its noise."""

import logging
import os
import sys
import threading
from typing import Any

_importing = threading.Lock()


def import_quietly() -> Any:
    """A user who sets TF_CPP_MIN_LOG_LEVEL gets TensorFlow's messages back."""
    with _importing:
        if "TF_CPP_MIN_LOG_LEVEL" not in os.environ and "tensorflow" not in sys.modules:
            os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
            _import_without_stderr()
        import tensorflow as tf

        return tf


def _import_without_stderr() -> None:
    """Some notices are printed before TensorFlow reads that setting."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        import tensorflow as tf

        tf.config.list_physical_devices()
    finally:
        os.dup2(saved, 2)
        os.close(saved)
    tf.get_logger().setLevel(logging.ERROR)
