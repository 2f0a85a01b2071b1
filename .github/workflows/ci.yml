name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", command: .ci/run } # the oldest
          - { python: "3.x", command: ./run pytest -n auto } # the newest, for which PyTorch may have no wheel yet
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: setup.cfg
      - name: Name the runner's own Chrome as the browser
        run: hash chromium || sudo ln -s "$(command -v google-chrome)" /usr/local/bin/chromium
      - run: ${{ matrix.command }}
