#!/usr/bin/env bash
# Builds the dev image with buildah, and trains the demo in it. It needs root, buildah and
# debootstrap, but no container engine and no image registry: the base is made here.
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
buildah run "$(buildah from --pull-never asrkit)" -- tini -s -- sh -ec '
  make demo
  bazel build //:trainer
  bazel shutdown
  pytest --quiet tests/ops/test_losses.py'
echo "The image works."
