#!/usr/bin/env bash
# Give the end-to-end tests a cluster that holds their images, and run them. `make test-e2e` and
# `make soak` call this.
#
#   e2e.sh TEST-BINARY [FLAG...]
#
#   E2E_ARCHIVES    the image archives that the tests need
#   E2E_KUBECONFIG  a disposable cluster to use; without it, hack/cluster brings one up
#   E2E_LOAD        with E2E_KUBECONFIG: a command that loads the archive given as its last argument
#   E2E_LOGS        a new folder for the logs of hack/cluster; without it, only a failure keeps them
set -euo pipefail
cluster=$(dirname "$(realpath "$0")")/cluster/cluster.sh
read -ra archives <<<"${E2E_ARCHIVES:?}"

if [[ -n ${E2E_KUBECONFIG:-} ]]; then
  read -ra load <<<"${E2E_LOAD:?must load an image archive into that cluster, as in: kind load image-archive}"
  E2E_KUBECONFIG=$(realpath "$E2E_KUBECONFIG")
  [[ -f $E2E_KUBECONFIG ]] || { echo "E2E_KUBECONFIG: $E2E_KUBECONFIG is not a file" >&2; exit 1; }
  for archive in "${archives[@]}"; do "${load[@]}" "$archive"; done
  exec "$@"
fi

tmp=$(mktemp -d)
export CLUSTER_DIR=$tmp/cluster E2E_KUBECONFIG=$tmp/cluster/kubeconfig

finish() {
  local status=$?
  if [[ -d $CLUSTER_DIR/log && -n ${E2E_LOGS:-} ]]; then
    cp -R "$CLUSTER_DIR/log" "$E2E_LOGS" || true # the cluster must come down in any case
  elif [[ -d $CLUSTER_DIR/log ]] && ((status != 0)); then
    rm -rf bin/e2e-logs
    cp -R "$CLUSTER_DIR/log" bin/e2e-logs && echo "The cluster's logs are in bin/e2e-logs." >&2
  fi
  "$cluster" down
  rmdir "$tmp"
}
trap finish EXIT
trap 'exit 130' INT TERM HUP

"$cluster" up
for archive in "${archives[@]}"; do "$cluster" load "$archive"; done
"$cluster" exec "$@"
