name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: bash .ci/run
        env:
          # torch's CUDA libraries fill much of a runner's disk. Keep no second copy.
          PIP_NO_CACHE_DIR: "1"
