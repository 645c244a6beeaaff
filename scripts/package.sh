#!/usr/bin/env bash
# package.sh [BUILD [OUT]] writes the release archives of a finished build, and their checksums. Nothing of the time, the
# user or the umask goes into them.
set -euo pipefail
cd "$(dirname "$0")/.."

build=${1:-build}
out=${2:-dist}
version=$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$build/CMakeCache.txt")
name=quire-$version-linux-$(uname -m)
epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# pack COMPONENT FILE: every archive unpacks into the same folder.
pack() {
  cmake --install "$build" --component "$1" --prefix "$stage/$1/$name" --strip >/dev/null
  tar --create --directory "$stage/$1" --sort=name --format=gnu --mtime="@$epoch" --owner=0 --group=0 --numeric-owner \
    --mode=u=rwX,go=rX,a-s "$name" | gzip --no-name >"$out/$2"
  archives+=("$2")
}

mkdir -p "$out"
archives=()
pack cpu "$name.tar.gz"
pack plugin "$name-plugin.tar.gz"
if [[ -e $build/libquire_cuda.so ]]; then
  pack cuda "$name-cuda.tar.gz"
else
  echo "The build has no CUDA module, so there is no CUDA archive." >&2
fi
cd "$out"
sha256sum "${archives[@]}" | tee SHA256SUMS
