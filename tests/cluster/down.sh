#!/bin/bash
# Removes the cluster in CLUSTER_DIR, all but its logs. It ends only the processes that up.sh recorded.
set -uo pipefail
. "$(dirname "$0")/env.sh"
[ -d "$STATE/pids" ] || exit 0
cd "$STATE" || exit
rm -f ready
touch cgroups networks

for file in pids/*; do
  [ -f "$file" ] && is_running "$file" || continue
  kill -KILL "$(cut -d' ' -f1 "$file")"
  for _ in $(seq 100); do is_running "$file" && sleep 0.1 || break; done
done

while read -r cgroup; do
  for _ in $(seq 300); do
    [ -d "$cgroup" ] || break
    find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.1
  done
  [ ! -d "$cgroup" ] || fail "$cgroup is still in use. Run $0 again."
done <cgroups

while read -r network; do
  [ ! -e "/run/netns/$network" ] || ip netns delete "$network"
done <networks

# buildah leaves its storage mounted, and an interrupted build its container too.
findmnt --raw --noheadings --output TARGET | awk -v state="$STATE/" 'index($0, state) == 1' | sort -r | xargs -r umount --lazy
cd / && rm -rf --one-file-system "$STATE"
