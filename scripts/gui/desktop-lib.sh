# shellcheck shell=bash
# Shared by the checks that open the desktop window. Source it from the project's root.
# shellcheck source=scripts/lib.sh
. scripts/lib.sh

# enter_display SCRIPT SIZE: builds, starts the script again with an empty environment, and gives it a scratch folder
# and a screen of its own. The processes listed in $started end with it.
enter_display() {
  if [ -z "${ISOLATED_BIN:-}" ]; then
    need jq jq
    need Xvfb xvfb
    build
    CARGO_TARGET_DIR=${bin%/*} scripts/gui/build-desktop
    exec env -i PATH="$PATH" LANG=C.UTF-8 ISOLATED_BIN="$bin" "$1"
  fi
  enter_scratch
  started=()
  trap leave_display EXIT
  Xvfb -displayfd 3 -screen 0 "$2x24" -nolisten tcp -noreset 3>"$scratch/display" 2>"$scratch/xvfb.log" &
  started+=($!)
  await "the display" test -s "$scratch/display"
  DISPLAY=:$(<"$scratch/display")
  export DISPLAY NO_AT_BRIDGE=1 DBUS_SESSION_BUS_ADDRESS=disabled:
}

leave_display() {
  kill "${started[@]}" 2>/dev/null || true
  wait "${started[@]}" || true
  leave_scratch
}

# Opens the window on a new session, $session.
open_window() {
  script '[]'
  session=$(new_session)
  rutter host stop >/dev/null
  rutter-desktop --session "$session" &
  started+=($!)
  await "the window to start a Host" host_runs
  await "the page to follow its session" is_offered open_url
}

new_session() {
  rutter run --json Hello </dev/null | jq -rs 'first.session'
}

host_runs() {
  rutter host status >/dev/null 2>&1
}

# script STEPS: the model takes these steps, and then says that it is done.
script() {
  start_model <<<"{\"steps\": $1, \"otherwise\": {\"reply\": {\"text\": \"Done.\"}}}"
  printf 'model = "test/scripted"\n[providers.test]\nprotocol = "openai-chat"\nbase_url = "%s"\n' "$model_url" \
    >"$RUTTER_HOME/config.toml"
}

# script_call TOOL ARGUMENTS: the model looks the desktop's tool up, and calls it.
script_call() {
  script "$(jq -n --arg name "client__$1" --argjson arguments "$2" \
    '[{name: "tool_search", arguments: {query: $name}}, {$name, $arguments}] | map({reply: {calls: [.]}})')"
}

last_result() {
  rutter log "$session" --json | jq -sc 'map(select(.type == "function_response")) | last'
}

# is_offered TOOL. Each turn tells the model which deferred tools there are, if that has changed.
is_offered() {
  rutter run --session "$session" "Any news?" >/dev/null 2>&1 </dev/null
  [[ $(rutter log "$session" --json | grep 'More tools' | tail -n 1) == *"client__$1"* ]]
}
