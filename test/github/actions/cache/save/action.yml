name: cache/save
description: Notes the key of a path that exists.
inputs:
  path: {description: a folder}
  key: {description: the key}
runs:
  using: composite
  steps:
    - shell: bash
      env: {KEY: "${{ inputs.key }}", FOLDER: "${{ inputs.path }}"}
      run: test -e "$FOLDER" && echo "$KEY" >> "$STAND_IN_CACHE_KEYS"
