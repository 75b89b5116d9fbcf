"""Views: operators that only renumber elements. A chain of them is erased and leads back to one root."""

from collections.abc import Callable

from unshuffle.algebra.layout import IDENTITY, Layout, transposed
from unshuffle.algebra.size import divide, product
from unshuffle.shapes import parameters
from unshuffle.shapes.site import Site, Unknown

SHUFFLING = ("Transpose", "DepthToSpace", "SpaceToDepth")


def _reshape(site: Site) -> Layout:
    if product(site.shape()) != product(site.result()):
        raise Unknown("its sizes cannot be related to its input's")
    return IDENTITY


def _depth_and_space(site: Site) -> Layout:
    _reshape(site)
    block, depth_first = site.attribute("blocksize"), site.attribute("mode", "DCR") == "DCR"
    if site.op_type == "DepthToSpace":
        n, c, h, w = site.shape()
        c = divide(c, block * block)
        if depth_first:
            return transposed((n, block, block, c, h, w), (0, 3, 4, 1, 5, 2))
        return transposed((n, c, block, block, h, w), (0, 1, 4, 2, 5, 3))
    (n, c, _, _), (_, _, h, w) = site.shape(), site.result()
    return transposed((n, c, h, block, w, block), (0, 3, 5, 1, 2, 4) if depth_first else (0, 1, 3, 5, 2, 4))


def _idle(test: Callable[[Site], bool]) -> Callable[[Site], Layout | None]:
    """Exporters leave operators that do nothing, such as a Pad by 0. They should stop no layout."""

    def view(site: Site) -> Layout | None:
        try:
            return IDENTITY if product(site.shape()) == product(site.result()) and test(site) else None
        except Unknown:
            return None

    return view


# Each gives the layout of the input in which its memory is the output, or None if this node is no view.
VIEWS: dict[str, Callable[[Site], Layout | None]] = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"), _reshape),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _depth_and_space),
    **dict.fromkeys(("Expand", "Tile"), _idle(lambda site: True)),
    "Transpose": lambda site: transposed(site.shape(), parameters.permutation(site)),
    "Cast": _idle(lambda site: site.input(0).dtype == site.outputs[0].dtype),
    "Dropout": _idle(lambda site: len(site.outputs) == 1 and not (site.has(2) and site.contents(2).any())),
    "Pad": _idle(lambda site: set(parameters.pads(site)) == {(0, 0)}),
    "Slice": _idle(lambda site: all(bounds.step == 1 for bounds in parameters.ranges(site))),
}
