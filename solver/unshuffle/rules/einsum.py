"""An Einsum that is already there takes any order of each operand's whole axes into its equation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from unshuffle.algebra.layout import Layout, cut, transposed
from unshuffle.algebra.size import Shape
from unshuffle.rules.rule import Call, Freedom, Hints, Read, Rule, Variant
from unshuffle.shapes.parameters import subscripts
from unshuffle.shapes.site import Site

_Perms = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Permutations(Freedom):
    """Each operand in any order of its whole axes."""

    shapes: tuple[Shape, ...]

    def variants(self, operand: int, layout: Layout) -> Iterable[Variant]:
        shape = self.shapes[operand]
        cuts = cut(layout, shape)
        if cuts is not None and all(extent == shape[axis] for axis, _, extent in cuts):
            moved = (each.axis for each in cuts)
            perm = tuple(axis if extent == 1 else next(moved) for axis, extent in enumerate(shape))
            yield self._variant(tuple(perm if index == operand else () for index in range(len(self.shapes))))

    def blends(self, new: Variant, known: Sequence[Variant]) -> Iterable[Variant]:
        for other in known:
            pairs = list(zip(new.recipe, other.recipe, strict=True))
            if not any(mine and theirs for mine, theirs in pairs):
                yield self._variant(tuple(mine or theirs for mine, theirs in pairs))

    def _variant(self, perms: _Perms) -> Variant:
        """An empty permutation leaves its operand alone."""
        return Variant(tuple(map(transposed, self.shapes, perms)), recipe=perms)


def einsum(site: Site) -> Rule:
    sources, result = subscripts(site)
    terms, shapes = (*sources, result), (*map(site.shape, range(len(sources))), site.result())

    def write(variant: Variant, hints: Hints) -> Call:
        perms = [perm or range(len(term)) for perm, term in zip(variant.recipe, terms, strict=True)]
        *sources, result = ("".join(term[a] for a in perm) for term, perm in zip(terms, perms, strict=True))
        *inputs, output = (tuple(shape[a] for a in perm) for shape, perm in zip(shapes, perms, strict=True))
        reads = {index: Read(index, shape) for index, shape in enumerate(inputs)}
        return Call(reads, [output], {"equation": f"{','.join(sources)}->{result}"})

    return Rule(Permutations(shapes), write)
