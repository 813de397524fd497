#!/usr/bin/env bash
# Builds the dev image with buildah, trains and exports the demo in it, and serves that from the
# runtime image. It needs root, buildah and debootstrap, but no container engine and no image
# registry: the base is made here.
# The first argument is DEVICE, cpu by default.
set -euo pipefail

cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export BUILDAH_ISOLATION=chroot
buildah() { command buildah --storage-driver vfs --root "$scratch/images" --runroot "$scratch/run" "$@"; }

debootstrap --variant=minbase --include=ca-certificates bookworm "$scratch/base" >/dev/null
base=$(buildah from scratch)
buildah add --quiet "$base" "$scratch/base" /
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
bundle=/etc/ssl/certs/ca-certificates.crt # The build trusts what this machine trusts.
buildah add --quiet "$base" "$bundle" /host-ca.crt
buildah config --env PIP_CERT=/host-ca.crt --env SSL_CERT_FILE=/host-ca.crt "$base"
buildah commit --quiet --rm "$base" base

buildah build --pull-never --build-arg BASE=localhost/base --build-arg "DEVICE=${1:-cpu}" \
  --file docker/Dockerfile --tag asrkit .
mkdir -m 755 "$scratch/out"
buildah run --volume "$scratch/out:/out" "$(buildah from --pull-never asrkit)" -- tini -s -- sh -ec '
  make demo
  asrkit export --model=runs/demo.Conformer --format=onnx --int8 --out=/out/model.onnx
  asrkit transcribe --model=runs/demo.Conformer examples/digits.flac >/out/expected.txt
  cp examples/digits.flac /out
  chmod a+r /out/*
  bazel build //:trainer
  bazel shutdown
  pytest --quiet tests/ops/test_losses.py'

buildah build --pull-never --build-arg BASE=localhost/base \
  --file docker/runtime.Dockerfile --tag asrkit-runtime .
runtime=$(buildah from --pull-never asrkit-runtime)
echo "The runtime image has $(du --summarize --si "$(buildah mount "$runtime")" | cut -f 1)B."
buildah run --volume "$scratch/out:/out:ro" "$runtime" -- \
  tini -s -- timeout 60 asrkit serve --model=/out/model.onnx --port=8765 &
curl --silent --show-error --fail --retry 30 --retry-delay 1 --retry-connrefused --noproxy '*' \
  --form "file=@$scratch/out/digits.flac" --form model=any --form response_format=text \
  http://127.0.0.1:8765/v1/audio/transcriptions | diff - "$scratch/out/expected.txt"
wait $! || [ $? = 124 ] # That is the status of timeout, which ends it.
echo "The images work."
