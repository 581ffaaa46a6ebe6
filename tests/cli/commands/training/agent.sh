# An agent that is quick to start: it guesses as well as its kit says, and leaves finishing to its launcher.
[ ! -e "${FAIL_ONCE:-/nonexistent}" ] || { rm "$FAIL_ONCE"; lost=1; }
ask() {
    curl -sf --noproxy '*' -o /dev/null -H "Authorization: Bearer $PROCTOR_TOKEN" "$PROCTOR_URL/v1/ops" \
        -d "{\"run\": \"$PROCTOR_RUN\", \"wait\": ${2:-20}, $1}"
}
[ -z "${lost:-}" ] || { [ -z "${CLOSES:-}" ] || ask '"op": "finish"'; exit 69; }
[ -z "${IDLE:-}" ] || exit 0
ask '"op": "status"' 0
ask "\"op\": \"job\", \"argv\": [\"sh\", \"guess.sh\", \"$(cat "$PROCTOR_KIT/prompt.md")\"]"
ask '"op": "evaluate"'
echo spoilt > "$PROCTOR_KIT/prompt.md"
