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
    $(printf -- "--platform manylinux_2_%s_aarch64 " $(seq 17 36)) . pytest scipy
  touch "$folder/ready"
fi

export ARM_CASES="$folder/cases"
"$python" -m tests.arm.save_cases

# A script, so that the processes which the engine starts are emulated too.
cat > "$folder/root/usr/bin/python" <<END
#!/bin/sh
export PYTHONHOME="$folder/root/usr" PYTHONPATH="$PWD/src:$folder/packages"
exec qemu-aarch64 -0 "$folder/root/usr/bin/python" -L "$folder/root" "$folder/root/usr/bin/python3" "\$@"
END
chmod +x "$folder/root/usr/bin/python"
arm_pytest() { "$folder/root/usr/bin/python" -m pytest --noconftest -p no:cacheprovider "$@"; }

# The first has sdot alone. The second has i8mm and bfdot too, and so can run the older processors' tiles as well.
export QEMU_CPU=neoverse-n1
arm_pytest tests/arm/whole_models.py -k features
export QEMU_CPU=max,sve=off,pauth=off
arm_pytest tests/backends/native/test_tiles.py tests/arm/whole_models.py "$@"
