# shellcheck shell=bash
# Shared by the parts of scripts/check-substrates. Source it after scripts/lib.sh.

# Builds, and copies the binary and the tests to $stage, where any user can run them. Call `unstage` at the end.
stage_tests() {
  need busybox busybox-static
  need jq jq
  need setpriv util-linux
  build
  local tests
  tests=$(e2e_binary)
  # Not in /tmp, which a sandbox replaces.
  stage=$(as_root mktemp -d /var/lib/rutter-check.XXXXXX)
  as_root chmod 755 "$stage"
  # shellcheck disable=SC2154 # `build` sets it.
  as_root install -m 755 "$bin/rutter" "$stage/rutter"
  as_root install -m 755 "$tests" "$stage/e2e"
}

unstage() {
  as_root rm -rf "$stage"
}

# as_user USER [NAME=VALUE...] COMMAND...: runs it in that user's folder on the stage, with no other variable.
as_user() {
  as_root install -d -o "$1" "$stage/$1"
  as_root setpriv --reuid "$1" --regid "$(id -g "$1")" --clear-groups \
    env -i -C "$stage/$1" PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin HOME="$stage/$1" "${@:2}"
}

# run_tests USER FILTER [NAME=VALUE...]: runs the ignored tests that match, and fails if none does.
run_tests() {
  "$stage/e2e" --ignored --list "$2" | grep ': test$' >/dev/null || fail "no test matches $2"
  as_user "$1" RUTTER_TEST_BINARY="$stage/rutter" RUTTER_TEST_SCRATCH="$stage/$1" "${@:3}" \
    "$stage/e2e" --ignored "$2" || fail "$2 as $1"
}

# podman_settings FOLDER: keeps podman's settings and images in the folder, and sets $podman_env to what says so.
# The settings are those that work where the machine is itself a container, with no systemd.
podman_settings() {
  need podman podman
  need runc runc
  cat >"$1/containers.conf" <<END
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "$1/tmp"
END
  cat >"$1/storage.conf" <<END
[storage]
driver = "vfs"
runroot = "$1/run"
graphroot = "$1/images"
rootless_storage_path = "$1/images"
[storage.options.vfs]
ignore_chown_errors = "true"
END
  # shellcheck disable=SC2034 # The parts read it.
  podman_env=(CONTAINERS_CONF="$1/containers.conf" CONTAINERS_STORAGE_CONF="$1/storage.conf" XDG_RUNTIME_DIR="$1")
}

# Prints the tar of a root that has static busybox and nothing else: no libc, no loader and no bash.
busybox_root() {
  local root
  root=$(mktemp -d)
  chmod 755 "$root"
  mkdir "$root/bin"
  cp "$(command -v busybox)" "$root/bin/busybox"
  busybox --list | grep -vx busybox | xargs -I{} ln -s busybox "$root/bin/{}"
  tar --create --owner=0 --group=0 --directory "$root" .
  rm -rf "$root"
}
