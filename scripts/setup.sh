# Set-up steps that the other scripts source. Each one does nothing when its work is done.
# shellcheck shell=bash

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

TORCH=torch==2.13.0
CODE_SERVER=code-server=4.114
TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/gradguard # too big to fetch again for each clone

use_venv() {
  VENV=$1
  case $OSTYPE in
    msys* | cygwin*) BIN=$VENV/Scripts ;;
    *) BIN=$VENV/bin ;;
  esac
}
use_venv "$PWD/.venv"

step() { printf '\n== %s\n' "$*"; }
warn() { printf '%s\n' "$*" >&2; }
die() { warn "$*"; exit 1; }
has() { command -v "$1" >/dev/null; }

# `unless_current STAMP FILE COMMAND...` runs the command if FILE changed since it last succeeded.
unless_current() {
  local stamp=$1 sum
  sum=$(cksum <"$2")
  shift 2
  [[ -f $stamp && $(<"$stamp") == "$sum" ]] || { "$@" && echo "$sum" >"$stamp"; }
}

make_venv() {
  "$BIN/python" -m pip --version >/dev/null 2>&1 && return
  local python
  for python in ${PYTHON:+"$PYTHON"} python3 python python3.{14,13,12,11,10}; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
      "$python" -m venv "$VENV" || die "$python could not make the virtual environment $VENV."
      return
    fi
  done
  die "Python 3.10 or newer is needed. Put one on PATH, or name it in the variable PYTHON."
}

pip_install() { "$BIN/python" -m pip install --quiet --disable-pip-version-check "$@"; }

install_package() {
  make_venv
  unless_current .venv/package.stamp pyproject.toml pip_install --editable .
}

install_python_tools() {
  make_venv
  unless_current .venv/tools.stamp pyproject.toml pip_install_tools
}

pip_install_tools() {
  # torch comes first and alone: a package that depends on it would fetch the newest build.
  pip_install "$TORCH" && pip_install "$TORCH" --editable '.[dev]'
}

install_libraries() {
  local requirements=tests/contracts/requirements.txt
  make_venv
  unless_current "$VENV/libraries.stamp" $requirements pip_install --requirement $requirements
}

install_node_tools() {
  has npm && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' ||
    die "Node.js 20 or newer, with npm, is needed to build the extension."
  unless_current node_modules/.stamp package-lock.json \
    npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
}

find_code_server() {
  local program
  for program in "${CODE_SERVER_PATH:-}" "$TOOLS/code-server/bin/code-server" code-server; do
    command -v "$program" && return
  done
}

find_chromium() {
  local program
  for program in "${CHROMIUM_PATH:-}" chromium chromium-browser google-chrome \
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"; do
    command -v "$program" && return
  done
}

install_code_server() {
  find_code_server >/dev/null && return
  local conda
  for conda in micromamba mamba conda; do
    if has $conda; then
      $conda create --yes --quiet --prefix "$TOOLS/code-server" \
        --override-channels --channel conda-forge "$CODE_SERVER" >/dev/null
      return
    fi
  done
  return 1
}

install_chromium() {
  find_chromium >/dev/null && return
  has apt-get || return 1
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  [[ $EUID == 0 ]] || as_root=(sudo --non-interactive "${as_root[@]}")
  "${as_root[@]}" apt-get update -qq &&
    "${as_root[@]}" apt-get install -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null
}
