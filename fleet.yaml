# The libraries that `compileci fleet` runs. See docs/guides/test-a-torch.md.
# Each suite is a part of the library's tests that needs no download and little time.
version: 1

projects:
  - name: torchvision
    repo: https://github.com/pytorch/vision
    ref: v0.25.0
    package: torchvision
    # These tests run on the release of torchvision that belongs to each build.
    packages: [torchvision]
    project:
    suite:
      path: test/test_transforms_v2.py
      compile: torchvision.transforms.v2.functional.*
      max_compiles: 3
      args: -k "TestAdjust and correctness and not Hue"

  - name: kornia
    repo: https://github.com/kornia/kornia
    ref: b4f5a78a13891c7ac4c1cd9695941380273e981d
    suite: {path: tests/color, max_compiles: 2, args: -k "not dynamo and not gradcheck"}

  - name: timm
    repo: https://github.com/huggingface/pytorch-image-models
    ref: aa4b5850c1543fa488abf260f18390eda46cf85d
    suite: {path: tests/test_layers_pool.py, max_compiles: 2}

  - name: torchmetrics
    repo: https://github.com/Lightning-AI/torchmetrics
    ref: dab033394560ab3ce05e3d14c13f32e4cde6b351
    project: .
    suite:
      path: tests/unittests/regression/test_mean_error.py
      requirements: [cachier, cloudpickle, permetrics==2.0.0, psutil, pytest-doctestplus, pytest-rerunfailures, pytest-timeout, scikit-learn]
      max_compiles: 2
      args: -m "not DDP"

  - name: vector-quantize-pytorch
    repo: https://github.com/lucidrains/vector-quantize-pytorch
    ref: 0d7d1aa83334b6f2f8a40306bece75cdaa13d065
    suite: {path: tests/test_latent_quantization.py, max_compiles: 2}

  - name: einops
    repo: https://github.com/arogozhnikov/einops
    ref: ccb89f27599f26d7140a1bd2703305309fe3a3bd
    suite: {path: einops/tests/test_ops.py, max_compiles: 2, env: {EINOPS_TEST_BACKENDS: "numpy,torch"}}

  - name: roma
    repo: https://github.com/naver/roma
    ref: 8ce9ed98f6bd3a137be144a4588dbc0e350cff52
    suite: {path: test/test_utils.py, max_compiles: 2}

  - name: lightly
    repo: https://github.com/lightly-ai/lightly
    ref: e8d317fc5a87f4387a85a35e689869039ec249ee
    suite: {path: tests/loss, compile: lightly.loss.*, max_compiles: 2}

  - name: pytorch-geometric
    repo: https://github.com/pyg-team/pytorch_geometric
    ref: 5c6461b2305ad068a6d61165b3c55852a11aaa41
    suite: {path: test/nn/aggr, max_compiles: 2}
