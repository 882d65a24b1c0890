# compileci's own lint and tests.
name: checks

on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  schedule:
    - cron: "43 3 * * *"

permissions:
  contents: read

concurrency:
  group: checks-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

env:
  # Two builds from the default index would not fit on a runner's disk; the CPU wheels do.
  COMPILECI_TORCH_INDEX: https://download.pytorch.org/whl

jobs:
  checks:
    name: checks
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # The last one is the default. scripts/other_python.py finds the other.
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: |
            3.13
            3.11
      - run: .ci/run

  # The two Pythons change places, so that each build of torch is tested on both.
  nightly:
    name: nightly
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: |
            3.11
            3.13
      - run: scripts/nox -s harness nightly
