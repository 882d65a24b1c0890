name: checkout
description: >-
  Fetches one ref of the stand-in's repository, as shallowly as the real action. The repository is
  private. Without a ref, a run of another repository gets the default branch.
inputs:
  repository: {description: by default the run's own}
  token: {description: one that can read it}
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
      env:
        REF: ${{ inputs.ref }}
        DEPTH: ${{ inputs.fetch-depth }}
        REPOSITORY: ${{ inputs.repository || github.repository }}
        GIVEN_TOKEN: ${{ inputs.token || github.token }}
      run: |
        [ "$REPOSITORY" = octo/lib ] && [ "$GIVEN_TOKEN" = "$STAND_IN_READER" ]
        default=$([ "$REPOSITORY" = "$GITHUB_REPOSITORY" ] && echo "$STAND_IN_COMMIT" || echo main)
        git init --quiet .
        git fetch --quiet --depth="$DEPTH" "$STAND_IN_REMOTE" "${REF:-$default}"
        git checkout --quiet FETCH_HEAD
        echo "commit=$(git rev-parse HEAD)" >> "$GITHUB_OUTPUT"
        echo "concurrency group: $STAND_IN_GROUP"
