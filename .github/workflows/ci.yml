name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    # The tests read public data from ../shared/data, and the CUDA checks need nvcc on the PATH. A repository's
    # CI_RUNNER variable names a Debian 12 runner that has both.
    runs-on: ${{ vars.CI_RUNNER || 'self-hosted' }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
