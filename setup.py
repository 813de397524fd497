"""Builds the native code. Everything else about the package is in pyproject.toml."""

import os
import runpy
import sys
from glob import glob
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension, build_ext
from setuptools import setup

NATIVE = runpy.run_path("asrkit/ops/native.bzl")


def library(path: str, sources: list[str]) -> Pybind11Extension:
    return Pybind11Extension(
        f"asrkit.{path.replace('/', '.')}",
        [f"asrkit/ops/{name}" for name in sources],
        depends=[*glob("asrkit/ops/**/*.h", recursive=True), "asrkit/ops/native.bzl"],
        extra_compile_args=list(NATIVE["FLAGS"]),
        extra_link_args=list(NATIVE["LINK_FLAGS"]),
        cxx_std=17,
    )


every_source = {name for each in NATIVE["SOURCES"] for name in glob(each, root_dir="asrkit/ops")}
kernels = library(NATIVE["KERNELS"], sorted(every_source - set(NATIVE["NOT_KERNELS"])))


class BuildAgainstStub(build_ext):
    def build_extensions(self) -> None:
        if sys.platform == "linux":
            name = NATIVE["TENSORFLOW"]
            source = Path(self.build_temp, "stub.c")
            source.parent.mkdir(parents=True, exist_ok=True)
            source.write_text("")
            stub = os.path.join(self.build_temp, name)
            objects = self.compiler.compile([str(source)], output_dir=self.build_temp)
            self.compiler.link_shared_object(objects, stub, extra_postargs=[f"-Wl,-soname,{name}"])
            kernels.extra_link_args += ["-Wl,--no-as-needed", stub]
        super().build_extensions()


with ParallelCompile():
    others = [library(*each) for each in NATIVE["LIBRARIES"].items()]
    setup(ext_modules=[kernels, *others], cmdclass={"build_ext": BuildAgainstStub})
