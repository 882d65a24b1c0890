name: cache/restore
description: Says whether a key was saved.
inputs:
  path: {description: ignored}
  key: {description: the key}
  restore-keys: {description: ignored}
outputs:
  cache-hit: {description: whether it was, value: "${{ steps.look.outputs.hit }}"}
  cache-primary-key: {description: the key, value: "${{ inputs.key }}"}
runs:
  using: composite
  steps:
    - id: look
      shell: bash
      env: {KEY: "${{ inputs.key }}"}
      run: if grep -qsFx "$KEY" "$STAND_IN_CACHE_KEYS"; then echo hit=true >> "$GITHUB_OUTPUT"; fi
