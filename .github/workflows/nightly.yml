# This is a file of its own because GitHub turns off a workflow with a schedule after 60 idle days.
name: compileci nightly
on:
  schedule: [cron: "17 16 * * *"] # torchvision's nightly is cut at 11:30 UTC, and takes some hours
permissions: {contents: read}
jobs:
  nightly: {uses: ./.github/workflows/compile.yml} # zizmor: ignore[self-repository]
