# Runs the cells of matrix.yaml. It runs the code of pull requests, so it can write nothing.
# Make the job "verdict" the required check. See docs/reference/github.md.
name: compileci
# By the number at the end, the bot tells apart two pull requests that share a branch.
run-name: "${{ github.event.number && format('{0} (#{1})', github.event.pull_request.title, github.event.number) || '' }}"
on:
  pull_request:
  merge_group:
  push: {branches: [main]}
  workflow_dispatch:
    inputs:
      torch: {type: string, required: true, description: "A version, a nightly's date or a wheel's URL"}
  workflow_call:
    inputs:
      torch: {type: string}
      repository: {type: string, description: The owner/name of the repository with this file}
    secrets:
      compileci_token: {description: "Can read that repository, if it is private"}
permissions: {contents: read}
# A push cancels its pull request's old run. A signed URL would be too long for a group's name.
concurrency:
  group: >-
    compileci-${{ !inputs.torch && github.event.number || format('{0}-{1}-{2}', github.run_id,
    inputs.repository, contains(inputs.torch, '?') && 'signed' || inputs.torch) }}
  cancel-in-progress: ${{ !inputs.torch }}
defaults: {run: {shell: bash}}

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    outputs: {jobs: "${{ steps.plan.outputs.jobs }}", tag: "${{ steps.plan.outputs.tag }}"}
    steps:
      - &checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.repository || github.repository }}
          ref: ${{ inputs.repository && fromJSON(toJSON(job)).workflow_sha || '' }} # a call's @ref; actionlint lacks that key
          token: ${{ secrets.compileci_token || github.token }}
          fetch-depth: ${{ github.event_name == 'merge_group' && 101 || 2 }} # a queue has 100 at most
          persist-credentials: false
      - &python
        uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with: {python-version: "3.11"}
      - id: plan
        name: Resolve the builds and split the work
        run: scripts/compileci actions plan
        env:
          GITHUB_TOKEN: ${{ secrets.compileci_token || github.token }}
          COMPILECI_INPUTS: ${{ toJSON(inputs) }}
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: "plan-${{ steps.plan.outputs.tag }}", path: "${{ runner.temp }}/run/plan", retention-days: 14}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: "history-${{ steps.plan.outputs.tag }}", path: "${{ runner.temp }}/run/copy", retention-days: 1}

  shard:
    name: ${{ matrix.name }}
    needs: plan
    if: needs.plan.outputs.jobs != ''
    strategy: {fail-fast: false, matrix: "${{ fromJSON(needs.plan.outputs.jobs) }}"}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }} # zizmor: ignore[unpinned-images] matrix.yaml names it, or none
    timeout-minutes: ${{ matrix.timeout }}
    continue-on-error: ${{ matrix.name == 'hunt' }}
    env: {COMPILECI_MATRIX_ENTRY: "${{ toJSON(matrix) }}"}
    steps:
      - *checkout
      - *python
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with: {pattern: "{plan,history}-${{ needs.plan.outputs.tag }}", merge-multiple: true, path: "${{ runner.temp }}/run/in"}
        continue-on-error: true # a rerun does without the history, once that has expired
      - id: key
        run: scripts/compileci actions cache-key
      - id: cache
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with: {path: "${{ steps.key.outputs.path }}", key: "${{ steps.key.outputs.key }}", restore-keys: "${{ steps.key.outputs.older }}"}
      - name: Run the sessions, or the hunt
        run: exec scripts/compileci actions shard # with exec, a cancellation reaches it
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: "${{ matrix.artifact }}-${{ github.run_attempt }}", path: "${{ runner.temp }}/run/out", retention-days: 14}
      - if: ${{ !cancelled() && matrix.saves_cache && steps.cache.outcome == 'success' && steps.cache.outputs.cache-hit != 'true' }}
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with: {path: "${{ steps.key.outputs.path }}", key: "${{ steps.key.outputs.key }}"}

  verdict:
    name: ${{ inputs.torch && 'verdict on that torch' || 'verdict' }} # a manual run is no check of a change
    needs: [plan, shard]
    if: always() # a skipped check would count as passed
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - *checkout
      - *python
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with: {pattern: "{plan,history,report}-${{ needs.plan.outputs.tag || 'none' }}*", merge-multiple: true, path: "${{ runner.temp }}/run/in"}
        continue-on-error: true # the next step fails if anything that it needs is missing
      - name: Check the reports against the plan
        run: scripts/compileci actions check
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: "page-${{ needs.plan.outputs.tag }}-${{ github.run_attempt }}", path: "${{ runner.temp }}/run/out", retention-days: 14}
