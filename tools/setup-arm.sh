#!/bin/sh
# Unpacks an arm64 Python with tilewright's dependencies into .arm/, where `.arm/python` runs it under qemu-user.
# It needs Debian and its qemu-user package, but not root, and uses the sources that apt and pip are set up with.
# Usage: tools/setup-arm.sh [PYTHON], where PYTHON is an environment that has pip and tilewright's dependencies.
set -eu

python=${1:-python3}
project=$(cd "$(dirname "$0")/.." && pwd)
arm=$project/.arm

for tool in qemu-aarch64 apt-get dpkg; do
    command -v $tool >/dev/null || { echo "$tool is missing: this needs Debian, with qemu-user installed" >&2; exit 1; }
done

requirements=$("$python" "$project/tools/requirements.py")
stamp=$(printf '%s\n' "$requirements" | cat - "$0" | cksum)
[ "$(cat "$arm/root/stamp" 2>/dev/null)" = "$stamp" ] && exit 0

rm -rf "$arm/root" "$arm/apt"
mkdir -p "$arm/root" "$arm/apt/lists/partial" "$arm/apt/archives/partial"
: >"$arm/apt/status"
apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
        -o Dir::State="$arm/apt" -o Dir::State::status="$arm/apt/status" -o Dir::Cache="$arm/apt" "$@"
}
apt update
apt install --download-only --no-install-recommends --yes python3 libstdc++6
for package in "$arm"/apt/archives/*.deb; do dpkg -x "$package" "$arm/root"; done
rm -rf "$arm/apt"
[ -e "$arm/root/lib" ] || ln -s usr/lib "$arm/root/lib" # since Debian 13, no package brings this link

version=$(readlink "$arm/root/usr/bin/python3")
# shellcheck disable=SC2086
"$python" -m pip install --quiet --no-compile --target "$arm/root/usr/lib/python3/dist-packages" --only-binary :all: \
    --python-version "${version#python}" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    $requirements
# Bytecode suits any CPU, and takes ten times as long to make under emulation.
"$python" -m compileall -qq -j0 -x '/tests?/' "$arm/root/usr/lib/$version" "$arm/root/usr/lib/python3"

# With -0, this script is `sys.executable`, so subprocesses are emulated too. QEMU_CPU chooses the CPU.
cat >"$arm/python" <<'END'
#!/bin/sh
arm=$(cd "$(dirname "$0")" && pwd)
export PYTHONHOME="$arm/root/usr" PYTHONPATH="$arm/../src:$arm/../tools"
exec qemu-aarch64 -L "$arm/root" -0 "$arm/python" "$arm/root/usr/bin/python3" "$@"
END
chmod +x "$arm/python"
echo "$stamp" >"$arm/root/stamp"
