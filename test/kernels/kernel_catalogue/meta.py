"""Kernels that read sizes, or bring boxes and keypoints back onto the canvas."""

from torchvision import tv_tensors

from kernel_catalogue.entry import Kernel, bounding_boxes, each, keypoints, pixel_kernels


def _wrapped_boxes(index, size, dtype):
    boxes = bounding_boxes(index, size, dtype)
    return tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size)


def _wrapped_keypoints(index, size, dtype):
    return tv_tensors.KeyPoints(keypoints(index, size, dtype), canvas_size=size)


def _partly_outside(make):
    return lambda index, size, dtype: make(index, size, dtype) * 1.5 - 5


# These give plain numbers.
SIZE = {"differentiable": False, "predicted_by": ()}

KERNELS = [
    *pixel_kernels("get_dimensions", **SIZE),
    *pixel_kernels("get_num_channels", **SIZE),
    *pixel_kernels("get_size", **SIZE, image={"smoke": ("uint8",)}),
    Kernel("get_num_frames_video", **SIZE),
    Kernel("get_size_mask", **SIZE),
    Kernel("get_size_bounding_boxes", **SIZE, make_input=_wrapped_boxes),
    Kernel("get_size_keypoints", **SIZE, make_input=_wrapped_keypoints),
    Kernel(
        "clamp_bounding_boxes",
        each(clamping_mode=["soft", "soft", "hard"]),
        make_input=_partly_outside(bounding_boxes),
        context=("format", "canvas_size"),
    ),
    Kernel("clamp_keypoints", make_input=_partly_outside(keypoints), context=("canvas_size",)),
    Kernel(
        "sanitize_bounding_boxes",
        each(min_size=[2.0, 3.5, 5.0]),
        predicted_by=(),  # how many are kept depends on the data
        make_input=_partly_outside(bounding_boxes),
        context=("format", "canvas_size"),
    ),
    Kernel(
        "sanitize_keypoints",
        predicted_by=(),
        make_input=_partly_outside(keypoints),
        context=("canvas_size",),
    ),
]
