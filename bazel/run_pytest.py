"""Runs test files under Bazel, with its two commands in place of the installed ones."""

import os
import sys
from pathlib import Path

import pytest

commands = Path(os.environ["TEST_TMPDIR"], "bin")
commands.mkdir()
for name, target in {"trainer": "trainer", "asrkit": "asrkit_cli"}.items():
    (commands / name).symlink_to(Path(target).absolute())
os.environ["ASRKIT_BIN"] = str(commands)
sys.exit(pytest.main(["-p", "no:cacheprovider", *sys.argv[1:]]))
