#!/usr/bin/env bash
# Add lastcall to a project on each given controller-runtime version. Fail if `go mod tidy` then
# fails, or if any of the project's k8s.io or sigs.k8s.io modules has changed its version.
#
#   check-upgrades.sh VERSION...
#
# Run it from the module's root. It compiles nothing.
set -euo pipefail

root=$PWD
module=$(go list -m)
libraries=$(go list -f '{{if and (ne .Name "main") .GoFiles}}{{.ImportPath}}{{end}}' ./... | grep -Ev '/(internal|hack|test|docs)(/|$)')

tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT

# quietly COMMAND...: show the output only if the command fails.
quietly() { "$@" >"$tmp/output" 2>&1 || { cat "$tmp/output" >&2 && return 1; }; }

# imports PACKAGE...: print a Go file that imports the packages.
imports() { echo 'package project' && printf 'import _ "%s"\n' "$@"; }

kubernetes_modules() { go list -m all | grep -E '^(sigs\.)?k8s\.io/' | sort; }

status=0
for version; do
  mkdir "$tmp/$version" && cd "$tmp/$version"

  # What a project from kubebuilder imports.
  imports sigs.k8s.io/controller-runtime{,/pkg/envtest,/pkg/log/zap,/pkg/metrics/filters} \
    k8s.io/client-go/plugin/pkg/client/auth >project.go
  quietly go mod init example.com/project
  quietly go get "sigs.k8s.io/controller-runtime@$version"
  quietly go mod tidy
  kubernetes_modules >before

  # shellcheck disable=SC2086 # one argument for each package
  imports $libraries >lastcall.go
  go mod edit -replace "$module=$root"
  quietly go get "$module@v0.0.0"
  quietly go mod tidy
  kubernetes_modules >after

  moved=$(join -a 1 before after | awk '$2 != $3 { print "  " $1 ": " $2 " became " ($3 ? $3 : "unused") }')
  if [[ -z $moved ]]; then
    echo "controller-runtime $version: adding lastcall moves none of $(wc -l <before) Kubernetes modules"
  else
    printf 'controller-runtime %s: adding lastcall moves\n%s\n' "$version" "$moved" >&2
    status=1
  fi
done
exit $status
