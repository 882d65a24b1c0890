name: upload-artifact
description: Copies a folder, without hidden files. A name can be used once.
inputs:
  name: {description: the artifact}
  path: {description: a folder}
  if-no-files-found: {description: ignored; it is always an error}
  overwrite: {description: ignored}
  retention-days: {description: noted in `.days`, default: "90"}
runs:
  using: composite
  steps:
    - shell: bash
      env: {NAME: "${{ inputs.name }}", FROM: "${{ inputs.path }}", DAYS: "${{ inputs.retention-days }}"}
      run: |
        mkdir "$STAND_IN_ARTIFACTS/$NAME"
        echo "$NAME $DAYS" >> "$STAND_IN_ARTIFACTS/.days"
        cp -r "$FROM"/* "$STAND_IN_ARTIFACTS/$NAME"
