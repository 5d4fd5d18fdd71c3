name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # `.ci/released` builds the last release from the history.
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          # The embedded builds of the older servers exist for this version.
          python-version: "3.11"
      # The compile-fail cases hold this compiler's wording.
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - run: .ci/run
