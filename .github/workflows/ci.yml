name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [check-manifests, lint, check-nokube, test, test-versions, apidiff, demo, docker-build]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # apidiff compares with the last release
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - if: matrix.target == 'test'
        run: sudo apt-get update # make unpacks promtool from Ubuntu's package
      - run: make ${{ matrix.target }}

  # These runners have cgroup v2, which hack/cluster does not support, and come with kind.
  test-e2e:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: kind create cluster --kubeconfig "$RUNNER_TEMP/kubeconfig" --wait 3m
      - run: make test-e2e E2E_KUBECONFIG="$RUNNER_TEMP/kubeconfig" E2E_LOAD="kind load image-archive"
