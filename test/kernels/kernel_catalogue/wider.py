"""The `full` samples, made from the ordinary entries: other inputs, and every option's values."""

import dataclasses
import inspect

from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional
from torchvision.tv_tensors import BoundingBoxFormat

from kernel_catalogue.entry import BOTH, bounding_boxes
from kernel_catalogue.tolerances import FIXED_POINT, WEIGHTED_SUM

IMAGE_VARIANTS = (
    *("float64", "bfloat16"),
    *("uint8-batch", "float32-empty", "uint8-grey", "float32-strided"),
)
# Inputs that eager refuses, at least with the entry's arguments.
REFUSED = {
    "erase_image": ["uint8-grey"],
    "permute_channels_image": ["uint8-grey"],
    "to_pil_image": ["bfloat16", "uint8-batch", "float32-empty"],
}
# Eager builds these kernels' sampling grid in bfloat16 too. Its result is then a tenth to a
# quarter of the range away from double precision, and so is no reference for anything.
IMPRECISE = {
    f"{warp}_image": ["bfloat16"] for warp in ("affine", "rotate", "perspective", "elastic")
}
RESAMPLING = ("NEAREST", "NEAREST_EXACT", "BILINEAR", "BICUBIC")
FILLS = {"one": [0.25], "rgb": [0.2, 0.9, 0.5]}
# Two calls are enough for a second size, and halve the time of these many samples.
CALLS = 2


def samples_of(kernels):
    found = []
    for kernel in kernels:
        function = getattr(functional, kernel.name, None)
        if kernel.case or function is None:
            continue
        takes = inspect.signature(function).parameters
        if kernel.kind == "image":
            found += [*_other_inputs(kernel), *_image_options(kernel, takes)]
        elif kernel.kind == "bounding_boxes" and "format" in kernel.context:
            found += _box_formats(kernel)
    return found


def _derived(kernel, case, variants, options=None, **changes):
    arguments = tuple(named | (options or {}) for named in kernel.arguments[:CALLS])
    return dataclasses.replace(
        kernel, case=case, variants=variants, arguments=arguments, smoke=(), full=True, **changes
    )


def _other_inputs(kernel):
    variants = IMAGE_VARIANTS
    if len(dtypes := {variant.partition("-")[0] for variant in kernel.variants}) == 1:
        (only,) = dtypes
        forms = [f"{only}-{variant.partition('-')[2]}" for variant in variants[2:]]
        variants = (*variants[:2] * (only != "uint8"), *forms)
    left_out = (REFUSED | IMPRECISE).get(kernel.name, ())
    taken = tuple(variant for variant in variants if variant not in left_out)
    return [_derived(kernel, "", taken)]


def _image_options(kernel, takes):
    if "antialias" in takes:
        for name in RESAMPLING:
            for antialias in (False, True) if name.startswith("BI") else (False,):
                options = {"interpolation": InterpolationMode[name], "antialias": antialias}
                case = f"{name.lower()}_{'antialias' if antialias else 'plain'}"
                tolerances = FIXED_POINT if name.startswith("BI") else {}
                yield _derived(kernel, case, BOTH, options, tolerances=tolerances)
    elif "interpolation" in takes:
        nearest = {"interpolation": InterpolationMode.NEAREST}
        yield _derived(kernel, "nearest", BOTH, nearest, tolerances={})
        if kernel.name == "elastic_image":  # the only warp that takes it
            bicubic = {"interpolation": InterpolationMode.BICUBIC}
            yield _derived(kernel, "bicubic", BOTH, bicubic, tolerances=WEIGHTED_SUM)
    if "padding_mode" in takes:
        for mode in ("constant", "edge", "reflect", "symmetric"):
            yield _derived(kernel, mode, BOTH, {"padding_mode": mode})
    if "fill" in takes:
        for name, shares in FILLS.items():
            yield _derived(kernel, f"fill_{name}", BOTH, {"fill": _fill(shares)})


def _fill(shares):
    return lambda _, dtype: [s if dtype.is_floating_point else s * 200 // 1 for s in shares]


def _box_formats(kernel):
    make = kernel.make_input or bounding_boxes
    return [
        _derived(kernel, f.name.lower(), kernel.variants, {"format": f}, make_input=_as(f, make))
        for f in BoundingBoxFormat
        if f != BoundingBoxFormat.XYXY
    ]


def _as(box_format, make):
    def converted(index, size, dtype):
        convert, boxes = functional.convert_bounding_box_format, make(index, size, dtype)
        if box_format.name in ("XYWH", "CXCYWH"):
            return convert(boxes, BoundingBoxFormat.XYXY, box_format)
        upright = convert(boxes, BoundingBoxFormat.XYXY, BoundingBoxFormat.XYWH)
        turned = upright.new_empty(len(boxes), 5).uniform_(10, 80)
        turned[:, :4] = upright
        return convert(turned, BoundingBoxFormat.XYWHR, box_format)

    return converted
