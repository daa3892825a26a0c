#!/usr/bin/env bash
# Build the soak test, and run it in a throwaway cluster. `make soak` calls this.
#
#   run.sh [FLAG...]    -h lists the flags
#
# The evidence of the last run stays in bin/soak/evidence. hack/cluster/cluster.sh says
# what the machine needs.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/../.."
out=$PWD/bin/soak

CGO_ENABLED=0 go build -o "$out/soak" ./hack/soak
"$out/soak" -check-flags "$@"
hack/cluster/cluster.sh check
CGO_ENABLED=0 go run ./hack/mkimage -tag e2e.test/soak:e2e -o "$out/image.tar" "$out/soak"

rm -rf "$out/evidence"
mkdir "$out/evidence"
# The test kills and pauses processes, so it never takes a cluster that somebody else made.
unset E2E_KUBECONFIG
E2E_ARCHIVES=bin/soak/image.tar E2E_LOGS=$out/evidence/cluster exec hack/e2e.sh "$out/soak" -evidence "$out/evidence" "$@"
