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
    name: ${{ matrix.target }} (Go ${{ matrix.go }}, ${{ matrix.os }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [demo, test, test-alerts, test-tools, test-versions, lint, check-manifests, check-nokube, check-darwin, apidiff, vulncheck, docker-build]
        go: [1.26.x]
        os: [ubuntu-latest]
        include:
          - {target: demo test, go: stable, os: ubuntu-latest}
          - {target: demo test, go: 1.26.x, os: macos-latest}
    steps:
      - uses: actions/checkout@v5
        with:
          # Only apidiff needs the history, to compare with the last release.
          fetch-depth: ${{ matrix.target == 'apidiff' && '0' || '1' }}
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: ${{ matrix.go }}
          check-latest: true
      - if: matrix.target == 'test-alerts'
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
          go-version: 1.26.x
          check-latest: true
      - run: kind create cluster --kubeconfig "$RUNNER_TEMP/kubeconfig" --wait 3m
      - run: make test-e2e E2E_KUBECONFIG="$RUNNER_TEMP/kubeconfig" E2E_LOAD="kind load image-archive"
