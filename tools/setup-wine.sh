#!/bin/sh
# Unpacks a Windows Python with tilewright's dependencies into .wine/, where `.wine/python` runs it under Wine.
# It needs Wine and micromamba, but not root, and uses the sources that micromamba and pip are set up with.
# Usage: tools/setup-wine.sh [PYTHON], where PYTHON is an environment that has pip and tilewright's dependencies.
set -eu

python=${1:-python3}
project=$(cd "$(dirname "$0")/.." && pwd)
windows=$project/.wine
version=3.11 # from 3.12, `platform` asks Windows for things that Wine 8 does not have

for tool in wine micromamba; do
    command -v $tool >/dev/null || { echo "$tool is missing: this needs Wine and micromamba" >&2; exit 1; }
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

# NumPy needs Microsoft's own C runtime, which comes with this Python. Wine's lacks complex numbers.
cat >"$windows/python" <<'END'
#!/bin/sh
windows=$(cd "$(dirname "$0")" && pwd)
export WINEPREFIX="$windows/prefix" WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n;mscoree,mshtml,winedbg.exe="
export PYTHONPATH="$windows/../src" PYTHONPYCACHEPREFIX="$windows/bytecode"
exec wine "$windows/root/python.exe" "$@"
END
chmod +x "$windows/python"
WINEPREFIX="$windows/prefix" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=" wine winecfg -v win10
echo "$stamp" >"$windows/root/stamp"
