#!/usr/bin/env bash
# Run a command with the library built against another controller-runtime.
#
#   with-version.sh VERSION COMMAND...      VERSION is one such as v0.24.1, or "newest"
#
# go.mod names the oldest supported version, so that importing lastcall upgrades nothing.
# This script raises the version in a copy of go.mod, and points every go command at the copy.
# Run it from the module's root.
set -euo pipefail

newest=v0.25.3

if (($# < 2)); then
  echo "usage: with-version.sh VERSION COMMAND..." >&2
  exit 2
fi
version=${1/#newest/$newest}
shift

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp go.mod go.sum "$copy"

# -mod=mod lets go add to the copy the modules and checksums that only the later version needs.
GOFLAGS="$(go env GOFLAGS) -modfile=$copy/go.mod -mod=mod"
export GOFLAGS
if ! output=$(go get "sigs.k8s.io/controller-runtime@$version" 2>&1); then
  echo "$output" >&2
  exit 1
fi
"$@"
