# shellcheck shell=bash
# A package called `answer`, laid out as static files in the ways that cargo, npm, pip and git fetch one.
# Each function runs in an empty folder, and takes the site's folder and its URL.

publish_rust() {
  local site=$1/cargo url=$2/cargo
  mkdir -p answer-1.0.0/src "$site/an/sw"
  printf '[package]\nname = "answer"\nversion = "1.0.0"\nedition = "2021"\n' >answer-1.0.0/Cargo.toml
  echo 'pub const ANSWER: u32 = 42;' >answer-1.0.0/src/lib.rs
  tar czf "$site/answer-1.0.0.crate" answer-1.0.0
  jq -n --arg url "$url" '{dl: "\($url)/{crate}-{version}.crate"}' >"$site/config.json"
  jq -nc --arg sum "$(sha256sum "$site/answer-1.0.0.crate" | cut -d' ' -f1)" \
    '{name: "answer", vers: "1.0.0", deps: [], cksum: $sum, features: {}, yanked: false}' >"$site/an/sw/answer"
}

publish_node() {
  local site=$1/npm url=$2/npm
  mkdir -p package "$site"
  echo '{"name": "answer", "version": "1.0.0"}' >package/package.json
  echo 'exports.answer = 42;' >package/index.js
  tar czf "$site/answer-1.0.0.tgz" package
  jq --arg url "$url/answer-1.0.0.tgz" \
    '{name, "dist-tags": {latest: .version}, versions: {(.version): (. + {dist: {tarball: $url}})}}' \
    package/package.json >"$site/answer"
}

publish_python() {
  local site=$1/pip/answer about=answer-1.0.0.dist-info
  mkdir -p "$about" "$site"
  echo 'ANSWER: int = 42' >answer.py
  printf 'Metadata-Version: 2.1\nName: answer\nVersion: 1.0.0\n' >"$about/METADATA"
  printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >"$about/WHEEL"
  touch "$about/RECORD"
  python3 -m zipfile -c "$site/answer-1.0.0-py3-none-any.whl" answer.py "$about"
}

publish_git() {
  echo 42 >answer
  as_user git init -q -b main
  as_user git add answer
  as_user git commit -qm 'Give the answer'
  as_user git clone -q --bare . "$1/answer.git"
  as_user git -C "$1/answer.git" update-server-info
}
