#!/bin/sh
# Maintains one node in the way of OpenShift's Machine Config Operator: it tries
# short drains until one succeeds, does the work, and puts the node back. A
# migration outlives the attempt that started it, and the next attempt adopts it.
#
# usage: maintain-node.sh NODE COMMAND [ARG...]
#
# COMMAND must not return until the node is up again. ATTEMPTS, TIMEOUT (of each
# attempt) and PAUSE (seconds between them) can be set in the environment.
set -eu

if [ $# -lt 2 ]; then
	echo "usage: $0 NODE COMMAND [ARG...]" >&2
	exit 1
fi
node=$1
shift

# Repeats kubectl vmdrain for as long as that can help, and returns its last exit code.
persist() {
	attempt=1
	while :; do
		code=0
		kubectl vmdrain "$@" --timeout="${TIMEOUT:-90s}" || code=$?
		case $code in
		0) return 0 ;;
		3) echo "$node is blocked; see the remedies above" >&2 ;;
		4) echo "attempt $attempt on $node left work to do" >&2 ;;
		5) echo "something on $node could not be put back; see the command above" >&2 ;;
		*) echo "kubectl vmdrain could not run" >&2 ;;
		esac
		if [ "$code" -ne 4 ] || [ "$attempt" -ge "${ATTEMPTS:-40}" ]; then
			return "$code"
		fi
		attempt=$((attempt + 1))
		sleep "${PAUSE:-5}"
	done
}

persist "$node" --force --delete-emptydir-data --reason="maintenance by ${0##*/}"
if ! "$@"; then
	echo "the command failed, so $node stays drained; to call it off: kubectl vmdrain restore $node" >&2
	exit 4
fi
persist restore "$node"
