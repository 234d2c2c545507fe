"""Tests of the GraphML export."""

import io

import networkx as nx
import numpy as np

from retina_core.trees.graphml import export_graphml
from retina_core.trees.tree import Branch, Tree
from retina_core.vessels.centreline import Centreline
from retina_core.visualization.masks import WORKING_GRID


def make_horizontal_centreline(start_x, width):
    return Centreline.from_columns(
        points=np.column_stack([start_x + np.arange(7.0), np.full(7, 20.126)]),
        widths=np.full(7, width),
        radii=np.ones(7),
        artery_logits=np.zeros(7),
        brightness=np.zeros(7),
    )


def test_export_graphml_writes_typed_rounded_attributes():
    content = export_graphml(
        [Tree(3, "vein", True, Branch(make_horizontal_centreline(10, 4.567)))], WORKING_GRID
    )
    graph = nx.read_graphml(io.BytesIO(content))
    assert dict(graph.nodes(data=True)) == {"t3n0": {"x": 10, "y": 20.13}, "t3n1": {"x": 16, "y": 20.13}}
    assert graph.edges["t3n0", "t3n1"] == {
        "tree": 3,
        "vessel": "vein",
        "order": 1,
        "length_px": 6,
        "width_px": 4.57,
        "points": "10.0,20.1 14.0,20.1 16.0,20.1",
    }
    assert b'<key id="tree" for="edge" attr.name="tree" attr.type="int"' in content


def test_export_graphml_omits_unknown_vessel_type_and_width():
    content = export_graphml(
        [Tree(1, None, False, Branch(make_horizontal_centreline(0, np.nan)))], WORKING_GRID
    )
    attributes = nx.read_graphml(io.BytesIO(content)).edges["t1n0", "t1n1"]
    assert attributes.keys() == {"tree", "order", "length_px", "points"}
