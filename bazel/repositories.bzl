"""What the build needs from outside: a Python with asrkit's dependencies, and nothing else."""

_PYTHON_BUILD = """
load("@bazel_tools//tools/python:toolchain.bzl", "py_runtime_pair")

py_runtime(name = "runtime", interpreter_path = "{python}", python_version = "PY3")

py_runtime_pair(name = "runtimes", py3_runtime = ":runtime")

toolchain(
    name = "toolchain",
    toolchain = ":runtimes",
    toolchain_type = "@bazel_tools//tools/python:toolchain_type",
)

cc_library(
    name = "pybind11",
    hdrs = glob(["python/**/*.h", "pybind11/**/*.h"]),
    includes = ["python", "pybind11"],
    visibility = ["//visibility:public"],
)
"""

_REQUIREMENTS = """
import sys, tomllib
project = tomllib.load(open(sys.argv[1], "rb"))
print(*project["project"]["dependencies"], *project["project"]["optional-dependencies"]["test"],
      *project["build-system"]["requires"], sep="\\n")
"""

_HEADERS = """
import importlib.util, sysconfig, pybind11
assert importlib.util.find_spec("tensorflow"), "TensorFlow is not installed"
print(sysconfig.get_path("include"), pybind11.get_include(), sep="\\n")
"""

def _run(context, purpose, *command):
    result = context.execute(command, timeout = 3600)
    if result.return_code:
        fail("cannot {}:\n{}".format(purpose, result.stderr))
    return result.stdout.strip()

def _python_environment(context):
    python = context.os.environ.get("ASRKIT_PYTHON")
    if python:
        python = _run(context, "run $ASRKIT_PYTHON", python, "-c", "import sys; print(sys.executable)")
    else:
        context.report_progress("Installing TensorFlow and the other dependencies")
        wanted = _run(context, "use python3, which must be 3.11 or newer", "python3", "-c", _REQUIREMENTS, context.path(context.attr.project))
        context.file("requirements.txt", wanted)
        _run(context, "make a virtual environment", "python3", "-m", "venv", "venv")
        python = str(context.path("venv/bin/python"))
        _run(context, "install the dependencies", python, "-m", "pip", "install", "--quiet", "-r", "requirements.txt")
    headers = _run(context, "find TensorFlow and pybind11 in " + python, python, "-c", _HEADERS)
    for name, folder in zip(["python", "pybind11"], headers.splitlines()):
        context.symlink(folder, name)
    context.file("BUILD", _PYTHON_BUILD.format(python = python))

python_environment = repository_rule(
    implementation = _python_environment,
    attrs = {"project": attr.label()},
    environ = ["ASRKIT_PYTHON"],
    doc = "The interpreter at $ASRKIT_PYTHON, or else a new virtual environment.",
)

def _stand_in(context):
    context.file(context.attr.file.rpartition("/")[0] + "/BUILD")
    context.file(context.attr.file, context.attr.text)

_stand_in_repository = repository_rule(
    implementation = _stand_in,
    attrs = {"file": attr.string(), "text": attr.string()},
)

def stand_ins():
    """Bazel would download these rule sets only to reach rules that it has built in."""
    for name, file, rules in [
        ("rules_cc", "cc/defs.bzl", ["cc_binary", "cc_library", "cc_toolchain", "cc_toolchain_suite"]),
        ("rules_python", "python/defs.bzl", ["py_binary", "py_library", "py_runtime", "py_test"]),
    ]:
        text = "".join(["{0} = native.{0}\n".format(rule) for rule in rules])
        _stand_in_repository(name = name, file = file, text = text)
    _stand_in_repository(
        name = "bazel_skylib",
        file = "./bzl_library.bzl",
        text = "def bzl_library(**_):\n    pass\n",
    )
