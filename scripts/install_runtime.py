"""Makes an environment that runs ONNX exports without TensorFlow.

`python3 install_runtime.py FOLDER [WHEEL]`. FOLDER/bin/asrkit then runs them. Without a wheel,
asrkit is compiled from this checkout.
"""

import argparse
import shutil
import subprocess
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# What the packages hold and asrkit never loads.
UNUSED = (
    "babel/locale-data/*",
    "numpy/**/tests",
    "numpy/**/*.pyi",
    "numpy/_core/include",
    "numpy/distutils",
    "numpy/f2py",
    "onnxruntime/capi/libonnxruntime.*",  # For C. The Python module has a copy inside it.
    "onnxruntime/quantization",
    "onnxruntime/tools",
    "onnxruntime/transformers",
)
KEPT = ("en.dat", "root.dat", "LICENSE.unicode")  # Babel's English names of languages.
IMPORTED = "asrkit.cli._asrkit, asrkit.serving._server, av, onnxruntime, tokenizers"


def install(folder: Path, package: Path) -> None:
    venv.create(folder, symlinks=True, with_pip=True)
    python = [str(folder.resolve() / "bin/python"), "-I"]
    pip = [*python, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    # tokenizers comes without its dependencies, which are the hub's client.
    for wanted in (
        ["--requirement", str(ROOT / "docker/runtime.txt")],
        ["--no-deps", str(package.resolve()), "tokenizers"],
    ):
        subprocess.run([*pip, "install", "--no-compile", *wanted], check=True)
    subprocess.run([*pip, "--quiet", "uninstall", "--yes", "pip", "setuptools"], check=True)

    (packages,) = folder.glob("lib/*/site-packages")
    for path in [each for pattern in UNUSED for each in packages.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name not in KEPT:
            path.unlink(missing_ok=True)
    # This fails if too much has gone, and leaves the bytecode that makes a launch quick.
    subprocess.run([*python, "-c", f"import {IMPORTED}"], check=True)
    subprocess.run([*python, "-m", "compileall", "-q", packages / "asrkit"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the environment")
    parser.add_argument("wheel", type=Path, nargs="?", default=ROOT, help="a wheel of asrkit")
    flags = parser.parse_args()
    if flags.folder.exists():
        parser.error(f"{flags.folder} exists. Give a new folder.")
    if not flags.wheel.exists():
        parser.error(f"there is no {flags.wheel}")
    try:
        install(flags.folder, flags.wheel)
    except subprocess.CalledProcessError:
        shutil.rmtree(flags.folder)
        parser.exit(1, f"The step above failed, so {flags.folder} was not kept.\n")


if __name__ == "__main__":
    main()
