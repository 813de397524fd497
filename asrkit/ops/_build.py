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
    """A shared library of ops, which is built with kernel.cc and which TensorFlow loads."""


class BuildOps(build_ext):
    """The build_ext command, with the extra source and link flags that an OpLibrary needs."""

    def build_extension(self, extension: Extension) -> None:
        if isinstance(extension, OpLibrary):
            # Only now, since setuptools refuses an absolute path while it lists the sources.
            extension.sources = [*extension.sources, str(_HERE.absolute() / "kernel.cc")]
            if sys.platform == "linux":
                extension.extra_link_args += ["-Wl,--no-as-needed", self._stub()]
        super().build_extension(extension)

    def _stub(self) -> str:
        """Returns the path of a new empty library with TensorFlow's soname. See native.bzl."""
        name, source = NATIVE["TENSORFLOW"], Path(self.build_temp, "stub.c")
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text("")
        stub = str(source.with_name(name))
        objects = self.compiler.compile([str(source)], output_dir=self.build_temp)
        self.compiler.link_shared_object(objects, stub, extra_postargs=[f"-Wl,-soname,{name}"])
        return stub


def setup_arguments(module: str, sources: Sequence[str]) -> dict[str, Any]:
    """Returns the arguments of `setuptools.setup` that build your own ops as the library `module`.

    `sources` are C++ files that include "kernel.h".
    """
    library = OpLibrary(
        module,
        list(sources),
        include_dirs=[str(_HERE)],
        extra_compile_args=list(NATIVE["FLAGS"]),
        extra_link_args=list(NATIVE["LINK_FLAGS"]),
        language="c++",
    )
    return {"ext_modules": [library], "cmdclass": {"build_ext": BuildOps}}
