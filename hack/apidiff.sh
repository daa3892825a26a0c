#!/usr/bin/env bash
# Compare the public API of the working tree with a commit's, and fail on an incompatible change.
#
#   apidiff.sh COMMIT
#
# Run it from the module's root. APIDIFF names the apidiff binary (default: on PATH).
# Under with-version.sh, both trees are built with the same dependencies.
set -euo pipefail
export CGO_ENABLED=0
apidiff=${APIDIFF:-apidiff}

die() { echo "apidiff.sh: $*" >&2; exit 2; }

base=${1:-}
[[ -n $base ]] || die "no commit to compare with: use make apidiff BASE=<commit>"
git rev-parse --quiet --verify "$base^{commit}" >/dev/null || die "$base is not a commit here (a shallow clone needs git fetch --unshallow)"

tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
mkdir "$tmp/base"
git archive "$base" | tar -x -C "$tmp/base"
rm -rf "$tmp"/base/{cmd,docs,hack,test} # programs and tests are no API

(cd "$tmp/base" && "$apidiff" -m -w "$tmp/old" "$(go list -m)")
"$apidiff" -m -w "$tmp/new" "$(go list -m)"

# apidiff exits 0 whatever it finds, and names each internal package that it skips.
compare() {
  "$apidiff" -m "$@" "$tmp/old" "$tmp/new" 2>&1 |
    sed -E '/^Ignoring internal package/d; \,^- package .*/(cmd|docs|hack|test)(/.*)?: added$,d'
}
# Nothing promises that == works on a type, so a struct may gain a field that is a func or a slice.
allowed=': old is comparable, new is not$'
compare | sed "s/$allowed/& (allowed)/"
incompatible=$(compare -incompatible | sed "/$allowed/d")
if [[ -n $incompatible ]]; then
  echo "The public API has changed incompatibly since $base." >&2
  exit 1
fi
echo "The public API is compatible with $base."
