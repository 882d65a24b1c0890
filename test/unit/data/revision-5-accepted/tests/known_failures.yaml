version: 1
failures:
  - tests:
    - tests/test_it.py::test_builtin
    cells:
    - compile-eager-static
    torch: ==2.16.0
    cause: 'RuntimeError: mm: mat1 and mat2 shapes cannot be multiplied (2x3 and 2x3) (in tensors.py:given_to)'
    reason: Old.
  - tests:
    - tests/test_it.py::test_long_message
    cells:
    - compile-eager-static
    torch: ==2.16.0
    cause: 'TypeError: max() received an invalid combination of arguments - got (Tensor, str, str), but expected one of: * (Tensor input, *, Tensor out = None) * (Tensor input, Tensor other, *, Tensor out = None) didn''t match because: max() takes 2 positional arguments bu... (0ad3f594)'
    reason: Old.
  - tests: hunt::lib.floor
    cause: 'mismatch in lib.floor: values off grossly'
    reason: Hunted.
  - tests: hunt::lib.widen
    cause: 'view fails on fake tensors: RuntimeError("shape ''[7, 11]'' is invalid for input of size 3")'
    reason: Hunted.
  - tests: hunt::lib.floor
    cause: 'mismatch in lib.floor: gradient values off grossly'
    reason: Hunted.
