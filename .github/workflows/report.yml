# Writes what compile.yml found: the pull request's comment, trunk's history, the nightly's issue.
name: compileci report

on:
  # A fork's own run cannot comment. This one checks out only the default branch, and reads the
  # run's artifacts as untrusted data.
  workflow_run: # zizmor: ignore[dangerous-triggers]
    workflows: [compileci]
    types: [requested, in_progress, completed]
  workflow_dispatch:
    inputs:
      pull_request:
        description: The number of the pull request whose comment is to be written anew
        type: number
        required: true

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  comment:
    name: comment
    if: github.event_name == 'workflow_dispatch' || github.event.workflow_run.event == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    # One writer for each head branch. A queued job that is dropped loses nothing, because every
    # job shows the newest run.
    concurrency:
      group: >-
        compileci-comment-${{ inputs.pull_request }}-${{ github.event.workflow_run.head_repository.id
        }}-${{ github.event.workflow_run.head_branch }}
    permissions:
      actions: read # the run's jobs and artifacts
      contents: read # this code, and the history branch
      pull-requests: write # the comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - name: Write the comment
        env:
          GITHUB_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ inputs.pull_request }}
        run: scripts/compileci comment ${PULL_REQUEST:+--pr "$PULL_REQUEST"}

  trunk:
    name: trunk
    if: >-
      github.event.action == 'completed'
      && (github.event.workflow_run.event == 'push' || github.event.workflow_run.event == 'schedule')
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read # the run's jobs and artifacts
      contents: write # the history branch
      issues: write # the nightly's issue
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - name: Record the run
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: scripts/compileci comment --trunk
