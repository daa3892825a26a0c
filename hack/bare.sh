#!/usr/bin/env bash
# Run a command as a new user would: in a copy of the working tree that has no git history and no
# tools in bin/, and with a PATH that has only Go, make and what every Unix system has.
#
#   bare.sh make demo test
#
# So the Makefile has to build setup-envtest, and ask it for the control plane. Not every machine
# can reach its downloads. Its store is therefore filled beforehand, from `make control-plane`.
set -euo pipefail
cd "$(dirname "$0")/.."

if (($# == 0)); then
  echo "usage: bare.sh COMMAND..." >&2
  exit 2
fi

tmp=$(mktemp -d)
trap 'chmod -R u+w "$tmp" && rm -rf "$tmp"' EXIT
mkdir "$tmp/tree" "$tmp/path"
tar -c --exclude ./.git --exclude ./bin --exclude ./dist . | tar -x -C "$tmp/tree"

assets=$(make --silent control-plane | tail -n 1)
version=$("$assets/kube-apiserver" --version | grep -Eo '[0-9]+\.[0-9]+\.[0-9]+' | head -n 1)
store=$tmp/tree/bin/k8s/$version-$(go env GOOS)-$(go env GOARCH)
mkdir -p "$store"
cp "$assets"/{kube-apiserver,etcd,kubectl} "$store"

for program in go make sh cat chmod cp echo env false grep kill ln ls mkdir mv printf rm sed sleep test touch true; do
  path=$(type -P "$program") && ln -s "$path" "$tmp/path"
done
# A C compiler is optional. With one, the tests run under the race detector.
for program in gcc clang as ld; do
  path=$(type -P "$program") && ln -s "$path" "$tmp/path"
done

cd "$tmp/tree"
env -u KUBEBUILDER_ASSETS PATH="$tmp/path" "$@"
