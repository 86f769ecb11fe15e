name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # .ci/run clones the checkout, and pip cannot clone a shallow one
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # On Linux, torch's default wheel brings gigabytes of CUDA. uv knows where the CPU build is,
      # but only installs, so its files are packed again. pip prefers that wheel, for its "+cpu".
      - name: Offer pip the CPU build of torch
        run: |
          pip install uv wheel
          torch=$(grep -om1 'torch==[0-9.]*' pyproject.toml)
          uv pip install --torch-backend cpu --no-deps --target "$RUNNER_TEMP/torch" "$torch"
          mkdir "$RUNNER_TEMP/wheels"
          rm -rf "$RUNNER_TEMP"/torch/{bin,.lock}
          wheel pack "$RUNNER_TEMP/torch" --dest-dir "$RUNNER_TEMP/wheels"
          echo "PIP_FIND_LINKS=$RUNNER_TEMP/wheels" >>"$GITHUB_ENV"
      - run: .ci/run

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: pypa/cibuildwheel@v3.4.1 # which builds and tests as pyproject.toml says
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
