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
  command -v "$1" >/dev/null || install_package "$2"
}

install_package() {
  # One update serves a whole run: its mark is a file, as each check is a process of its own.
  local mark=/run/rutter-apt-updated
  if [ -z "$(find "$mark" -mmin -60 2>/dev/null)" ]; then
    as_root apt-get update -qq
    as_root touch "$mark"
  fi
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >/dev/null
}

# need_conda PROGRAM PACKAGE: puts conda-forge's package on the PATH, unless the program is there.
need_conda() {
  local home=${XDG_CACHE_HOME:-$HOME/.cache}/rutter-$2
  PATH=$PATH:$home/bin
  command -v "$1" >/dev/null && return
  command -v micromamba >/dev/null || fail "this check needs $1, or micromamba to install it"
  micromamba create --yes --quiet --prefix "$home" --channel conda-forge "$2" >/dev/null
}

# need_node MAJOR: puts Node 22 on the PATH, unless this version or a later one is there.
need_node() {
  local home=${XDG_CACHE_HOME:-$HOME/.cache}/rutter-node
  PATH=$home/bin:$PATH
  node -e "process.exit(parseInt(process.versions.node) < $1 ? 1 : 0)" 2>/dev/null && return
  command -v micromamba >/dev/null || fail "this check needs Node $1, or micromamba to install it"
  micromamba create --yes --quiet --prefix "$home" --channel conda-forge nodejs=22 >/dev/null
  hash -r
}

# npm_tools NAME PACKAGE...: installs the packages in the cache folder $kit, and puts them and Node 22 on the PATH.
npm_tools() {
  need_node 22
  kit=${XDG_CACHE_HOME:-$HOME/.cache}/rutter-npm/$1
  PATH=$kit/node_modules/.bin:$PATH
  npm install --silent --prefer-offline --ignore-scripts --prefix "$kit" "${@:2}"
}

# Installs web/node_modules, unless it already matches the lockfile.
web_tools() {
  need_node 20
  cmp -s web/package-lock.json web/node_modules/.installed-from && return
  npm ci --loglevel=error --prefer-offline --prefix web
  cp web/package-lock.json web/node_modules/.installed-from
}

# Builds rutter and scripted-model as `cargo test` does, which reuses its cache, and sets $bin to their folder.
build() {
  cargo build --locked --quiet --all-targets
  bin=$(cd "${CARGO_TARGET_DIR:-target}/debug" && pwd)
}

# The end-to-end tests, as `build` left them.
e2e_binary() {
  need jq jq
  cargo build --locked --quiet --all-targets --message-format json | jq -r 'select(.target.name == "e2e") | .executable'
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

# isolate FLAGS...: builds, then starts this script again in new namespaces, with an empty environment.
# A script in a folder below scripts/ names itself in $self.
isolate() {
  [ -n "${ISOLATED_BIN:-}" ] && return
  build
  exec env -i PATH="$PATH:/usr/sbin:/sbin" LANG=C.UTF-8 ISOLATED_BIN="$bin" \
    unshare --user --map-root-user "$@" "${self:-scripts/${0##*/}}"
}

# After `isolate`: enters a temporary folder, $scratch, with a home, a State Root and a workspace.
enter_scratch() {
  scratch=$(mktemp -d)
  export PATH=$ISOLATED_BIN:$PATH HOME=$scratch/home RUTTER_HOME=$scratch/state
  mkdir -m 700 "$HOME" "$RUTTER_HOME" "$scratch/project"
  cd "$scratch/project" || exit
}

leave_scratch() {
  rutter host stop >/dev/null 2>&1 || true
  stop_model
  cd / && rm -rf "$scratch"
}

# start_model: serves the script on stdin in place of the last one, and sets $model_url.
start_model() {
  stop_model
  cat >"$scratch/script.json"
  rm -f "$scratch/url"
  scripted-model "$scratch/script.json" >"$scratch/url" &
  model_pid=$!
  await "the model" test -s "$scratch/url"
  # shellcheck disable=SC2034 # The checks read it.
  model_url=$(<"$scratch/url")
}

# Makes the model that was started last the State Root's only one.
configure_model() {
  printf 'model = "mine/scripted"\n[providers.mine]\nprotocol = "openai-chat"\nbase_url = "%s"\n' \
    "$model_url" >"$RUTTER_HOME/config.toml"
}

stop_model() {
  if [ -n "${model_pid:-}" ]; then kill "$model_pid" || true; fi
  model_pid=
}

# expect STATUS TEXT COMMAND...: the command must exit so, and print the text. Sets $output to all it printed.
expect() {
  local want=$1 text=$2 status=0
  shift 2
  output=$(timeout 30 "$@" 2>&1 </dev/null) || status=$?
  [[ $status == "$want" && $output == *"$text"* ]] ||
    fail "\`$*\` should exit $want and print \"$text\", but exited $status and printed:"$'\n'"$output"
}
