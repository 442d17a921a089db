name: nightly

on:
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    name: fuzz, shard ${{ matrix.shard }} of 8
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4, 5, 6, 7, 8]
    container: python:3.15-trixie # a major that conda-forge lacks comes from Debian's packages
    env:
      SHARD: ${{ matrix.shard }}/8
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: python -m pip install .
      - run: walshadow-conf install --pg all
      - run: walshadow-conf fuzz --pg all --exhaustive 6 --shard "$SHARD"
      - if: ${{ !cancelled() }}
        run: walshadow-conf fuzz --pg all --time 10min --seed "$GITHUB_RUN_NUMBER" --shard "$SHARD"
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: findings-${{ matrix.shard }}
          path: fuzz-findings

  cgroup-v2:
    name: the lab on cgroup v2, under qemu
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container: python:3.15-trixie # qemu and the kernel come from Debian's packages
    env:
      WALSHADOW_THOROUGH: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: python -m pip install --editable .
      - run: python -m pytest -rsP --walshadow-pg=18 tests/lab/test_cgroups.py

  podman:
    name: rootful Podman
    runs-on: ubuntu-latest # which has Podman
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: python -m pip install --editable .
      - run: podman --version # without it, the test would only be skipped
      - run: docker pull postgres:18
      - run: >-
          sudo WALSHADOW_THOROUGH=1 WALSHADOW_PG18_IMAGE=postgres:18 "$(command -v python)"
          -m pytest -rs tests/containers/test_hosts.py -k podman
