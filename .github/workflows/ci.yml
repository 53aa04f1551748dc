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
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      # The tests install Debian's packages, and some make network namespaces.
      image: rust:1.95-bookworm
      options: --init --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          # The tests take the released package and policies from the history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
