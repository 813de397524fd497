workspace(name = "asrkit_workspace")

load("//:bazel/repositories.bzl", "python_environment", "stand_ins")

stand_ins()

python_environment(
    name = "python",
    project = "//:pyproject.toml",
)

register_toolchains("@python//:toolchain")
