name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write # To make the release.

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade tests run earlier releases, and fail without them.
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run --all

  release:
    needs: tests
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: "3.13" # Lambda's, for the package's bytecode.
          enable-cache: false
      - run: uv run --no-dev python -m tools.release "$GITHUB_REF_NAME" --publish
        env:
          GH_TOKEN: ${{ github.token }}
