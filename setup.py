"""Builds the native code. Everything else about the package is in pyproject.toml."""

import os
import sys
from glob import glob
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension, build_ext
from setuptools import Extension, setup

FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-fvisibility=hidden",
    # These three let loops with selects and reductions vectorise. None breaks NaN handling.
    "-fopenmp-simd",
    "-fno-math-errno",
    "-fno-trapping-math",
]
EDIT_DISTANCE = "asrkit/ops/edit_distance.cc"
CORPUS_MODULE = "asrkit/ops/corpus_module.cc"

kernels = Extension(
    "asrkit.ops._kernels",
    sorted(set(glob("asrkit/ops/*.cc")) - {EDIT_DISTANCE, CORPUS_MODULE}),
    depends=glob("asrkit/ops/*.h"),
    extra_compile_args=FLAGS,
    extra_link_args=["-pthread"],
    language="c++",
)
levenshtein = Pybind11Extension(
    "asrkit.ops._levenshtein", [EDIT_DISTANCE], extra_compile_args=FLAGS, cxx_std=17
)
readers = Pybind11Extension(
    "asrkit.corpus._native",
    [CORPUS_MODULE, "asrkit/ops/audio_file.cc", "asrkit/ops/record.cc"],
    depends=glob("asrkit/ops/*.h"),
    extra_compile_args=FLAGS,
    extra_link_args=["-pthread", "-ldl"],
    cxx_std=17,
)


class BuildAgainstStub(build_ext):
    """Links the kernels to an empty library that has the name of TensorFlow's.

    The loader then finds the C API in whichever TensorFlow the process has imported. Linking the
    real library would tie the binary to that release's C++ symbols.
    """

    def build_extensions(self) -> None:
        if sys.platform == "linux":
            name = "libtensorflow_framework.so.2"
            source = Path(self.build_temp, "stub.c")
            source.parent.mkdir(parents=True, exist_ok=True)
            source.write_text("")
            stub = os.path.join(self.build_temp, name)
            objects = self.compiler.compile([str(source)], output_dir=self.build_temp)
            self.compiler.link_shared_object(objects, stub, extra_postargs=[f"-Wl,-soname,{name}"])
            kernels.extra_link_args += ["-Wl,--no-as-needed", stub, "-ldl"]
        super().build_extensions()


with ParallelCompile():
    setup(ext_modules=[kernels, levenshtein, readers], cmdclass={"build_ext": BuildAgainstStub})
