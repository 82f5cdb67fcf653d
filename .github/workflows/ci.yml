name: CI

on:
  push:
    branches: [main]
  pull_request:
  # A vulnerability can be published while the code stands still.
  schedule:
    - cron: "17 4 * * 1"
  workflow_call:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 75
    strategy:
      fail-fast: false
      matrix:
        target: [test, race, vuln]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # go.mod names the oldest Go that can build the plugin. This is its latest patch.
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          check-latest: true
      # The tests install etcd, Kubernetes and oc with micromamba.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make ${{ matrix.target }}
