# shellcheck shell=bash
# Shared by .ci/run and the checks. Source it from the project's root.

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# need PROGRAM PACKAGE: installs the Debian package unless the program is there.
need() {
  command -v "$1" >/dev/null && return
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2" >/dev/null
}

# Builds rutter and scripted-model as `cargo test` does, which reuses its cache, and sets $bin to their folder.
build() {
  cargo build --locked --quiet --all-targets
  bin=$(cd "${CARGO_TARGET_DIR:-target}/debug" && pwd)
}

# await WHAT COMMAND...: repeats the command until it succeeds, for 30 s at most.
await() {
  local what=$1 deadline=$((SECONDS + 30))
  shift
  until "$@"; do
    ((SECONDS < deadline)) || fail "gave up waiting for $what"
    sleep 0.05
  done
}
