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
        python: ["3.11", "3.x"] # the oldest and the newest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: setup.cfg
      # .ci/run installs these itself only as root, which a runner's user is not.
      - name: Install the ARM tools, and name the runner's own Chrome as the browser
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
          hash chromium || sudo ln -s "$(command -v google-chrome)" /usr/local/bin/chromium
      - run: .ci/run
