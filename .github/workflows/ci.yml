name: CPU checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # torch without gigabytes of CUDA
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: ~/.cache/cuda-cookbook
          key: kernels-${{ hashFiles('csrc/**') }}
          restore-keys: kernels-
      - run: .ci/run

  kernels:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      COOKBOOK_FAIL_ON_SPILL: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/cache@v4
        with:
          path: ~/.cache/cuda-cookbook
          key: all-units-${{ hashFiles('csrc/**') }}
          restore-keys: all-units-
      - run: python3 bootstrap.py build --arch 8.9
      - run: python3 bootstrap.py tests -k test_a_shipped_tuned_kernel_does_not_spill
