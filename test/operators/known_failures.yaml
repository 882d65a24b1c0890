# Faults of torch, each reproduced without compileci. docs/faults.md has scripts for some.
version: 1
failures:
  - tests: "*[linalg.lstsq*]"
    cells: "export*"
    torch: ">=2.14"
    cause: "DynamicOutputShapeException: aten.linalg_lstsq.default (in fake_impls.py:dyn_shape)"
    reason: The operator has no shape on fake tensors.

  - tests: "*[unsqueeze-inplace-*]"
    cells: "export*"
    torch: ">=2.14"
    cause: "IndexError: list index out of range (in symbolic_shapes.py:produce_guards_verbose)"
    reason: With dynamic shapes, the guards are made for the input after it has gained a dimension.

  - tests: ["*[squeeze-inplace-*]", "*[squeeze.multiple-inplace-*]", "*[transpose-inplace-*]"]
    cells: "export*"
    torch: ">=2.16"
    cause: "AssertionError: len(mutations) (0) != num_mutated_inp_runtime_indices (1) (in schemas.py:from_tracing_metadata)"
    reason: run_decompositions() fails for a program that changes only the shape of its input in place.

  - tests: "*[linalg.lstsq*]"
    cells: "*-fullgraph*"
    torch: ">=2.14"
    cause:
      - "Unsupported: Dynamic shape operator: aten.linalg_lstsq.default (tracing operator)"
      - "Unsupported: Dynamic shape operator: aten.linalg_lstsq.default (tracing <lambda>)"
    reason: The shapes of its results depend on the data, so dynamo cannot put it into a graph.

  - tests: ["*[squeeze*-inplace-*]", "*[unsqueeze-inplace-*]", "*[transpose-inplace-*]"]
    cells: "*-fullgraph*"
    torch: ">=2.14"
    cause: "Unsupported: Inplace op on input tensor (tracing operator)"
    reason: Dynamo does not let a graph change the sizes or strides of its input.

  - tests: "*[linalg.lstsq*]"
    cells: "compile-*"
    torch: ">=2.14"
    cause: "NotCompiled: linalg.lstsq runs tensor operators, but no compiled graph ran"
    reason: Where graph breaks are allowed, the operator is one, and so it runs in eager.

  - tests: ["*[squeeze*-inplace-*]", "*[unsqueeze-inplace-*]", "*[transpose-inplace-*]"]
    cells: "compile-*"
    torch: ">=2.14"
    cause:
      - "NotCompiled: squeeze runs tensor operators, but no compiled graph ran"
      - "NotCompiled: unsqueeze runs tensor operators, but no compiled graph ran"
      - "NotCompiled: transpose runs tensor operators, but no compiled graph ran"
    reason: Where graph breaks are allowed, changing an input's sizes is one, so it runs in eager.
