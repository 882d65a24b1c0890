# Faults of torch or torchvision, each reproduced without compileci. docs/faults.md has
# scripts for some, and docs/reference/verdicts.md the format.
version: 1
failures:
  - tests:
      - "*[adjust_saturation_image-*]"
      - "*[adjust_saturation_video-*]"
      - "*[adjust_contrast_image-*]"
      - "*[adjust_contrast_video-*]"
    cells: ["compile-inductor-dynamic*", "compile-inductor-auto*"]
    torch: ">=2.14,<2.15"
    cause:
      - "mismatch in adjust_saturation_image: values off grossly"
      - "mismatch in adjust_saturation_video: values off grossly"
      - "mismatch in adjust_contrast_image: values off grossly"
      - "mismatch in adjust_contrast_video: values off grossly"
    reason: Once the factor is symbolic, inductor's results are wrong for later factors. Right again in 2.15.0.

  - tests: "*[rotate_image-expand-*]"
    cells: ["compile-inductor-dynamic*", "compile-inductor-auto*"]
    torch: ">=2.14"
    cause: "AttributeError: type object 'TensorReferenceAnalysis' has no attribute 'python_mod' (in interp.py:_run_sympy_handler)"
    reason: The pass that turns symbolic floats into tensors has no rule for Python's modulo.

  - tests: ["*[jpeg_image-*]", "*[jpeg_video-*]"]
    torch: ">=2.14"
    cause: "image.encode_jpeg fails on fake tensors: RuntimeError('encode_jpeg, encode_jpeg.cpp, Input tensor should be on CPU')"
    reason: torchvision registers no fake implementation of its JPEG encoder.

  - tests: ["*[pad_image-uint8-channels_last]", "*[crop_image-uint8-channels_last]"]
    cells: "compile-inductor-*"
    torch: ">=2.14"
    cause: ["mismatch in pad_image: layout", "mismatch in crop_image: layout"]
    reason: >-
      Reshaping a channels-last batch of one gives other strides on fake tensors than on real ones,
      so the padded result is channels-last where eager's is contiguous. The values are right.

  - tests: "*[pad_image-uint8-channels_last]"
    cells: "export*"
    torch: ">=2.16"
    cause: "mismatch in pad_image: layout"
    reason: >-
      After run_decompositions(), a padded channels-last batch of one stays channels-last, where
      eager's is contiguous. The values are right.

  - tests: "*[resize_image-float32-channels_last]"
    cells: ["compile-eager-*", "compile-aot_eager-*", "export*"]
    torch: ">=2.14"
    cause: "mismatch in resize_image: layout"
    reason: >-
      Reshaping a channels-last batch of one gives other strides on fake tensors than on real ones,
      so the trace skips torchvision's stride repair and the result is contiguous. The values are right.

  - tests: ["*[resize_image-uint8-channels_last]", "*[resize_image-photo-uint8-channels_last]"]
    cells: ["compile-eager-*", "compile-aot_eager-*", "export*"]
    torch: ">=2.14,<2.16"
    cause: "mismatch in resize_image: layout"
    reason: As for float32, the compiled result is contiguous where eager's is channels-last.

  - tests: "*[resized_crop_image-uint8-channels_last]"
    cells: "compile-inductor-*"
    torch: ">=2.14,<2.16"
    cause: "mismatch in resized_crop_image: layout"
    reason: Inductor's result is channels-last where eager's is contiguous. The values are right.

  - tests: "*[resized_crop_image-*uint8-channels_last]"
    cells: "compile-*-scalar"
    torch: ">=2.16"
    cause: "mismatch in resized_crop_image: layout"
    reason: Without AVX2, the compiled result is channels-last where eager's is contiguous.

  - tests: ["*[affine_*]", "*[rotate_bounding_boxes-*]", "*[rotate_keypoints-*]"]
    cells: "*-fullgraph*"
    torch: ">=2.14,<2.15"
    cause: "Unsupported: Observed exception: raised exception TypeError('isinstance() arg 2 must be a type, a tuple of types, or a union') (tracing _affine_parse_args)"
    reason: Dynamo rejects an isinstance check of the arguments that Python accepts. Right in 2.15.0.

  - tests: ["*[affine_keypoints-*]", "*[rotate_keypoints-*]"]
    torch: ">=2.14,<2.15"
    cause:
      - "NotCompiled: affine_keypoints runs tensor operators, but no compiled graph ran"
      - "NotCompiled: rotate_keypoints runs tensor operators, but no compiled graph ran"
    reason: Without fullgraph, dynamo gives up on these two kernels, and they run wholly in eager.

  - tests: "*[perspective_*]"
    cells: "*-fullgraph*"
    torch: ">=2.14"
    cause: "Unsupported: Dynamic shape operator: aten.linalg_lstsq.default (tracing _get_perspective_coeffs)"
    reason: The coefficients come from a least-squares fit, which dynamo cannot put into a graph.

  - tests: ["*[jpeg_image-*]", "*[jpeg_video-*]"]
    cells: "*-fullgraph*"
    torch: ">=2.14"
    cause: "Unsupported: Attempted to call function marked as skipped: module: _warnings, qualname: warn (tracing _warn_deprecated)"
    reason: torchvision's encode_jpeg gives a deprecation warning, which dynamo cannot trace.

  - tests: "*[to_pil_image-*]"
    cells: "*-fullgraph*"
    torch: ">=2.14"
    cause: "Unsupported: Unsupported ndarray attribute access: tp_getattro_impl NumpyNdarrayVariable() dtype (tracing to_pil_image)"
    reason: The kernel goes through NumPy to make a PIL image, which no graph can hold.

  - tests: ["*::test_forward_mode[perspective_*]", "*::test_forward_mode[sanitize_*]"]
    cells: "compile-*"
    torch: ">=2.14"
    cause:
      - "NotCompiled: perspective_image runs tensor operators, but no compiled graph ran"
      - "NotCompiled: perspective_video runs tensor operators, but no compiled graph ran"
      - "NotCompiled: perspective_bounding_boxes runs tensor operators, but no compiled graph ran"
      - "NotCompiled: perspective_keypoints runs tensor operators, but no compiled graph ran"
      - "NotCompiled: sanitize_bounding_boxes runs tensor operators, but no compiled graph ran"
      - "NotCompiled: sanitize_keypoints runs tensor operators, but no compiled graph ran"
    reason: These kernels have a graph break, and dynamo cannot resume inside torch.func.jvp.

  - tests: "*::test_forward_mode[to_image-*]"
    cells: "compile-*"
    cause:
      - "mismatch in to_image: missing error"
      - "RuntimeError: You are attempting to call Tensor.requires_grad_() (or perhaps using torch.autograd.functional.* APIs) inside of a function being transformed by a functorch transform. This is unsupported, please attempt to use the functorch transforms (e.g. grad... (3ab7634e)"
    reason: Making an Image sets requires_grad, which torch.func.jvp forbids in eager, and not always when compiled.

  - tests: "*::test_pipeline[tv_tensors]"
    torch: ">=2.16"
    cause: "FailOnRecompileLimitHit: Hard failure due to fail_on_recompile_limit_hit (in convert_frame.py:_compile)"
    reason: >-
      After a graph break, all transforms share the frame of _call_kernel, which is compiled anew for
      each kernel and type. Past 8, dynamo would run the rest in eager.

  # The tests marked `full`, under fullgraph

  - tests: ["*::test_functional[*]", "*::test_pipeline[tv_tensors]"]
    cells: "*-fullgraph*"
    torch: ">=2.16"
    cause:
      - "Unsupported: Argument of `as_subclass` must be a non-dispatcher-style tensor subclass: TensorWithTFOverrideVariable().as_subclass(LazyVariableTracker(realized: UserDefinedClassVariable(<class 'torch.Tensor'>))) (tracing __torch_function__)"
      - "Unsupported: Argument of `as_subclass` must be a non-dispatcher-style tensor subclass: TensorWithTFOverrideVariable().as_subclass(UserDefinedClassVariable(<class 'torch.Tensor'>)) (tracing __torch_function__)"
    reason: Dynamo cannot turn a tv_tensor back into a plain tensor.

  - tests:
      - "*::test_functional[five_crop_image-*]"
      - "*::test_functional[ten_crop_image-*]"
      - "*::test_functional[get_*]"
      - "*::test_functional[rotate_keypoints-*]"
      - "*::test_functional[to_pil_image-*]"
    cells: "*-fullgraph*"
    torch: ">=2.16"
    cause:
      - "Unsupported: Observed exception: raised exception TypeError(\"'getset_descriptor' object is not subscriptable\") (tracing five_crop_image)"
      - "Unsupported: Observed exception: raised exception TypeError(\"'getset_descriptor' object is not subscriptable\") (tracing get_dimensions_image)"
      - "Unsupported: Observed exception: raised exception TypeError(\"'getset_descriptor' object is not subscriptable\") (tracing get_num_channels_image)"
      - "Unsupported: Observed exception: raised exception TypeError(\"'getset_descriptor' object is not subscriptable\") (tracing get_size_image)"
      - "Unsupported: Failed to convert args/kwargs to proxy: call_function args: ListVariable(length=6) GetAttrVariable(SuperVariable(), dtype) GetAttrVariable(SuperVariable(), device) (tracing _affine_keypoints_with_expand)"
      - "Unsupported: Unresolved GetAttrVariable comparison: tp_richcompare_impl GetAttrVariable(SuperVariable(), ndim) __eq__ (tracing to_pil_image)"
    reason: A tv_tensor reads its shape, ndim, dtype and device through super(), which dynamo does not resolve.

  - tests: "*::test_functional[sanitize_*]"
    cells: "*-fullgraph*"
    torch: ">=2.16"
    cause:
      - "Unsupported: Skip calling `torch.compiler.disable()`d function: <function wrap at <address>> (tracing sanitize_bounding_boxes)"
      - "Unsupported: Skip calling `torch.compiler.disable()`d function: <function wrap at <address>> (tracing sanitize_keypoints)"
    reason: torchvision turns compiling off for tv_tensors.wrap.

  - tests: "*::test_forward_mode[sanitize_*]"
    cells: "*-fullgraph*"
    torch: ">=2.16"
    cause:
      - "UserError: Could not guard on data-dependent expression Eq(4*<symbol>, 0) (unhinted: Eq(<symbol>*<symbol>, 0)). (tracing sanitize_bounding_boxes)"
      - "UserError: Could not guard on data-dependent expression Eq(2*<symbol>, 0) (unhinted: Eq(<symbol>*<symbol>, 0)). (tracing sanitize_keypoints)"
    reason: The size of the result depends on the data, and torch.func.jvp asks whether it is zero.

  - tests: "*::test_pipeline[tensor]"
    cells: "*-fullgraph*"
    cause: "Unsupported: Data-dependent branching: attempted to jump with TensorVariable() (tracing forward)"
    reason: A random transform decides with an `if` on a random tensor.

  # TorchScript

  - tests: ["*[affine_*]", "*[rotate_*]", "*[perspective_*]"]
    cells: "trace*"
    cause:
      - "mismatch in affine_image: values off grossly"
      - "mismatch in affine_video: values off grossly"
      - "mismatch in affine_mask: values off grossly"
      - "mismatch in rotate_image: values off grossly"
      - "mismatch in rotate_video: values off grossly"
      - "mismatch in rotate_mask: values off grossly"
      - "mismatch in perspective_image: values off grossly"
      - "mismatch in perspective_video: values off grossly"
      - "mismatch in perspective_mask: values off grossly"
      - "mismatch in affine_image: gradient values off grossly"
      - "mismatch in affine_image: second gradient values off grossly"
      - "mismatch in affine_image: tangent values off grossly"
      - "mismatch in affine_video: gradient values off grossly"
      - "mismatch in affine_video: second gradient values off grossly"
      - "mismatch in affine_video: tangent values off grossly"
      - "mismatch in rotate_image: gradient values off grossly"
      - "mismatch in rotate_image: second gradient values off grossly"
      - "mismatch in rotate_image: tangent values off grossly"
      - "mismatch in rotate_video: gradient values off grossly"
      - "mismatch in rotate_video: second gradient values off grossly"
      - "mismatch in rotate_video: tangent values off grossly"
      - "mismatch in perspective_image: gradient values off grossly"
      - "mismatch in perspective_image: second gradient values off grossly"
      - "mismatch in perspective_image: tangent values off grossly"
      - "mismatch in perspective_video: gradient values off grossly"
      - "mismatch in perspective_video: second gradient values off grossly"
      - "mismatch in perspective_video: tangent values off grossly"
    reason: >-
      The trace keeps the warp's matrix as a constant, which torchvision then divides in place.
      So every call works with another matrix, and none with the right one.

  - tests: ["*[center_crop_*]", "*[five_crop_*]", "*[ten_crop_*]"]
    cells: "trace*"
    cause: "TypeError: type Tensor doesn't define __round__ method (in _geometry.py:_center_crop_compute_crop_anchor)"
    reason: While tracing, a size is a tensor, which Python's round() does not take.

  - tests: "*[to_image-*]"
    cells: "trace*"
    cause: "mismatch in to_image: type"
    reason: A trace returns plain tensors.

  - tests: ["*[to_image-*]", "*[to_pil_image-*]", "*[get_size_bounding_boxes-*]", "*[get_size_keypoints-*]"]
    cells: "script*"
    cause:
      - "TorchScriptError: builtins.RuntimeError: Cannot call @unused methods"
      - "TorchScriptError: 'Tensor (inferred)' object has no attribute or method 'numpy'."
      - "TorchScriptError: 'Tensor' object has no attribute or method 'canvas_size'."
    reason: TorchScript knows neither tensor subclasses nor PIL images.

  - tests: "*[pad_mask-*]"
    cells: "script-nofuser*"
    cause: 'RuntimeError: !failed INTERNAL ASSERT FAILED at "alias_analysis.cpp", please report a bug to PyTorch. Value %fill.35 of type List[float] wasn''t found in the element map. It was defined in %fill.35 : float[] = prim::unchecked_cast(%fill) (in tensors.py:given_to)'
    reason: With the fuser off, optimising the kernel for a number as `fill` trips an assert of TorchScript.

  # torch.export

  - tests: "*[perspective_*]"
    cells: "export*"
    torch: ">=2.14"
    cause: "DynamicOutputShapeException: aten.linalg_lstsq.default (in fake_impls.py:dyn_shape)"
    reason: The least-squares fit of the coefficients has no shape on fake tensors.

  - tests: ["*[jpeg_image-*]", "*[jpeg_video-*]"]
    cells: "export*"
    torch: ">=2.14"
    cause: "RuntimeError: encode_jpeg, encode_jpeg.cpp, Input tensor should be on CPU (in _ops.py:__call__)"
    reason: torchvision registers no fake implementation of its JPEG encoder.

  - tests: "*[to_image-*]"
    cells: "export*"
    torch: ">=2.14"
    cause: "RuntimeError: Creating a new Tensor subclass Image but the raw Tensor object is already associated to a python object of type FakeTensor which is not a subclass of the requested type (in _image.py:__new__)"
    reason: A fake tensor cannot be turned into another subclass.

  # ONNX

  - tests: ["*[affine_*]", "*[rotate_*]", "*[elastic_*]"]
    cells: "onnx*"
    cause: "FailsInRuntime: Node Op (Unsqueeze) [ShapeInferenceError] Unexpected axis value: 3. Expected range [-2, 2)"
    reason: The exporter writes an invalid model for `grid[..., 0].copy_(row)`, where the row is broadcast.

  - tests: "*[perspective_*]"
    cells: "onnx*"
    cause: "DoesNotExport: DynamicOutputShapeException: aten.linalg_lstsq.default"
    reason: The least-squares fit of the coefficients has no shape on fake tensors.

  - tests: ["*[jpeg_image-*]", "*[jpeg_video-*]"]
    cells: "onnx*"
    cause: "DoesNotExport: RuntimeError: encode_jpeg, encode_jpeg.cpp, Input tensor should be on CPU"
    reason: torchvision registers no fake implementation of its JPEG encoder.

  - tests: "*[adjust_hue_*]"
    cells: "onnx*"
    cause: "NoKernel: ONNX Runtime has no GatherND for int32"
    reason: The exporter passes int32 indices on to GatherND, which takes only int64.

  - tests: "*[gaussian_noise_*-uint8]"
    cells: "onnx*"
    cause: "NoKernel: ONNX Runtime has no Where for this dtype"
    reason: The noise is added in int16, and ONNX Runtime cannot clamp that dtype.

  - tests: "*[resize_image-bicubic-uint8]"
    cells: "onnx*"
    cause: "FailsInRuntime: Non-zero status code returned while running Resize node. Status Message: utils::IsPrimitiveDataType<T>(dtype_) was false. Tensor type mismatch. T !=N11onnxruntime17PrimitiveDataTypeIhEE"
    reason: ONNX Runtime accepts a cubic Resize of uint8, and then takes the result for float32.

  - tests: ["*[resize_*uint8*]", "*[resized_crop_*uint8*]"]
    cells: "onnx*"
    cause:
      - "mismatch in resize_image: values off by one level"
      - "mismatch in resize_video: values off by one level"
      - "mismatch in resized_crop_image: values off by one level"
      - "mismatch in resized_crop_video: values off by one level"
    reason: ONNX Runtime and torch each resize uint8 in integer arithmetic of their own, and round differently.
