"""Installs conda-forge's Bazel and its JDK: `python install_bazel.py FOLDER`. Needs py-rattler.

FOLDER/bazel then runs it.
"""

import asyncio
import shlex
import sys
from pathlib import Path

import rattler

RELEASE = "7.7.1"  # Bazel 8 turns WORKSPACE off, and drops the built-in rules that BUILD uses.


async def install(folder: Path) -> None:
    system = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], [f"bazel={RELEASE}"], virtual_packages=system)
    prefix = folder / "conda"
    await rattler.install(packages, prefix, show_progress=False)
    # The package's own wrapper would split quoted arguments. Bazel's helper programs find their
    # libraries only in the unpacked copy that comes with it.
    (unpacked,) = prefix.glob("share/bazel/install/*/")
    paths = (prefix / "lib/jvm", prefix / "bin/bazel-real", unpacked)
    java, bazel, base = (shlex.quote(str(path)) for path in paths)
    script = f'#!/bin/sh\nJAVA_HOME={java} exec {bazel} --install_base={base} "$@"\n'
    (folder / "bazel").write_text(script)
    (folder / "bazel").chmod(0o755)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]).absolute()))
