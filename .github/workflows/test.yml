name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  # On Linux, PyPI's torch brings several GB of CUDA.
  CPU_TORCH: --index-url https://download.pytorch.org/whl/cpu

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m venv .venv && .venv/bin/pip install -c constraints.txt ${{ env.CPU_TORCH }} torch
      - run: make lint docs
      # The public data is not here, and with CI set the tests that need it would fail instead of skipping.
      - run: env -u CI make test-all

  core:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        versions: [oldest, newest]
        include:
          - { versions: oldest, python: "3.11", torch: torch==2.11.0, llvmlite: llvmlite==0.46.0 }
          - { versions: newest, python: "3.13", torch: torch, llvmlite: llvmlite }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install ${{ runner.os == 'Linux' && env.CPU_TORCH || '' }} ${{ matrix.torch }}
      - run: pip install . ${{ matrix.llvmlite }} pytest hypothesis
      - run: python -m pytest @tests/core.txt tests/test_platform.py

  runtime:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python .ci/check_runtime.py
