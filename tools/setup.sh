# What tools/demo and tools/test share. Source it from the top of the checkout.

PYTHON=${PYTHON:-python3}
VENV=$PWD/.venv

say() { printf '%s\n' "$*" >&2; }
die() { say "$@"; exit 1; }
has() { command -v "$1" >/dev/null; }
is_root() { [ "$(id -u)" = 0 ]; }

# Root installs these Debian packages. Anyone else is told the command, and gets a failure.
install_packages() {
    if ! has apt-get; then
        say "Install this system's equivalent of the Debian packages: $*"
        return 1
    elif ! is_root; then
        say "Some packages are missing. Install them with: sudo apt-get install $*"
        return 1
    fi
    say "Installing $*"
    # One unreachable source must not stop an install from the others.
    [ -n "${lists_updated:-}" ] || apt-get update -qq || true
    lists_updated=yes
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" \
        </dev/null >/dev/null
}

# Debian's Python has no pip of its own, but apt can fetch pip's wheel for any user.
add_pip_without_root() (
    scratch=$(mktemp -d) && cd "$scratch" || exit
    trap 'rm -rf "$scratch"' EXIT
    mkdir -p lists/partial
    own=(-qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch")
    apt-get -qq download python3-pip-whl 2>/dev/null ||
        { apt-get "${own[@]}" update 2>/dev/null; apt-get "${own[@]}" download python3-pip-whl; } ||
        exit
    dpkg-deb --extract ./*.deb . || exit
    wheel=$(echo "$scratch"/usr/share/python-wheels/pip-*.whl)
    "$VENV/bin/python" "$wheel/pip" install --quiet --no-index "$wheel"
)

make_venv() {
    "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        die "gatorpy needs Python 3.10 or newer. If $PYTHON is not that, set PYTHON to one that is."
    local package
    package=$("$PYTHON" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
    say "Making $VENV"
    if "$PYTHON" -c 'import ensurepip' 2>/dev/null || { is_root && install_packages "$package"; }; then
        "$PYTHON" -m venv --clear "$VENV"
    elif ! { "$PYTHON" -m venv --clear --without-pip "$VENV" && add_pip_without_root; }; then
        die "This Python can't install packages. Run: sudo apt-get install $package"
    fi
}

# Usage: set_up [EXTRA]. Puts the project on PATH; pip runs only when something has changed.
set_up() {
    local stamp=$VENV/installed-${1:-plain} wanted
    wanted=$(pwd; cat pyproject.toml)
    if ! "$VENV/bin/python" -c 'import pip' 2>/dev/null; then
        make_venv
    fi
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        [ -w "$VENV" ] || die "$VENV is another user's. Remove it with: sudo rm -r $VENV"
        say "Installing gatorpy into $VENV"
        # The tests install into other environments with --python, which older pips lack.
        "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check \
            ${1:+"pip>=22.3"} --editable ".${1:+[$1]}"
        printf '%s\n' "$wanted" >"$stamp"
    fi
    export PATH=$VENV/bin:$PATH
}
