# For the scripts of suites: builds all, and sets `offerd` and `tests` to the binary and the system tests.
#
# With OFFERD_BUILT from an earlier use it runs no cargo, and so need not wait for another build's lock.
if [ -z "${OFFERD_BUILT:-}" ]; then
    messages=$(cargo build --workspace --bins --tests --locked --message-format json-render-diagnostics)
    export OFFERD_BUILT="$(printf '%s\n' "$messages" | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')"
fi
offerd=$(echo "$OFFERD_BUILT" | grep '/offerd$')
tests=$(echo "$OFFERD_BUILT" | grep '/system-')
