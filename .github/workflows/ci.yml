name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: oven-sh/setup-bun@v2
        with:
          bun-version: 1.5.0
      - run: bun run setup
      - run: bun run lint
      - run: bun run typecheck

  zig:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: oven-sh/setup-bun@v2
        with:
          bun-version: 1.5.0
      - uses: mlugg/setup-zig@v2
        with:
          version: 0.15.2
      - run: sudo apt-get update && sudo apt-get install -y qemu-user libc6-arm64-cross
      - run: bun run setup
      - run: bash .ci/zig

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
        with:
          version: 0.15.2
      - run: bun run test
      - run: bun run test:long
      - run: bun run build
      - run: dist/waste doctor
        shell: bash
      - run: bun run test:page
        if: matrix.os == 'ubuntu-24.04'
        env:
          WASTE_BINARY: ${{ github.workspace }}/dist/waste

  build:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [lint, zig, test]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: oven-sh/setup-bun@v2
        with:
          bun-version: 1.5.0
      - uses: mlugg/setup-zig@v2
        with:
          version: 0.15.2
      - run: bun run build --all
        env:
          WASTE_RELEASE_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
      - run: bun pm pack --destination dist/release
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist/release

  try:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, binary: waste-linux-x64 }
          - { os: ubuntu-24.04-arm, binary: waste-linux-arm64 }
          - { os: macos-15, binary: waste-darwin-arm64 }
          - { os: windows-2025, binary: waste-windows-x64.exe }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: release
          path: dist/release
      - run: bash .ci/try dist/release/${{ matrix.binary }}
        shell: bash
      - run: sh dist/release/install.sh && ~/.local/bin/waste version
        if: runner.os != 'Windows'
      - run: ./dist/release/install.ps1; waste version
        if: runner.os == 'Windows'
        shell: powershell

  release:
    needs: try
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
          path: dist/release
      # A tag that was made on GitHub's release page, or a job that is run again, already has its release.
      - run: |
          if gh release view "$GITHUB_REF_NAME" >/dev/null 2>&1; then
            gh release upload "$GITHUB_REF_NAME" dist/release/* --clobber
          else
            gh release create "$GITHUB_REF_NAME" dist/release/* --generate-notes
          fi
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
