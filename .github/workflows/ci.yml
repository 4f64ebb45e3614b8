name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: 0
  # The compiler of harness/compare/counts.txt. Another gives other instruction counts.
  RUSTUP_TOOLCHAIN: 1.95.0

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
      - run: rustup toolchain install ${{ env.RUSTUP_TOOLCHAIN }} --no-self-update --profile minimal
      - name: Install actionlint
        run: |
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          echo "$(go env GOPATH)/bin" >> "$GITHUB_PATH"
      - run: ci/test

  extra:
    strategy:
      fail-fast: false
      matrix:
        check: [candle, compare, decoder, fit, install, llama, logits, lto, musl, oldest-rust]
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          # cargo cannot fetch from a shallow clone.
          fetch-depth: 0
      - run: rustup toolchain install ${{ env.RUSTUP_TOOLCHAIN }} --no-self-update --profile minimal
      - if: matrix.check == 'llama'
        uses: mamba-org/setup-micromamba@v2
      - run: ci/extra/${{ matrix.check }}
        env:
          # The clang that this runner has.
          LLVM_VERSION: 18

  thorough:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install ${{ env.RUSTUP_TOOLCHAIN }} --no-self-update --profile minimal
      - run: ci/extra/thorough

  # Once a week, to learn of a change in ggml before users do.
  upstream:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install ${{ env.RUSTUP_TOOLCHAIN }} --no-self-update --profile minimal
      - name: Check the plug-in in the newest llama.cpp
        run: |
          git clone --depth 1 https://github.com/ggml-org/llama.cpp "$RUNNER_TEMP/llama.cpp"
          cmake -S "$RUNNER_TEMP/llama.cpp" -B "$RUNNER_TEMP/build" -DCMAKE_BUILD_TYPE=Release -DLLAMA_OPENSSL=OFF
          ci/extra/llama "$RUNNER_TEMP/llama.cpp" "$RUNNER_TEMP/build"

  # The plug-in and its launcher, for releases. An older system gives files that more systems can load.
  plugin:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-22.04, name: x86_64-linux }
          - { runner: ubuntu-22.04-arm, name: aarch64-linux }
          - { runner: macos-15, name: aarch64-macos }
          - { runner: ubuntu-24.04, name: aarch64-android }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      NAME: ${{ matrix.name }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install ${{ env.RUSTUP_TOOLCHAIN }} --no-self-update --profile minimal
      - name: Build for Android
        if: matrix.name == 'aarch64-android'
        run: |
          rustup target add aarch64-linux-android
          kernels/ggml/install dist -DCMAKE_TOOLCHAIN_FILE="$ANDROID_NDK_HOME/build/cmake/android.toolchain.cmake" \
            -DANDROID_ABI=arm64-v8a -DANDROID_PLATFORM=24 -DLOWBIT_RUST_TARGET=aarch64-linux-android
      - uses: actions/setup-python@v6
        if: matrix.name != 'aarch64-android'
        with:
          python-version: "3.12"
      - name: Build, and run the pinned llama.cpp through the launcher
        if: matrix.name != 'aarch64-android'
        shell: bash
        run: |
          kernels/ggml/install dist
          plugin=$(kernels/ggml/build)
          cargo run --locked -p lowbit-harness --example tiny_models -- "$RUNNER_TEMP"
          dist/bin/with-lowbit "${plugin%/lowbit/*}/bin/llama-completion" -m "$RUNNER_TEMP/scripted.gguf" \
            --device none -no-cnv --temp 0 -n 8 -p '<|start|>' 2>&1 </dev/null | tee said
          grep -a 'lowbit: .* takes 9' said
          grep -a 'Olé!' said
      - run: tar -czf "lowbit-plugin-$NAME.tar.gz" LICENSE-* -C dist bin lib
      - uses: actions/upload-artifact@v4
        with:
          name: lowbit-plugin-${{ matrix.name }}
          path: lowbit-plugin-*.tar.gz
          if-no-files-found: error

  # The only place where detection on Apple's systems and on Windows is run.
  vectors:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: macos-15, tier: dotprod } # Apple M1
          - { runner: windows-11-arm, tier: i8mm } # Cobalt 100
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install ${{ env.RUSTUP_TOOLCHAIN }} --no-self-update --profile minimal
      - run: cargo run --locked -p lowbit-vectors --example check -- ${{ matrix.tier }}

  old-bash:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install ${{ env.RUSTUP_TOOLCHAIN }} --no-self-update --profile minimal
      - name: Run the device scripts on bash 3.2
        run: |
          export PATH=/bin:$PWD/ci/stand-ins:$PATH PHONE_ABI=arm64-v8a PHONE_FOLDER=$RUNNER_TEMP
          bash --version | grep -F 'version 3.2'
          ci/cross aarch64-unknown-linux-musl
          cargo build --locked --no-default-features
          ci/on-device --adb PHONE --binary target/debug/lowbit -- --kernel q1_0.lut

  binaries:
    strategy:
      matrix:
        target:
          - aarch64-unknown-linux-musl
          - aarch64-linux-android
          - armv7-unknown-linux-musleabihf
          - arm-unknown-linux-musleabihf
          - x86_64-unknown-linux-musl
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install ${{ env.RUSTUP_TOOLCHAIN }} --no-self-update --profile minimal
      - name: Build
        run: |
          binary=$(ci/cross "$TARGET")
          tar -czf "lowbit-$TARGET.tar.gz" LICENSE-* -C "$(dirname "$binary")" lowbit
      - uses: actions/upload-artifact@v4
        with:
          name: lowbit-${{ matrix.target }}
          path: lowbit-*.tar.gz
          if-no-files-found: error

  # The archives for boards, run under QEMU before they are kept.
  bundles:
    strategy:
      fail-fast: false
      matrix:
        target:
          - aarch64-unknown-linux-musl
          - armv7-unknown-linux-musleabihf
          - x86_64-unknown-linux-musl
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install ${{ env.RUSTUP_TOOLCHAIN }} --no-self-update --profile minimal
      - run: ci/extra/bundle ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with:
          name: lowbit-bundle-${{ matrix.target }}
          path: target/${{ matrix.target }}/release/lowbit-bundle-*.tar.gz
          if-no-files-found: error

  # Times on ARM hardware: a Neoverse N2, which has all three 64-bit tiers. ggml is built for each in turn.
  arm-speed:
    strategy:
      fail-fast: false
      matrix:
        tier: [neon, dotprod, i8mm]
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 45
    env:
      TIER: ${{ matrix.tier }}
      # The clang that this runner has.
      LLVM_VERSION: 18
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install ${{ env.RUSTUP_TOOLCHAIN }} --no-self-update --profile minimal
      - name: Time the tier beside ggml
        shell: bash
        run: |
          harness/compare/run build "$TIER"
          harness/compare/run time "$TIER" --json 2>&1 >"lowbit-comparison-$TIER.json" | tee table
          printf '~~~\n%s\n~~~\n' "$(cat table)" >> "$GITHUB_STEP_SUMMARY"
      - name: Survey the runner as a device
        run: |
          cargo run --release --locked --no-default-features -- survey --tier "$TIER" --output "lowbit-survey-$TIER.json"
          target/release/lowbit report "lowbit-survey-$TIER.json" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: lowbit-speed-${{ matrix.tier }}
          path: lowbit-*.json
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: [test, extra, vectors, old-bash, binaries, plugin, bundles, arm-speed]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Draft a release with the binaries and the reports
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes lowbit-*.tar.gz lowbit-*.json
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
