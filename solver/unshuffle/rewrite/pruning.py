"""Removing what no output needs."""

import onnx_ir as ir

from unshuffle.shapes.inference import graphs_of


def prune(graph: ir.Graph) -> set[ir.Value | None]:
    """Returns the values still in use. Unlike onnx-ir's pass, it changes no node that stays."""
    used: set[ir.Value | None] = set(graph.outputs)
    dead = []
    for node in reversed(graph):
        if used.isdisjoint(node.outputs):
            dead.append(node)
            continue
        used.update(node.inputs)
        for body in graphs_of(node):
            used |= prune(body)
    graph.remove(dead)
    for name, value in list(graph.initializers.items()):
        if value not in used and not value.is_graph_input():
            del graph.initializers[name]
    return used
