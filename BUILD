load("//:asrkit/ops/native.bzl", "FLAGS", "KERNELS", "LIBRARIES", "LINK_FLAGS", "NOT_KERNELS", "SOURCES", "TENSORFLOW")

HEADERS = glob(["asrkit/ops/**/*.h"])

RECIPES = glob(["params/*.py"])

cc_binary(
    name = TENSORFLOW,
    linkopts = ["-Wl,-soname," + TENSORFLOW],
    linkshared = True,
)

cc_binary(
    name = "asrkit/{}.so".format(KERNELS),
    srcs = HEADERS + glob(
        ["asrkit/ops/" + pattern for pattern in SOURCES],
        exclude = ["asrkit/ops/" + name for name in NOT_KERNELS],
    ),
    additional_linker_inputs = [TENSORFLOW],
    copts = FLAGS,
    linkopts = LINK_FLAGS + ["-Wl,--no-as-needed,$(location {})".format(TENSORFLOW)],
    linkshared = True,
)

[cc_binary(
    name = "asrkit/{}.so".format(path),
    srcs = HEADERS + ["asrkit/ops/" + name for name in sources],
    copts = FLAGS,
    linkopts = LINK_FLAGS,
    linkshared = True,
    deps = ["@python//:pybind11"],
) for path, sources in LIBRARIES.items()]

# params/ is installed as asrkit.params.
genrule(
    name = "recipes",
    srcs = RECIPES,
    outs = ["asrkit/" + path for path in RECIPES],
    cmd = "cp $(SRCS) $(RULEDIR)/asrkit/params",
)

py_library(
    name = "library",
    srcs = glob(["asrkit/**/*.py"]) + [":recipes"],
    data = HEADERS + glob(["asrkit/corpus/digits/*"]) +
           ["asrkit/{}.so".format(path) for path in [KERNELS] + LIBRARIES.keys()],
    imports = ["."],
    visibility = ["//visibility:public"],
)

py_binary(
    name = "trainer",
    srcs = ["bazel/run_trainer.py"],
    main = "bazel/run_trainer.py",
    deps = [":library"],
)

# `asrkit` is taken, by the package's folder.
py_binary(
    name = "asrkit_cli",
    srcs = ["bazel/run_asrkit.py"],
    main = "bazel/run_asrkit.py",
    deps = [":library"],
)

# The tests of what a build can get wrong: the native code, its callers and the packaging.
[py_test(
    name = name + "_test",
    size = "large",
    srcs = ["bazel/run_pytest.py"],
    args = files,
    data = glob(["tests/**/*.py"]) + [
        "examples/digits.flac",
        "pyproject.toml",
        "tests/golden/tdt_loss.json",
        "tests/ops/sanitized_flac.cc",
        ":asrkit_cli",
        ":trainer",
    ],
    main = "bazel/run_pytest.py",
    deps = [":library"],
) for name, files in {
    "commands": ["tests/checks/check_bazel.py"],
    "corpus": [
        "tests/corpus/test_{}.py".format(each)
        for each in ["audio_files", "index", "lingvo", "pack"]
    ],
    "ops": glob(
        ["tests/ops/test_*.py"],
        exclude = [
            "tests/ops/test_plain_losses.py",  # It is mostly XLA's time.
            "tests/ops/test_sanitizers.py",  # It compiles the sources anew.
        ],
    ),
}.items()]
