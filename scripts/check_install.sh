#!/usr/bin/env bash
# Checks the last commit as a user would install it, outside the checkout:
# - one wheel passes the op and input tests, and trains the demo, under the oldest and newest TensorFlow;
# - an install from a git URL trains the demo too.
set -euo pipefail

repository=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export ASRKIT_CACHE=$scratch/cache

train_demo() {
  "$1/bin/trainer" --model=demo.Conformer --logdir="runs/$2" \
    --model_params_override='train.max_steps:400'
  "$1/bin/python" -c '
import sys, asrkit
heard = asrkit.load(sys.argv[1]).transcribe("source/examples/digits.flac")
print(asrkit.__file__, "heard:", heard)
sys.exit("site-packages" not in asrkit.__file__ or len(heard.split()) < 4)' "runs/$2"
}

git clone --quiet "$repository" source
cp -r source/tests source/examples source/benchmarks .
"${PYTHON:-python3}" -m venv builder
builder/bin/pip install --quiet build
builder/bin/python -m build --outdir dist source >/dev/null # The wheel is built from the sdist.
wheel=$(ls dist/*.whl)

for release in 2.20 2.22; do
  echo "== $wheel with TensorFlow $release"
  "${PYTHON:-python3}" -m venv "tf-$release"
  "tf-$release/bin/pip" install --quiet "${wheel}[test]" "tensorflow==$release.*"
  "tf-$release/bin/pytest" --quiet tests/ops tests/inputs/test_input_options.py tests/end_to_end/test_custom.py \
    --ignore=tests/ops/test_sanitizers.py --ignore=tests/ops/test_flac.py # Those build from the source.
  if [ "$release" = 2.20 ]; then # The release for TPUs. `make test` has the newest.
    "tf-$release/bin/python" -m pytest --quiet tests/runner/test_xla.py tests/processes/test_strategies.py
  fi
  train_demo "tf-$release" "wheel-$release"
done

echo "== git+file://$repository"
tf-2.22/bin/pip uninstall --quiet --yes asrkit
tf-2.22/bin/pip install --quiet "git+file://$repository"
train_demo tf-2.22 git
echo "All installs work."
