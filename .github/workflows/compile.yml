# Runs the cells of matrix.yaml. It runs the code of pull requests, so it can write nothing;
# report.yml does the writing. Make the job "verdict" the required check. See docs/github.md.
name: compileci

# By the number at the end, the bot tells apart two pull requests that share a branch.
run-name: >-
  ${{ github.event.pull_request
  && format('{0} (#{1})', github.event.pull_request.title, github.event.pull_request.number)
  || '' }}

on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  schedule:
    # torchvision's nightly is cut at 11:30 UTC, and its wheels take a few hours.
    - cron: "17 16 * * *"
  workflow_dispatch:
    inputs:
      torch:
        description: A torch version, a nightly's date, or the URL of a wheel
        type: string
        required: true
  workflow_call:
    inputs:
      torch:
        description: A torch version, a nightly's date, or the URL of a wheel
        type: string
        required: true
      repository:
        description: The owner/name of the repository that holds this file
        type: string
        required: true
    secrets:
      compileci_token:
        description: A token that can read that repository, if it is private
        required: false

permissions:
  contents: read

# A new push cancels a pull request's old run. Trunk's runs are never cancelled: each is a baseline.
# Calls share their caller's run, so their inputs tell them apart.
concurrency:
  group: >-
    compileci-${{ !inputs.torch && github.event.pull_request.number
    || format('{0}-{1}-{2}', github.run_id, inputs.repository, inputs.torch) }}
  cancel-in-progress: ${{ !inputs.torch }}

env:
  # Deep enough for the base. A merge queue that rebases puts up to 100 commits on it.
  COMPILECI_FETCH_DEPTH: ${{ github.event_name == 'merge_group' && 101 || 2 }}

defaults:
  run:
    shell: bash

jobs:
  plan:
    name: plan
    runs-on: ubuntu-latest
    timeout-minutes: 15
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      jobs: ${{ steps.plan.outputs.jobs }}
      hunt: ${{ steps.plan.outputs.hunt }}
      commit: ${{ steps.checkout.outputs.commit }}
      # Rerunning only the failed jobs keeps these outputs, and so this plan.
      tag: ${{ steps.tag.outputs.tag }}
    steps:
      - id: tag
        name: Set this plan's artifacts apart from those of a caller and of other calls
        run: echo "tag=compileci-$(od -An -N6 -tx1 /dev/urandom | tr -d ' ')" >> "$GITHUB_OUTPUT"
      - id: checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.repository || github.repository }}
          # A call tests the commit that its `@ref` names. actionlint does not know this key of `job`.
          ref: ${{ inputs.repository && fromJSON(toJSON(job)).workflow_sha || '' }}
          token: ${{ secrets.compileci_token || github.token }}
          fetch-depth: ${{ env.COMPILECI_FETCH_DEPTH }}
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - id: plan
        name: Resolve the builds and split the work
        env:
          GITHUB_TOKEN: ${{ secrets.compileci_token || github.token }}
          REPOSITORY: ${{ inputs.repository || github.repository }}
          TORCH: ${{ inputs.torch }}
        run: |
          mkdir -p "$RUNNER_TEMP/run/reports"
          GITHUB_REPOSITORY="$REPOSITORY" scripts/compileci actions plan --allow-empty \
            --folder "$RUNNER_TEMP/run" --torch="$TORCH" 2>&1 | tee "$RUNNER_TEMP/run/reports/job.log"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: plan-${{ steps.tag.outputs.tag }}
          path: ${{ runner.temp }}/run/plan
          if-no-files-found: error
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: history-${{ steps.tag.outputs.tag }}
          path: ${{ runner.temp }}/run/history
          if-no-files-found: error
          retention-days: 1
      - name: Upload the log that says why there is no plan
        if: failure()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: report-${{ steps.tag.outputs.tag }}-plan
          path: ${{ runner.temp }}/run/reports

  shard:
    name: ${{ matrix.name }}
    needs: plan
    # Every cell may be skipped, and an empty matrix is an error.
    if: needs.plan.outputs.jobs != '0'
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }} # zizmor: ignore[unpinned-images] matrix.yaml names it, or none
    timeout-minutes: ${{ matrix.timeout }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.repository || github.repository }}
          ref: ${{ needs.plan.outputs.commit }}
          token: ${{ secrets.compileci_token || github.token }}
          fetch-depth: ${{ env.COMPILECI_FETCH_DEPTH }}
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: plan-${{ needs.plan.outputs.tag }}
          path: ${{ runner.temp }}/run/plan
      # It is kept for a day. A later rerun does without, and has less to excuse failures with.
      - continue-on-error: true
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: history-${{ needs.plan.outputs.tag }}
          path: ${{ runner.temp }}/run/history
      - id: key
        name: Name the compile cache after the processor and the compiler
        run: scripts/compileci actions cache-key
      - id: cache
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ steps.key.outputs.path }}
          key: compiled-${{ steps.key.outputs.machine }}-${{ matrix.build }}-${{ matrix.name }}
          restore-keys: compiled-${{ steps.key.outputs.machine }}-${{ matrix.build }}-
      # With exec, a cancellation's signal reaches compileci, which then writes its report.
      - name: Run the sessions
        env:
          NOXSESSION: ${{ matrix.sessions }}
          SHARD: ${{ matrix.shard }}
          DEADLINE: ${{ matrix.deadline }}
          COMPILECI_JOB: ${{ matrix.name }}
        run: |
          cd "$RUNNER_TEMP/run" && mkdir -p reports
          exec "$GITHUB_WORKSPACE/scripts/nox" -- --no-fallback --shard "$SHARD" --deadline "$DEADLINE" \
            --plan "$PWD/plan/plan.json" --history "$PWD/history" --out "$PWD/reports" \
            > >(tee reports/job.log) 2>&1
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: report-${{ needs.plan.outputs.tag }}-${{ matrix.id }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/run/reports
          if-no-files-found: error
      # Only trunk saves, and only for the cells that pull requests run.
      - if: >-
          !cancelled() && matrix.saves_cache
          && steps.cache.outcome == 'success' && steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ steps.key.outputs.path }}
          key: ${{ steps.cache.outputs.cache-primary-key }}

  # Only on the schedule, and only if matrix.yaml gives it minutes. The verdict does not wait for it.
  hunt:
    name: hunt
    needs: plan
    if: needs.plan.outputs.hunt != ''
    continue-on-error: true
    runs-on: ${{ fromJSON(needs.plan.outputs.hunt || '{"runner":"ubuntu-latest"}').runner }}
    container: ${{ fromJSON(needs.plan.outputs.hunt || '{}').container }} # zizmor: ignore[unpinned-images]
    timeout-minutes: ${{ fromJSON(needs.plan.outputs.hunt || '{"timeout":1}').timeout }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ needs.plan.outputs.commit }}
          fetch-depth: ${{ env.COMPILECI_FETCH_DEPTH }}
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - continue-on-error: true
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: history-${{ needs.plan.outputs.tag }}
          path: ${{ runner.temp }}/run/history
      - name: Vary the tests' calls
        run: scripts/compileci actions hunt --folder "$RUNNER_TEMP/run"
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: hunt-${{ needs.plan.outputs.tag }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/run/hunt

  verdict:
    name: verdict
    needs: [plan, shard]
    # A skipped check counts as passed, so this one runs even after a failure or a cancellation.
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.repository || github.repository }}
          ref: ${{ needs.plan.outputs.commit }}
          token: ${{ secrets.compileci_token || github.token }}
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - if: needs.plan.result == 'success'
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: plan-${{ needs.plan.outputs.tag }}
          path: ${{ runner.temp }}/run/plan
      - if: needs.plan.result == 'success'
        continue-on-error: true
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: history-${{ needs.plan.outputs.tag }}
          path: ${{ runner.temp }}/run/history
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: report-${{ needs.plan.outputs.tag }}-*
          path: ${{ runner.temp }}/run/reports
      - name: Check the reports against the plan
        run: scripts/compileci actions check --folder "$RUNNER_TEMP/run"
      - name: Upload the results page, which the comment links to
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: page-${{ needs.plan.outputs.tag }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/run/page
