#!/bin/sh
# The node plugin's umount. /run/slow-unstage, if it exists, has the seconds that the next unstage takes.
case $1 in */globalmount) if seconds=$(cat /run/slow-unstage 2>/dev/null); then rm /run/slow-unstage && sleep "$seconds"; fi ;; esac
exec /bin/umount "$@"
