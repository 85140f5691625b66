# shellcheck shell=bash
# Sourced by the other scripts: installs the JavaScript packages that the tests and the linters use.

if ! node -e 'process.exitCode = Number(parseInt(process.versions.node) < 26)' 2>/dev/null; then
  echo "The tests need Node.js 26 or later: https://nodejs.org" >&2
  exit 1
fi
[[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --silent --no-audit --no-fund --ignore-scripts
