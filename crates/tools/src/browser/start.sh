# Starts Chromium with a fresh profile, and its DevTools pipe on stdin and stdout.
# $1 is the configured program, or empty. The rest are flags.

program=$1
shift
if [ -z "$program" ]; then
  # A headless shell comes first: it is lighter, and needs no Unix socket.
  for program in chromium-headless-shell chrome-headless-shell chromium chromium-browser google-chrome \
    google-chrome-stable '/Applications/Google Chrome.app/Contents/MacOS/Google Chrome'; do
    command -v -- "$program" >/dev/null && break
  done
fi
command -v -- "$program" >/dev/null || {
  printf 'missing\0'
  exit
}

profile=$(mktemp -d) || exit
trap 'rm -rf "$profile"' EXIT
trap exit HUP INT TERM
[ "$(id -u)" = 0 ] && set -- --no-sandbox "$@"

# Only a process in the guest knows where the guest's proxy is.
printf 'proxies\n%s\n%s\n%s\0' "${http_proxy:-${HTTP_PROXY:-${all_proxy:-}}}" \
  "${https_proxy:-${HTTPS_PROXY:-${all_proxy:-}}}" "${no_proxy:-${NO_PROXY:-}}"
XDG_CONFIG_HOME=$profile XDG_CACHE_HOME=$profile XDG_DATA_HOME=$profile \
  "$program" --user-data-dir="$profile" "$@" 3<&0 4>&1 </dev/null >&2
