name: tests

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
  matrix:
    name: REL_${{ matrix.major }}, ${{ matrix.backend }}, Python ${{ matrix.python }}, pytest ${{ matrix.pytest }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        major: [16, 17, 18, 19]
        backend: [local, container]
        python: ["3.10", "3.15"]
        include:
          - {python: "3.10", pytest: 8}
          - {python: "3.15", pytest: 9}
    # A major that conda-forge lacks comes from Debian's packages. The container back end runs on
    # the runner itself, whose loopback it publishes on, and pulls the official images.
    container: ${{ matrix.backend == 'local' && format('python:{0}-trixie', matrix.python) || '' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: matrix.backend == 'container'
        uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --editable '.[dev]' 'pytest==${{ matrix.pytest }}.*'
      - run: >-
          python -m pytest -n auto tests/nodes conformance --junit-xml=junit.xml
          --walshadow-pg=${{ matrix.major }} --walshadow-backend=${{ matrix.backend }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: junit-${{ matrix.major }}-${{ matrix.backend }}-${{ matrix.python }}
          path: junit.xml

  platforms:
    name: ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-latest, macos-15-intel, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: python -m pip install --editable '.[dev]'
      # These have neither Debian nor, on macOS, an engine: only conda-forge's majors are required.
      - run: python -m pytest -n 2 tests/nodes conformance --walshadow-pg=16-18

  everything:
    name: .ci/run, Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.15"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # It needs both Debian and the runner's loopback, which a job container cannot share.
      - run: >-
          docker run --rm --init --network=host --shm-size=4g --env CI
          --env WALSHADOW_THOROUGH=1
          --volume /var/run/docker.sock:/var/run/docker.sock
          --volume "$PWD:/repo" --workdir /repo python:${{ matrix.python }}-trixie
          sh -ec 'apt-get update; apt-get install --yes --no-install-recommends docker-cli; .ci/run'
