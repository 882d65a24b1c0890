# Writes the pull request's comment, trunk's history and the nightly's issue. It checks out only
# the default branch, and reads a run's artifacts as untrusted data.
name: compileci report
on:
  workflow_run: # zizmor: ignore[dangerous-triggers] a fork's own run cannot comment
    workflows: [compileci, compileci nightly]
    types: [requested, in_progress, completed]
  workflow_dispatch:
    inputs:
      pull_request: {type: number, required: true, description: The pull request to comment on again}
permissions: {}
defaults: {run: {shell: bash}}

jobs:
  comment:
    if: github.event_name == 'workflow_dispatch' || github.event.workflow_run.event == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    # One writer for each branch. A queued job may be dropped, as every job shows the newest run.
    concurrency: compileci-comment-${{ inputs.pull_request }}-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}
    permissions: {actions: read, contents: read, pull-requests: write}
    steps:
      - &checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - &python
        uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with: {python-version: "3.11"}
      - run: scripts/compileci comment
        env: {GITHUB_TOKEN: "${{ github.token }}"}

  trunk:
    if: github.event.action == 'completed' && contains(fromJSON('["push", "schedule"]'), github.event.workflow_run.event)
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions: {actions: read, contents: write, issues: write}
    steps:
      - *checkout
      - *python
      - run: scripts/compileci comment --trunk
        env: {GITHUB_TOKEN: "${{ github.token }}"}
