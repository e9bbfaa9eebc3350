name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/toolchain
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - name: Allow user namespaces, which the sandbox and the checks need
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Let the checks reach the checkout from a user namespace, where root is not its owner
        run: chmod o+x "$HOME"
      - name: Run every check
        # As root, since they install packages, mount file systems and change users.
        run: sudo env PATH="$PATH" RUSTUP_HOME="$HOME/.rustup" .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/toolchain
      - run: cargo test --locked
        env:
          RUTTER_WEB: require
      - run: scripts/package --binary target/debug/rutter
