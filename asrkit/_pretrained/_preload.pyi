from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

class Preloader:
    # Each job is a file, a type of safetensors, an offset, and the memory for the transpose.
    def __init__(self, jobs: Sequence[tuple[bytes, str, int, NDArray[np.float32]]], /) -> None: ...
    def take(self, job: int, /) -> bool: ...
    def stop(self) -> None: ...
