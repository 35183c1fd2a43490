name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: oven-sh/setup-bun@v2
        with:
          bun-version: 1.5.0
      - uses: mlugg/setup-zig@v2
        if: runner.os == 'Windows'
      - run: bun run test
      - run: bun run build
      - run: dist/waste doctor
        shell: bash

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: oven-sh/setup-bun@v2
        with:
          bun-version: 1.5.0
      - uses: mlugg/setup-zig@v2
      - run: bun run build --all
      - run: bun pm pack --destination dist/release
      - run: gh release create "$GITHUB_REF_NAME" dist/release/* --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
