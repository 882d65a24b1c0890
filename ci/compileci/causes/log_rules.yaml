# The first rule that fits wins, so causes come before their symptoms: a full disk also makes an
# install fail. A project adds rules of the same form under `log_rules` in matrix.yaml.
- name: disk full
  match: [No space left on device, Disk quota exceeded]
  remedy: Free space with `compileci clean --all` and `uv cache clean`. A CUDA build takes 6 GB.
- name: out of memory
  match:
    - Cannot allocate memory
    - out of memory
    - MemoryError
    - Killed signal terminated program
    - exit code 137
  remedy: Run fewer tests at once with `--workers`, or use a machine with more memory.
- name: merge conflict
  match: ["CONFLICT (*): ", Automatic merge failed, "<<<<<<< "]
  remedy: Merge or rebase onto the base branch, and resolve the conflict.
- name: no C++ compiler
  match: [no C++ compiler, No working C++ compiler, InvalidCxxCompiler, "g++: *not found"]
  remedy: Install g++ (on macOS the Xcode command line tools), or name a compiler in CXX.
- name: no Python headers
  match: ["Python.h: No such file"]
  remedy: Install the development package of this Python, such as python3-dev.
- name: no GPU
  match: [has no usable cuda device, Found no NVIDIA driver, No CUDA GPUs are available]
  remedy: Run the cell on a machine with a GPU, or leave it out.
- name: index refused the login
  match: ["authentication credentials (40", "client error (401 Unauthorized)", "client error (403 Forbidden)"]
  remedy: Check the index's login. uv reads it from UV_INDEX_NAME_USERNAME and UV_INDEX_NAME_PASSWORD.
- name: index unreachable
  match:
    - index cannot be reached
    - index is turned off
    - Failed to fetch
    - Could not resolve host
    - Temporary failure in name resolution
    - dns error
  remedy: Run it again. If it lasts, check the proxy, or name a mirror in COMPILECI_TORCH_INDEX.
- name: torchvision does not fit torch
  match: ["operator torchvision::* does not exist", "load custom C++ ops", undefined symbol]
  remedy: Choose a pair that was built together, with `--torch` and `--with`.
- name: no such build
  match:
    - lists no torch
    - No solution found when resolving
    - No matching distribution found
    - ResolutionImpossible
  remedy: Check the version and the Python. Nightlies leave the index after about two months.
- name: the build imports what it does not declare
  match: ["doesn't declare it as a build dependency"]
  remedy: "Under `project` in matrix.yaml, set `build_isolation: false` and list it in `requirements`."
- name: install failed
  match: [could not be installed, Failed to install, Failed to download, Hash mismatch]
  remedy: Run it again. If a nightly is broken, pin the day before with `date` in matrix.yaml.
- name: import error
  match: [ModuleNotFoundError, "ImportError: ", "SyntaxError: "]
  remedy: Fix the import, or add the package to the suite's `requirements` in matrix.yaml.
- name: self-test
  match: the self-test of the checks failed
  remedy: >-
    See that nothing turns compiling off. If nothing does, this build of torch is broken, or has
    changed a hook and needs a newer compileci.
