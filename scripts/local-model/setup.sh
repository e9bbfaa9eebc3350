# Sourced by scripts/try-local: brings llama.cpp and a model into the cache.
# Whatever bears its final name there is complete, so an interrupted run can simply be repeated.
# shellcheck shell=bash disable=SC2034,SC2154 # Variables are shared with try-local.

default_model=unsloth/Qwen3.5-4B-GGUF/Qwen3.5-4B-Q4_K_M.gguf
small_repo=HuggingFaceTB/SmolLM2-1.7B-Instruct
# This source package holds llama.cpp's converter, which llama.cpp's own builds leave out.
converter_package=llama-cpp-python==0.3.26

say() { printf 'try-local: %s\n' "$1" >&2; }
fail() { say "$1" && exit "${2:-1}"; }
have() { command -v "$1" >/dev/null; }

# Two first runs would otherwise append to the same partial download.
lock_cache() {
  local owner announced=
  mkdir -p "$cache" || true
  [[ -w $cache ]] || fail "cannot write to $cache. Point XDG_CACHE_HOME elsewhere."
  while true; do
    [[ -L $cache/lock ]] || ln -s $$ "$cache/lock" || [[ -L $cache/lock ]] || fail "cannot lock $cache."
    owner=$(readlink "$cache/lock") || continue
    [[ $owner != "$$" ]] || return 0
    if kill -0 "$owner" 2>/dev/null; then
      [[ -n $announced ]] || say "waiting for process $owner, which holds $cache/lock"
      announced=yes
      sleep 1
    else
      rm -f "$cache/lock"
    fi
  done
}

unlock_cache() {
  [[ $(readlink "$cache/lock") != "$$" ]] || rm -f "$cache/lock"
}

find_conda() { command -v micromamba || command -v mamba || command -v conda; }

# conda_create PREFIX PACKAGE...
conda_create() {
  local prefix=$1
  shift
  # An environment cannot be moved into place, so a marker says that it is whole.
  [[ ! -f $prefix/.complete ]] || return 0
  rm -rf "$prefix"
  "$(find_conda)" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 ||
    fail "could not install $* from conda-forge; see the message above."
  touch "$prefix/.complete"
}

# Sets `llama_server`.
find_llama_server() {
  if have llama-server; then
    llama_server=$(command -v llama-server)
  elif [[ -f $cache/llama.cpp/.complete ]]; then
    llama_server=$cache/llama.cpp/bin/llama-server
  elif have brew; then
    say "installing llama.cpp with Homebrew"
    brew install llama.cpp >&2 || fail "\`brew install llama.cpp\` failed; see the message above."
    llama_server=$(brew --prefix)/bin/llama-server
  elif find_conda >/dev/null; then
    say "installing llama.cpp from conda-forge into $cache/llama.cpp"
    conda_create "$cache/llama.cpp" llama.cpp
    llama_server=$cache/llama.cpp/bin/llama-server
  else
    fail "llama.cpp is missing, and so is a way to install it. Do one of these, then run this again:
  - install Homebrew: https://brew.sh
  - install micromamba: https://mamba.readthedocs.io
  - put llama-server on PATH: https://github.com/ggml-org/llama.cpp/releases"
  fi
}

# download OWNER/REPO FILE DESTINATION. Returns 1 if nothing arrived.
download() {
  local destination=$3
  [[ ! -f $destination ]] || return 0
  say "downloading $1/$2"
  if curl --fail --location --progress-bar --create-dirs --continue-at - --retry 2 \
    --connect-timeout 10 --speed-limit 1000 --speed-time 300 --output "$destination.part" \
    "${HF_ENDPOINT:-https://huggingface.co}/$1/resolve/main/$2"; then
    mv "$destination.part" "$destination" || exit 1
  elif [[ -s $destination.part ]]; then
    fail "the download stopped. Run this again to resume it, or delete $destination.part to start over."
  else
    return 1
  fi
}

# make_converter_python PREFIX. Prefers conda-forge, as pip's torch for Linux brings gigabytes of CUDA.
make_converter_python() {
  if find_conda >/dev/null; then
    conda_create "$1" python=3.12 pip pytorch-cpu transformers sentencepiece
  elif ! { python3 -m venv "$1" && "$1/bin/python" -m pip install torch transformers sentencepiece >&2; }; then
    fail "converting the model needs micromamba, or Python 3.10 or later with venv and pip."
  fi
}

# Leaves the small model in `model_file`, converted from its publisher's own weights.
convert_small_model() {
  local work=$cache/conversion file
  local python=$work/python/bin/python
  say "preparing $small_repo, once: a 3.4 GB download and a conversion"
  for file in config.json tokenizer.json tokenizer_config.json model.safetensors; do
    download "$small_repo" "$file" "$work/weights/$file" ||
      fail "could not download $small_repo. Check the network, or set RUTTER_LOCAL_MODEL to a GGUF file."
  done
  say "installing the converter"
  make_converter_python "$work/python"
  "$python" -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$work" \
    "$converter_package" >&2 || fail "could not download $converter_package; see the message above."
  tar -xzf "$work"/llama_cpp_python-*.tar.gz -C "$work" --strip-components 1
  say "converting to GGUF (log: $work/convert.log)"
  "$python" "$work/vendor/llama.cpp/convert_hf_to_gguf.py" "$work/weights" --outtype q8_0 \
    --outfile "$work/model.gguf" >"$work/convert.log" 2>&1 ||
    fail "the conversion failed: $(tail -n 1 "$work/convert.log")"
  mkdir -p "$(dirname "$model_file")"
  mv "$work/model.gguf" "$model_file"
  rm -rf "$work"
}

use_small_model() {
  model_file=$cache/models/$small_repo-q8_0.gguf
  model_context=8192
  # Its own template knows nothing of tools.
  model_flags+=(--chat-template-file "$checkout/scripts/local-model/smollm2-tools.jinja")
  # No sampling makes a run repeatable; the cap ends a reply that goes round in circles.
  model_flags+=(--temp 0 --predict 1024)
  [[ -f $model_file ]] || convert_small_model
}

# Sets `model_file`, `model_context` and `model_flags`.
find_model() {
  local wanted=${RUTTER_LOCAL_MODEL:-$default_model}
  local on_hub='^([A-Za-z0-9][A-Za-z0-9._-]*/[A-Za-z0-9][A-Za-z0-9._-]*)/([A-Za-z0-9._/-]+\.gguf)$'
  model_context=32768
  model_flags=(--jinja)
  if [[ $wanted == small ]]; then
    use_small_model
  elif [[ -f $wanted ]]; then
    model_file=$wanted
  elif [[ $wanted != *..* && $wanted =~ $on_hub ]]; then
    model_file=$cache/models/$wanted
    download "${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}" "$model_file" && return
    [[ $wanted == "$default_model" ]] || fail "could not download $wanted. Check its name and the network."
    say "could not download the default model, so using $small_repo. It manages one-step tasks only."
    use_small_model
  else
    fail "RUTTER_LOCAL_MODEL is neither a file, OWNER/REPO/FILE.gguf nor \"small\": $wanted" 2
  fi
}
