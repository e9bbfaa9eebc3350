name: Toolchain
description: The Rust that Cargo.toml names, and Node.js for the GUI

runs:
  using: composite
  steps:
    - shell: bash
      run: |
        version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
        rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
        rustup default "$version"
    - uses: actions/setup-node@v6
      with:
        node-version: 22
        package-manager-cache: false
