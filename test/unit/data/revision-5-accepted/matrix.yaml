torch: {stable: 2.16.0}
configs: [{backend: eager, shapes: static}]
retry: {times: 0}
suite: {path: tests, compile: ["lib.*"]}
