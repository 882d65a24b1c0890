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

permissions:
  contents: read

# A new push cancels a pull request's old run. Trunk's runs are never cancelled: each is a baseline.
concurrency:
  group: compileci-${{ !inputs.torch && github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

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
      commit: ${{ steps.checkout.outputs.commit }}
      # Rerunning only the failed jobs keeps these outputs, and so this plan.
      attempt: ${{ github.run_attempt }}
    steps:
      - id: checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.repository || github.repository }}
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - id: plan
        name: Resolve the builds and split the work
        env:
          GITHUB_TOKEN: ${{ github.token }}
          REPOSITORY: ${{ inputs.repository || github.repository }}
          TORCH: ${{ inputs.torch }}
        run: |
          mkdir -p "$RUNNER_TEMP/run/reports"
          GITHUB_REPOSITORY="$REPOSITORY" scripts/compileci actions plan \
            --folder "$RUNNER_TEMP/run" --torch="$TORCH" 2>&1 | tee "$RUNNER_TEMP/run/reports/job.log"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: plan-${{ github.run_attempt }}
          path: ${{ runner.temp }}/run/plan
          if-no-files-found: error
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: history-${{ github.run_attempt }}
          path: ${{ runner.temp }}/run/history
          if-no-files-found: error
          retention-days: 30
      - name: Upload the log that says why there is no plan
        if: failure()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: report-plan-${{ github.run_attempt }}
          path: ${{ runner.temp }}/run/reports

  shard:
    name: ${{ matrix.name }}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ matrix.timeout }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.repository || github.repository }}
          ref: ${{ needs.plan.outputs.commit }}
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: plan-${{ needs.plan.outputs.attempt }}
          path: ${{ runner.temp }}/run/plan
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: history-${{ needs.plan.outputs.attempt }}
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
          name: report-${{ matrix.id }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/run/reports
          if-no-files-found: error
      # Only trunk saves: every pull request can read its caches, and a manual run's torch is foreign.
      - if: >-
          !cancelled() && steps.cache.outcome == 'success' && steps.cache.outputs.cache-hit != 'true'
          && !inputs.torch && (github.event_name == 'push' || github.event_name == 'schedule')
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ steps.key.outputs.path }}
          key: ${{ steps.cache.outputs.cache-primary-key }}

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
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - if: needs.plan.result == 'success'
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: plan-${{ needs.plan.outputs.attempt }}
          path: ${{ runner.temp }}/run/plan
      - if: needs.plan.result == 'success'
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: history-${{ needs.plan.outputs.attempt }}
          path: ${{ runner.temp }}/run/history
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: report-*
          path: ${{ runner.temp }}/run/reports
      - name: Check the reports against the plan
        run: scripts/compileci actions check --folder "$RUNNER_TEMP/run"
      - name: Upload the results page, which the comment links to
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: page-${{ github.run_attempt }}
          path: ${{ runner.temp }}/run/page
