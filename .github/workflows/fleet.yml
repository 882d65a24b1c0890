# Runs the libraries of fleet.yaml on two builds of torch. That is strangers' code, so this
# workflow has no secret and can write nothing. See docs/guides/test-a-torch.md.
name: compileci fleet
on:
  schedule: [cron: "43 18 * * 6"]
  workflow_dispatch:
    inputs: &inputs
      old: {type: string, default: release, description: "A version, a nightly's date or a wheel's URL"}
      new: {type: string, default: nightly, description: "The same, for the build to judge"}
      minutes: {type: string, default: "90", description: "The time for compiling, in each shard"}
  workflow_call:
    inputs: *inputs
permissions: {contents: read}
defaults: {run: {shell: bash}}
env:
  OLD: ${{ inputs.old || 'release' }}
  NEW: ${{ inputs.new || 'nightly' }}
  MINUTES: ${{ inputs.minutes || '90' }}

jobs:
  shard:
    runs-on: ubuntu-latest
    timeout-minutes: 300
    strategy: {fail-fast: false, matrix: {shard: [1, 2, 3, 4]}}
    steps:
      - &checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - &python
        uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with: {python-version: "3.11"}
      - &times
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with: {path: compileci-fleet/times.json, key: "fleet-times-${{ github.run_id }}", restore-keys: fleet-times-}
      - name: Run this shard's projects
        # The job "verdict" judges them. With exec, a cancellation reaches the command.
        continue-on-error: true
        run: exec scripts/compileci fleet fleet.yaml --old="$OLD" --new="$NEW" --minutes="$MINUTES" --shard="$SHARD"
        env: {SHARD: "${{ matrix.shard }}/4"}
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: "fleet-shard-${{ matrix.shard }}", path: compileci-fleet/projects, overwrite: true, retention-days: 7}

  verdict:
    needs: shard
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - *checkout
      - *python
      - *times
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with: {pattern: "fleet-shard-*", merge-multiple: true, path: compileci-fleet/projects}
        continue-on-error: true # the next step names each project without a result as broken
      - name: Fold the shards
        run: scripts/compileci fleet fleet.yaml --old="$OLD" --new="$NEW" --fold
      - if: always()
        run: cat compileci-fleet/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: fleet, path: compileci-fleet, overwrite: true, retention-days: 30}
      - if: always()
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with: {path: compileci-fleet/times.json, key: "fleet-times-${{ github.run_id }}"}
