"""Builds a library of ops with setuptools. asrkit's own setup.py runs this file too."""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from setuptools import Extension
from setuptools.command.build_ext import build_ext

_HERE = Path(__file__).parent
NATIVE = runpy.run_path(str(_HERE / "native.bzl"))


class OpLibrary(Extension):
    """It is built with kernel.cc, and TensorFlow loads it."""


class BuildOps(build_ext):
    def build_extension(self, extension: Extension) -> None:
        if isinstance(extension, OpLibrary):
            # Only now, since setuptools refuses an absolute path while it lists the sources.
            extension.sources = [*extension.sources, str(_HERE.absolute() / "kernel.cc")]
            if sys.platform == "linux":
                extension.extra_link_args += ["-Wl,--no-as-needed", self._stub()]
        super().build_extension(extension)

    def _stub(self) -> str:
        name, source = NATIVE["TENSORFLOW"], Path(self.build_temp, "stub.c")
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text("")
        stub = str(source.with_name(name))
        objects = self.compiler.compile([str(source)], output_dir=self.build_temp)
        self.compiler.link_shared_object(objects, stub, extra_postargs=[f"-Wl,-soname,{name}"])
        return stub


def setup_arguments(module: str, sources: Sequence[str]) -> dict[str, Any]:
    """For `setuptools.setup`: builds C++ files that include "kernel.h" as the library `module`."""
    library = OpLibrary(
        module,
        list(sources),
        include_dirs=[str(_HERE)],
        extra_compile_args=list(NATIVE["FLAGS"]),
        extra_link_args=list(NATIVE["LINK_FLAGS"]),
        language="c++",
    )
    return {"ext_modules": [library], "cmdclass": {"build_ext": BuildOps}}
