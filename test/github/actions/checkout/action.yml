name: checkout
description: Fetches one ref of the stand-in's repository, as shallowly as the real action.
inputs:
  repository: {description: ignored}
  persist-credentials: {description: ignored}
  ref: {description: by default the event's commit}
  fetch-depth: {description: commits to fetch, default: "1"}
outputs:
  commit: {description: the commit, value: "${{ steps.fetch.outputs.commit }}"}
runs:
  using: composite
  steps:
    - id: fetch
      shell: bash
      env: {REF: "${{ inputs.ref }}", DEPTH: "${{ inputs.fetch-depth }}"}
      run: |
        git init --quiet .
        git fetch --quiet --depth="$DEPTH" "$STAND_IN_REMOTE" "${REF:-$STAND_IN_COMMIT}"
        git checkout --quiet FETCH_HEAD
        echo "commit=$(git rev-parse HEAD)" >> "$GITHUB_OUTPUT"
