#!/bin/sh
# Rewrites images/requirements/*.txt. Run it from the repository's root after `make pins`: every version that
# constraints.txt names is kept, so the images hold what the tests ran.
set -eu
pin() {
  name=$1
  shift
  "${UV:-.venv/bin/uv}" pip compile "$@" --constraint constraints.txt --universal --python-version 3.11 \
    --no-python-downloads --no-header --no-annotate --quiet --output-file "images/requirements/$name.txt"
}

pin steps pyproject.toml --extra s3 --excludes images/requirements/steps-excluded.in
pin ray images/requirements/ray.in
for platform in cpu cuda tpu; do
  pin "trainer-$platform" "images/requirements/trainer-$platform.in" --constraint images/requirements/ray.txt
done
