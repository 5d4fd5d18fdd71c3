name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.job }}
    runs-on: ubuntu-latest
    timeout-minutes: ${{ github.event_name == 'schedule' && 240 || 30 }}
    strategy:
      fail-fast: false
      matrix:
        job: [lint, test, older-servers, services, outside, dbt, released, oldest-rust]
    steps:
      - uses: actions/checkout@v4
        with:
          # `.ci/released` builds the releases from the history.
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          # The embedded builds of the older servers exist for this version.
          python-version: "3.11"
      # The compile-fail cases hold this compiler's wording.
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - name: Run the property, race and fault tests at full length
        if: github.event_name == 'schedule'
        run: echo FULL_LENGTH=1 >> "$GITHUB_ENV"
      - name: Get the installer of PostgreSQL 13 and 18
        if: github.event_name == 'schedule' && matrix.job == 'services'
        uses: mamba-org/setup-micromamba@v2
      - run: .ci/run ${{ matrix.job }}
