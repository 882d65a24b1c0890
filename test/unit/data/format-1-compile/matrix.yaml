version: 1
torch: {stable: 2.16.0}
packages: [torchvision]
configs:
  - {backend: eager, shapes: dynamic, fullgraph: [false, true]}
events:
  pull_request: "*"
  push: "*"
retry: {times: 1}
sharding: {shards: 2}
suite:
  path: tests
  compile: ["mylib.*", "!mylib.off"]
  tolerances:
    mylib.roughly: {atol: 0.1, reason: It rounds.}
