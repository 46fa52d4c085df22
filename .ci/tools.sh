# shellcheck shell=bash
# Functions that install test tools. Each tool gets a folder of its own under $TOOLS, and is installed again only when
# the line that asks for it changes. Written for Debian, as root, with micromamba on PATH.

TOOLS=${TOLLKEEP_TOOLS:-$HOME/.cache/tollkeep-tools}
mkdir -p "$TOOLS"
TOOLS=$(realpath "$TOOLS")

die() {
  echo "$0: $*" >&2
  exit 1
}

# from_apt COMMAND PACKAGE: installs PACKAGE unless COMMAND exists. Debian keeps no old versions, so there is no pin.
from_apt() {
  command -v "$1" >/dev/null && return
  command -v apt-get >/dev/null || die "$1 is missing. Install it (Debian calls the package $2)."
  echo "Installing $2"
  apt_get install --yes --no-install-recommends "$2" >/dev/null
}

# from_debs NAME PACKAGE...: unpacks packages, with what they depend on and the machine lacks, and installs nothing.
from_debs() {
  local folder=$TOOLS/debs/$1 deb
  shift
  is_stale "$folder" "$*" || return 0
  mkdir -p "$folder/debs/partial"
  apt_get install --yes --no-install-recommends --download-only --reinstall -o APT::Sandbox::User=root \
    -o "Dir::Cache::Archives=$folder/debs" "$@" >/dev/null
  for deb in "$folder"/debs/*.deb; do dpkg-deb --extract "$deb" "$folder"; done
  rm -r "$folder/debs"
  mark_fresh "$folder" "$*"
}

apt_get() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3)
  [ -n "${apt_is_fresh:-}" ] || "${apt[@]}" update
  apt_is_fresh=1
  "${apt[@]}" "$@"
}

# from_crates NAME SPEC: builds a crate's programs, unoptimised since that is much quicker, and puts them on PATH.
from_crates() {
  local folder=$TOOLS/crates/$1
  if is_stale "$folder" "$2"; then
    CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --locked --debug --root "$folder" "$2"
    mark_fresh "$folder" "$2"
  fi
  PATH=$folder/bin:$PATH
}

# from_conda NAME SPEC...: installs conda-forge packages and puts their programs on PATH.
from_conda() {
  local folder=$TOOLS/conda/$1
  shift
  if is_stale "$folder" "$*"; then
    command -v micromamba >/dev/null || die "micromamba is missing. Install it to get $*."
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$@"
    mark_fresh "$folder" "$*"
  fi
  PATH=$folder/bin:$PATH
}

# from_pypi NAME REQUIREMENTS: makes a virtual environment from the first python3 on PATH, and puts it on PATH.
from_pypi() {
  local folder=$TOOLS/pypi/$1 wanted
  wanted=$(python3 --version && cat "$2")
  if is_stale "$folder" "$wanted"; then
    python3 -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$2"
    mark_fresh "$folder" "$wanted"
  fi
  PATH=$folder/bin:$PATH
}

# from_npm NAME SPEC...: installs packages with the first npm on PATH, and puts their programs on PATH.
from_npm() {
  local folder=$TOOLS/npm/$1
  shift
  if is_stale "$folder" "$*"; then
    npm install --silent --ignore-scripts --prefix "$folder" "$@"
    mark_fresh "$folder" "$*"
  fi
  PATH=$folder/node_modules/.bin:$PATH
}

# is_stale FOLDER WANTED: unless FOLDER holds a finished install of WANTED, clears it and succeeds.
is_stale() {
  [ "$(cat "$1/.wanted" 2>/dev/null)" != "$2" ] || return 1
  echo "Installing into $1"
  rm -rf "$1"
}

mark_fresh() {
  echo "$2" >"$1/.wanted"
}
