name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: 0

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - name: Install actionlint
        run: |
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          echo "$(go env GOPATH)/bin" >> "$GITHUB_PATH"
      - run: ci/test

  extra:
    strategy:
      fail-fast: false
      matrix:
        check: [candle, install, musl, oldest-rust]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          # cargo cannot fetch from a shallow clone.
          fetch-depth: 0
      - run: ci/extra/${{ matrix.check }}

  # The only place where detection on Apple's systems and on Windows is run.
  vectors:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, windows-11-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - run: cargo run --locked -p lowbit-vectors --example check -- dotprod

  binaries:
    strategy:
      matrix:
        target:
          - aarch64-unknown-linux-musl
          - armv7-unknown-linux-musleabihf
          - arm-unknown-linux-musleabihf
          - x86_64-unknown-linux-musl
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - name: Build
        run: |
          binary=$(ci/cross "$TARGET")
          tar -czf "lowbit-$TARGET.tar.gz" LICENSE-* -C "$(dirname "$binary")" lowbit
      - uses: actions/upload-artifact@v4
        with:
          name: lowbit-${{ matrix.target }}
          path: lowbit-*.tar.gz
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: [test, extra, vectors, binaries]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Draft a release with the binaries
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes lowbit-*.tar.gz
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
