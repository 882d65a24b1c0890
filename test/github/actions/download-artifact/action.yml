name: download-artifact
description: Each match gets a folder of its own, unless there is exactly one.
inputs:
  name: {description: one artifact}
  pattern: {description: several}
  path: {description: a folder}
  merge-multiple: {description: whether they share it}
runs:
  using: composite
  steps:
    - shell: bash
      env: {WHICH: "${{ inputs.name || inputs.pattern }}", TO: "${{ inputs.path }}", MERGES: "${{ inputs.merge-multiple }}"}
      run: |
        shopt -s nullglob
        eval "found=(\"\$STAND_IN_ARTIFACTS\"/$WHICH)"
        mkdir -p "$TO"
        if [ ${#found[@]} = 1 ] || [ "$MERGES" = true ]; then found=("${found[@]/%//.}"); fi
        for artifact in "${found[@]}"; do cp -r "$artifact" "$TO"; done
