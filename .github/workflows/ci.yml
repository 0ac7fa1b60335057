name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - name: Install a pandoc that needs no Rosetta
        if: runner.os == 'macOS'
        run: brew install pandoc
      - if: runner.os != 'Windows'
        run: .ci/run
      - name: Install and test without make
        if: runner.os == 'Windows'
        shell: bash
        run: |
          python -m venv .venv
          .venv/Scripts/pip install -c requirements.lock -e ".[test,cluster]"
          .venv/Scripts/pytest -n 2 --dist loadgroup
