"""Where convolutions meet channels-last code.

Some runtimes, such as OpenVINO, run every convolution channels-last whatever the graph says. If the sizes are
fixed, a Transpose between a convolution and channels-last code is free there. Without it they reorder the
image themselves, once it is reshaped into tokens or groups.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from unshuffle.algebra.layout import compose, transposed
from unshuffle.problem.graph import Access, Operator, Problem, Root
from unshuffle.rules.pointwise import POINTWISE
from unshuffle.shapes.site import Facts
from unshuffle.targets import Overhead, Overheads

# The numbers of channels for which a reorder to channels-first goes element by element.
_NARROW = range(16, 65)

# For each operator, the operands that cost something in another layout than their own.
Borders: TypeAlias = dict[Operator, dict[int, Overheads]]


class _Use(NamedTuple):
    operator: Operator
    operand: int
    op_type: str
    facts: Facts
    # The operand as a layout of the root that it is a pointwise function of.
    origin: Access


def find_borders(problem: Problem) -> Borders:
    uses = list(_uses(problem))
    # The channels-last layout of each image that a convolution reads or gives, with its rank.
    images: dict[Access, tuple[int, Overhead]] = {}
    for use in uses:
        shape = use.facts.shape or ()
        if use.op_type in ("Conv", "ConvTranspose") and use.operand != 1 and len(shape) > 2:
            last = compose(use.origin.view, transposed(shape, (0, *range(2, len(shape)), 1)))
            if last not in (None, use.origin.view):
                slow = use.operand > 0 and shape[1] in _NARROW
                kind = Overhead.NARROW_REORDER if slow else Overhead.REORDER
                images.setdefault(Access(use.origin.root, last), (len(shape), kind))
    # Code that keeps the image's rank can follow the runtime's layout. The rest shares one reorder.
    rigid: dict[Access, list[_Use]] = defaultdict(list)
    for use in uses:
        if use.origin in images and len(use.facts.shape or ()) != images[use.origin][0]:
            rigid[use.origin].append(use)
    borders: Borders = defaultdict(dict)
    for image, sharing in rigid.items():
        for use in sharing:
            borders[use.operator][use.operand] = ((images[image][1], use.facts.bytes // len(sharing)),)
    return dict(borders)


def _uses(problem: Problem) -> Iterator[_Use]:
    """The operands of fixed size that depend on the model's inputs."""
    origins: dict[Root, Access] = {}
    for operator in problem.operators:
        if (site := operator.site) is None:
            continue
        uses = []
        for index, (access, facts) in enumerate(
            zip(operator.operands, (*site.inputs, *site.outputs), strict=False)
        ):
            if access and facts and facts.shape and not facts.constant and _is_fixed(facts):
                root, layout = origins.get(access.root, Access(access.root))
                if (view := compose(layout, access.view)) is not None:
                    uses.append(_Use(operator, index, site.op_type, facts, Access(root, view)))
        if site.op_type in POINTWISE and uses and uses[-1].operand == len(site.inputs):
            *inputs, result = uses
            sources = {use.origin for use in inputs if use.facts.shape == result.facts.shape}
            if len(sources) == 1:
                origins[result.origin.root] = sources.pop()
                uses = inputs
        yield from uses


def _is_fixed(facts: Facts) -> bool:
    return all(isinstance(extent, int) for extent in facts.shape or ())
