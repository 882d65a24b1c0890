# yaml-language-server: $schema=matrix.schema.json
# Every config on every torch label and device is a cell, and a nox session. See docs/reference/matrix.md.
version: 1

torch:
  nightly: {channel: nightly, fallback: stable}
  stable: 2.16.0
  previous: 2.15.0
  oldest: 2.14.1

packages: [torchvision]

devices:
  cpu:
  # What a processor without AVX2 computes. torchvision and inductor both take other paths there.
  scalar:
    env: {ATEN_CPU_CAPABILITY: default}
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
  # torch 2.16 has removed these two, so their short names mean `previous`.
  - kind: [script, trace]
    fuser: [true, false]
  - kind: [export, onnx]

# aot_eager only tells a fault of AOTAutograd from one of inductor. That is not worth GPU time,
# and on a nightly it is not worth blocking for.
exclude:
  - {backend: aot_eager, device: cuda}
  # Without AVX2 only the arithmetic changes, so one config of each backend is enough there.
  - {device: scalar, shapes: [static, auto]}
  - {device: scalar, fullgraph: true}
  - {device: scalar, backend: aot_eager}
  - {device: scalar, kind: [trace, export, onnx]}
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
  # Every night, so that pull requests get a recent nightly and a baseline on it.
  schedule:
    - compile-inductor-dynamic
    - compile-eager-dynamic-fullgraph
  # Each other config once a week, in at most 200 runner-minutes a night.
  monday: [compile-inductor-static, compile-eager-static, compile-aot_eager-static, export]
  tuesday:
    - compile-inductor-static-fullgraph
    - compile-eager-static-fullgraph
    - compile-aot_eager-static-fullgraph
    - script
    - script-nofuser
  wednesday: [compile-inductor-auto, compile-eager-auto, compile-aot_eager-auto, trace, trace-nofuser]
  thursday:
    - compile-inductor-auto-fullgraph
    - compile-eager-auto-fullgraph
    - compile-aot_eager-auto-fullgraph
  friday: [compile-inductor-dynamic-fullgraph, compile-aot_eager-dynamic-fullgraph, onnx]
  saturday: [compile-eager-dynamic, compile-aot_eager-dynamic, compile-inductor-dynamic-stable]
event_args:
  sunday: -m "full or not full"

# A pull request traces every test, and runs the backend only on graphs that trunk has not passed.
affected: true

# Every night, look for faults in variations of the tests' calls. It blocks nothing.
hunt: {minutes: 20}

suites:
  kernels:
    path: test/kernels
    times:
      "*test_shapes_*": 0.2
      "*[rotate_image-expand-*": 90
      "*[adjust_hue_*": 25
      "*[affine_*": 12
      "*[elastic_*": 12
      "*[perspective_*": 12
      "*[get_*": 0.2
      "*": 5
  operators: &operators
    path: test/operators
    requirements: expecttest
    # ONNX has no counterpart of most of these operators.
    skip: [{backend: inductor}, {kind: onnx}]
    times: {"*test_shapes_*": 0.1, "*test_declarations*": 0.1, "*": 2}
  # Inductor takes seconds for each variant of an operator, so most wait for the scheduled run.
  operators_briefly:
    <<: *operators
    cells: {backend: inductor}
    skip: []
    args: --brief

sharding:
  shards: auto
  target_minutes: 10
  # As measured on 2 cores; see docs/reference/measurements.md. History's times take their place.
  estimates:
    - {cells: {backend: inductor}, event: sunday, minutes: 68}
    - {event: sunday, minutes: 11}
    - {cells: {backend: inductor}, minutes: 16}
    - {cells: {kind: [script, trace]}, minutes: 2}
    - {cells: {kind: onnx}, minutes: 3}
    - {cells: {kind: export}, minutes: 9}
    - {minutes: 6}
