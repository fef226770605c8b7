#!/bin/sh
# Unpacks a Windows Python with tilewright's dependencies into .wine/, where `.wine/python` runs it under Wine.
# It needs Wine, micromamba and binutils, but not root, and uses the sources that micromamba and pip are set up with.
# Usage: tools/setup-wine.sh [PYTHON], where PYTHON is an environment that has pip and tilewright's dependencies.
set -eu

python=${1:-python3}
project=$(cd "$(dirname "$0")/.." && pwd)
windows=$project/.wine
version=3.11 # from 3.12, `platform` asks Windows for things that Wine 8 does not have

for tool in wine micromamba ld; do
    command -v $tool >/dev/null || { echo "$tool is missing: this needs Wine, micromamba and binutils" >&2; exit 1; }
done

requirements=$("$python" "$project/tools/requirements.py")
stamp=$(printf '%s\n' "$requirements" | cat - "$0" | cksum)
[ "$(cat "$windows/root/stamp" 2>/dev/null)" = "$stamp" ] && exit 0

rm -rf "$windows"
micromamba create --quiet --yes --prefix "$windows/root" --platform win-64 --override-channels --channel conda-forge \
    "python=$version"
# pip reads markers for the host, so it would miss colorama, which pytest needs on Windows.
# shellcheck disable=SC2086
"$python" -m pip install --quiet --no-compile --no-warn-conflicts --upgrade --target "$windows/root/Lib/site-packages" \
    --only-binary :all: --python-version $version --platform win_amd64 $requirements colorama

# Packages written in Rust, such as safetensors, import one function that Wine 8 has only under its older name.
printf 'LIBRARY bcryptprimitives\nEXPORTS ProcessPrng = advapi32.SystemFunction036\n' >"$windows/random.def"
ld -m i386pep --shared --entry 0 -o "$windows/root/bcryptprimitives.dll" "$windows/random.def"

# NumPy needs Microsoft's own C runtime, which comes with this Python. Wine's lacks complex numbers.
cat >"$windows/python" <<'END'
#!/bin/bash
windows=$(cd "$(dirname "$0")" && pwd)
export WINEPREFIX="$windows/prefix" WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n;mscoree,mshtml,winedbg.exe="
export PYTHONPATH="$windows/../src" PYTHONPYCACHEPREFIX="$windows/bytecode" PYTHONDONTWRITEBYTECODE=
# Wine 8 cannot give Python a plain file as its output.
set -o pipefail
wine "$windows/root/python.exe" "$@" 2>&1 | cat
END
chmod +x "$windows/python"
WINEPREFIX="$windows/prefix" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=" wine winecfg -v win10
echo "$stamp" >"$windows/root/stamp"
