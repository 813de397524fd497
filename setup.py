"""Builds the native code. Everything else about the package is in pyproject.toml."""

import runpy
from glob import glob

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup

BUILD = runpy.run_path("asrkit/ops/_build.py")
NATIVE = BUILD["NATIVE"]


def located(path: str, sources: list[str]) -> tuple[str, list[str]]:
    return f"asrkit.{path.replace('/', '.')}", [f"asrkit/ops/{name}" for name in sources]


every_source = {name for each in NATIVE["SOURCES"] for name in glob(each, root_dir="asrkit/ops")}
kernels = sorted(every_source - {"kernel.cc", *NATIVE["NOT_KERNELS"]})
arguments = BUILD["setup_arguments"](*located(NATIVE["KERNELS"], kernels))
for each in NATIVE["LIBRARIES"].items():
    flags = {"extra_compile_args": list(NATIVE["FLAGS"]), "extra_link_args": NATIVE["LINK_FLAGS"]}
    arguments["ext_modules"].append(Pybind11Extension(*located(*each), cxx_std=17, **flags))
for library in arguments["ext_modules"]:
    library.depends = [*glob("asrkit/ops/**/*.h", recursive=True), "asrkit/ops/native.bzl"]

with ParallelCompile():
    setup(**arguments)
