#!/bin/sh
# Usage: run.sh FOLDER PYTHON [pytest's arguments]. Needs Debian's apt and qemu-user, and no root.
# Fills FOLDER with Debian's Python for arm64 and the base install's wheels, and runs the kernels' tests on them.
set -eu
mkdir -p "$1"
folder=$(realpath "$1") python=$2
shift 2

if [ ! -e "$folder/ready" ]; then
  mkdir -p "$folder/state/lists/partial" "$folder/cache/archives/partial"
  apt="apt-get -qq -o Dir::State=$folder/state -o Dir::State::status=/dev/null -o Dir::Cache=$folder/cache
       -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1"
  $apt update
  $apt install -y --download-only --no-install-recommends python3 libstdc++6
  for package in "$folder"/cache/archives/*.deb; do dpkg-deb -x "$package" "$folder/root"; done
  version=$(readlink "$folder/root/usr/bin/python3")
  "$python" -m pip install --quiet --target "$folder/packages" --python-version "${version#python}" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 . pytest scipy
  touch "$folder/ready"
fi

export ARM_CASES="$folder/cases"
"$python" -m tests.arm.save_cases
# One with sdot alone, and one with i8mm and bfdot too.
for cpu in ${ARM_CPUS:-neoverse-n1 max,sve=off}; do
  QEMU_CPU=$cpu PYTHONPATH="src:$folder/packages" qemu-aarch64 -L "$folder/root" "$folder/root/usr/bin/python3" \
    -m pytest --noconftest -p no:cacheprovider tests/backends/native/test_tiles.py tests/arm/whole_models.py "$@"
done
