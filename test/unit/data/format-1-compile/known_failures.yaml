version: 1
failures:
  - tests:
    - tests/test_it.py::test_one_level
    cells:
    - compile-eager-dynamic
    torch: ==2.16.0
    cause: 'mismatch in mylib.one_level: values off by one level'
    reason: The compiler rounds the other way.
