#!/usr/bin/env bash
# Runs a command with a temporary directory of its own, which is removed however
# the command ends. The servers that the command starts die with it.
set -u
TMPDIR=$(mktemp -d) || exit
export TMPDIR
# A server that is being killed may still write a file after the first pass.
trap 'rm -rf "$TMPDIR" 2>/dev/null || { sleep 1; rm -rf "$TMPDIR"; }' EXIT
trap 'exit 130' INT TERM
"$@"
