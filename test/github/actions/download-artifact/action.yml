name: download-artifact
description: Each match gets a folder of its own, unless there is exactly one.
inputs:
  name: {description: one artifact}
  pattern: {description: several}
  path: {description: a folder}
runs:
  using: composite
  steps:
    - shell: bash
      env: {WHICH: "${{ inputs.name || inputs.pattern }}", TO: "${{ inputs.path }}"}
      run: |
        shopt -s nullglob
        found=("$STAND_IN_ARTIFACTS"/$WHICH)
        mkdir -p "$TO"
        if [ ${#found[@]} = 1 ]; then found=("${found[0]}/."); fi
        for artifact in "${found[@]}"; do cp -r "$artifact" "$TO"; done
