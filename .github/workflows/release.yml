name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write # To make the release.

jobs:
  release:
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
