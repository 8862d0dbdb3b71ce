#!/bin/bash
# Prints the path of a Debian root file system with Python and git, made once from this machine's own Debian mirror.
# It stands in for python:slim, since tests reach no public registry.
set -euo pipefail
. "$(dirname "$0")/env.sh"
packages=ca-certificates,git,git-lfs,python3,python3-pip
read -r mirror suite < <(apt-get indextargets --format '$(REPO_URI) $(CODENAME)' 'Origin: Debian' | grep -v -- '-[a-z]*$' | sort -u) ||
  fail "apt knows no Debian mirror. Run apt-get update."
archive=$CACHE/base-$suite-$(printf %s "$packages" | sha256sum | cut -c1-8).tar

mkdir -p "$CACHE"
exec 9>"$archive.lock"
flock 9
if [ ! -e "$archive" ]; then
  # In memory, because dpkg syncs every file; and in a mount namespace, so that no mount outlives a failure.
  unshare --mount --propagation private bash -euc '
    mkdir -p "$0.root" && mount -t tmpfs -o dev,exec tmpfs "$0.root" && cd "$0.root" || exit
    debootstrap --variant=minbase --include="$1" "$2" "$0.root" "$3" >"$0.log" 2>&1 || { tail "$0.log" >&2; exit 1; }
    rm -rf ./var/cache/apt/archives/*.deb ./var/lib/apt/lists/* ./usr/share/{doc,info,locale,man}/*
    tar --create --one-file-system --file "$0.partial" .' "$archive" "$packages" "$suite" "$mirror"
  rmdir "$archive.root"
  mv "$archive.partial" "$archive"
fi
echo "$archive"
