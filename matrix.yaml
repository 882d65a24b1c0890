# yaml-language-server: $schema=matrix.schema.json
# Every config on every torch label and device is a cell, and a nox session. See docs/matrix.md.
version: 1

torch:
  nightly: {channel: nightly, fallback: stable}
  stable: 2.16.0
  previous: 2.15.0
  oldest: 2.14.1

packages: [torchvision]

devices:
  cpu:
  cuda:
    variant: cu132
    env:
      # Convolutions in TF32 keep 10 bits, which would drown the differences that we look for.
      NVIDIA_TF32_OVERRIDE: "0"

configs:
  - backend: [eager, aot_eager, inductor]
    shapes: [static, auto, dynamic]
    fullgraph: [false, true]
    # Older releases cannot give each test a graph cache of its own.
    requires: ">=2.7.1"

# aot_eager only tells a fault of AOTAutograd from one of inductor. That is not worth GPU time,
# and on a nightly it is not worth blocking for.
exclude:
  - {backend: aot_eager, device: cuda}
unstable:
  - {backend: aot_eager, torch: nightly}

events:
  pull_request:
    - compile-inductor-dynamic
    - compile-eager-dynamic-fullgraph
  push:
    - compile-inductor-dynamic
    - compile-eager-dynamic-fullgraph
    - compile-inductor-dynamic-stable
  schedule: "*"

suite:
  path: test/kernels
  times:
    "*[rotate_image-expand-*": 90
    "*[adjust_hue_*": 25
    "*[affine_*": 12
    "*[elastic_*": 12
    "*[perspective_*": 12
    "*[get_*": 0.2
    "*": 5

sharding:
  shards: auto
  target_minutes: 10
