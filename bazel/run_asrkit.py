"""The `asrkit` command under Bazel."""

import os
import sys

from asrkit.cli._asrkit import main

os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # `bazel run` starts it elsewhere.
sys.exit(main())
