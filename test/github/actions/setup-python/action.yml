name: setup-python
description: Puts the Python of the tests on the path, and hands scripts/nox an environment that is set up.
inputs:
  python-version: {description: ignored}
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        dirname "$STAND_IN_PYTHON" >> "$GITHUB_PATH"
        [ -e scripts/nox ] || exit 0
        mkdir .nox
        mkdir .nox/tools
        cp -a "$(dirname "$STAND_IN_PYTHON")/.."/{bin,pyvenv.cfg} .nox/tools/
        ln -s "$(dirname "$STAND_IN_PYTHON")/../lib" .nox/tools/lib
        { cat requirements.lock; printf %s "$(pwd -P)"; } | sha256sum | head -c 64 > .nox/tools/stamp
