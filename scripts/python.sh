# shellcheck shell=bash
# Sourced after postgres.sh: installs the Python packages that the tests use, and sets VENV.

mkdir -p "${CARGO_TARGET_DIR:-target}"
VENV=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)/python

# The copy is made last, so an installation that was cut short is done again.
if ! cmp -s tests/requirements.txt "$VENV/requirements.txt"; then
  command -v python3 >/dev/null || install_package python3 python3 python3
  python3 -c 'import ensurepip' 2>/dev/null || install_package python3-venv python3 python3
  python3 -m venv --clear "$VENV"
  "$VENV/bin/pip" install --quiet --disable-pip-version-check --requirement tests/requirements.txt
  cp tests/requirements.txt "$VENV/requirements.txt"
fi
