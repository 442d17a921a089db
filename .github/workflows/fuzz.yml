name: fuzz

on:
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    name: REL_${{ matrix.major }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        major: [16, 17, 18, 19]
    container: python:3.15-trixie # a local 19 comes from Debian's packages
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: python -m pip install .
      - if: matrix.major == 19
        run: python -m pytest_walshadow.versions.provision 19
      - run: walshadow-conf fuzz --pg ${{ matrix.major }} --backend local --time 30min --out findings
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: findings-${{ matrix.major }}
          path: findings
