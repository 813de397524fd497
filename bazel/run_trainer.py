"""The `trainer` command under Bazel."""

import os
import sys

from asrkit.cli._trainer import main

os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # `bazel run` starts it elsewhere.
sys.exit(main())
