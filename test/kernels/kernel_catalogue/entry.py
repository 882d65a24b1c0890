"""A catalogue entry, and the inputs that it is called with."""

import inspect
import os
from dataclasses import dataclass, field

import torch
from torchvision.tv_tensors import BoundingBoxFormat

from compileci.harness import Call

# Heights and widths, one for each call in turn. No size is 0 or 1 (dynamo specialises those) or
# equals another of its tensor (they would share a symbol). Every row has a vector body and a tail.
SIZES = [(17, 37), (23, 41), (19, 35), (21, 43)]

BOTH = ("uint8", "float32")
VARIANTS = {
    "image": BOTH,
    "video": BOTH,
    "mask": ("uint8",),
    "bounding_boxes": ("float32",),
    "keypoints": ("float32",),
}
WITH_CHANNELS_LAST = (*BOTH, "uint8-channels_last")
BOTH_WAYS = ("fake_tensors", "torchscript")
FORMS = {
    "channels_last": lambda image: image[None].contiguous(memory_format=torch.channels_last),
    "batch": lambda image: torch.stack(
        [image, image.flip(-1), image.flip(-2), image] * 2
    ).unflatten(0, (2, 4)),
    "empty": lambda image: image[None][:0],
    "grey": lambda image: image[:1].clone(),
    "strided": lambda image: image.repeat_interleave(2, dim=-1)[..., 1::2],
}


def shown(path):
    """As the user would type it."""
    return os.path.relpath(path)


def _place_of_the_entry():
    frame = inspect.currentframe()
    while frame.f_globals["__name__"] in (__name__, "dataclasses"):
        frame = frame.f_back
    return f"{shown(frame.f_code.co_filename)}:{frame.f_lineno}"


@dataclass(frozen=True)
class Kernel:
    """One kernel, called once for each item of `arguments`, on inputs of changing size."""

    name: str
    #: Keyword arguments. A callable value is given the input's (height, width) and dtype.
    arguments: tuple = ({}, {}, {})
    #: Tells apart several entries of one kernel.
    case: str = ""
    #: `dtype` or `dtype-form`, with a form of FORMS; a test each.
    #: The default depends on the kind of input.
    variants: tuple | None = None
    #: By dtype. Without one, integers must be equal and floats equal up to rounding.
    tolerances: dict = field(default_factory=dict)
    #: Makes the first argument from the call's index, size and dtype, if the default will not do.
    make_input: object = None
    #: What the kernel is told about its boxes or keypoints: `format`, `canvas_size`.
    context: tuple = ()
    mutates: bool = False
    #: The kernel itself, uncompiled, refuses tensors on a GPU.
    cpu_only: bool = False
    #: False if eager has no gradient: the result is whole numbers, or the kernel overwrites a
    #: tensor that backward needs.
    differentiable: bool = True
    #: The ways of shape analysis, `fake_tensors` and `torchscript`, that must predict every size.
    predicted_by: tuple = ("fake_tensors",)
    #: It draws random numbers, which a GPU does differently.
    random: bool = False
    #: It compiles so slowly that only its values are checked without `-m full`.
    slow: bool = False
    smoke: tuple = ()
    #: One of the wider samples, which run only with `-m full`.
    full: bool = False
    #: A GraphBudget for its calls together.
    budget: object = None
    #: An older release of torchvision may lack it. Anywhere else its tests fail without it.
    since: str = "0.29"
    #: For messages. It is filled in by itself.
    defined_at: str = field(default_factory=_place_of_the_entry, compare=False)

    def __post_init__(self):
        if not self.name.endswith(tuple(VARIANTS)):
            raise ValueError(
                f"{self.defined_at}: the name of the entry {self.name!r} must end in one of "
                f"{', '.join(VARIANTS)}. Correct the name. For a new kind of input, add its ending "
                f"to VARIANTS and a function that makes it to INPUTS, in {shown(__file__)}."
            )
        if self.variants is None:
            object.__setattr__(self, "variants", VARIANTS[self.kind])
        for variant in self.variants:
            dtype, _, form = variant.partition("-")
            is_a_dtype = isinstance(getattr(torch, dtype, None), torch.dtype)
            if not is_a_dtype or (form and form not in FORMS):
                raise ValueError(
                    f"{self.defined_at}: the entry {self.name!r} has the variant {variant!r}. "
                    "Write `variants` as a tuple of dtypes, such as ('uint8', 'float32-batch'). "
                    f"After a dash comes one of {', '.join(FORMS)}."
                )

    @property
    def kind(self):
        return next(kind for kind in VARIANTS if self.name.endswith(kind))

    def label(self, variant):
        return "-".join(filter(None, [self.name, self.case, variant]))

    def tolerance(self, variant):
        return self.tolerances.get(variant.partition("-")[0])

    def calls(self, variant):
        dtype_name, _, form = variant.partition("-")
        dtype = getattr(torch, dtype_name)
        for index, arguments in enumerate(self.arguments):
            size = SIZES[index % len(SIZES)]
            first = (self.make_input or INPUTS[self.kind])(index, size, dtype)
            first = FORMS[form](first) if form else first
            context = {"format": BoundingBoxFormat.XYXY, "canvas_size": size}
            named = {key: context[key] for key in self.context}
            named |= {k: v(size, dtype) if callable(v) else v for k, v in arguments.items()}
            yield Call(first, **named)


def each(**columns):
    """Arguments by column: `each(a=[1, 2], b=[3, 4])` is `({a: 1, b: 3}, {a: 2, b: 4})`."""
    return tuple(
        dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    )


def pixel_kernels(stem, arguments=Kernel.arguments, *, image=None, **options):
    """The entries of `stem_image` and `stem_video`. `image` has options for the former alone."""
    return [
        Kernel(f"{stem}_image", arguments, **(options | (image or {}))),
        Kernel(f"{stem}_video", arguments, **options),
    ]


def shape_kernels(stem, arguments=Kernel.arguments, *, boxes=None, keypoints=None):
    """The entries of `stem_bounding_boxes` and `stem_keypoints`, each with its own options."""
    return [
        Kernel(
            f"{stem}_bounding_boxes",
            arguments,
            **({"context": ("format", "canvas_size")} | (boxes or {})),
        ),
        Kernel(
            f"{stem}_keypoints", arguments, **({"context": ("canvas_size",)} | (keypoints or {}))
        ),
    ]


def pixels(shape, dtype):
    if dtype.is_floating_point:
        return torch.rand(shape, dtype=dtype)
    return torch.randint(0, 256, shape, dtype=dtype)


def image(index, size, dtype):
    return pixels((3, *size), dtype)


def video(index, size, dtype):
    return pixels((4 + index, 3, *size), dtype)


def mask(index, size, dtype):
    return torch.randint(0, 21, (2 + index, *size), dtype=dtype)


def keypoints(index, size, dtype):
    height, width = size
    return (torch.rand(18 + 2 * index, 2) * torch.tensor([width - 1, height - 1])).to(dtype)


def bounding_boxes(index, size, dtype):
    one, other = keypoints(index, size, dtype), keypoints(index, size, dtype)
    return torch.cat([torch.minimum(one, other), torch.maximum(one, other)], dim=-1)


INPUTS = {make.__name__: make for make in (image, video, mask, bounding_boxes, keypoints)}
