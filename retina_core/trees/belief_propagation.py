"""Joint artery/vein classification of all segments by loopy belief propagation."""

import numpy as np

from retina_core.trees.links import Links
from retina_core.utils.typing import Array
from retina_core.vessels.graph import VesselGraph

ITERATION_COUNT = 20
# Network errors are correlated along a vessel, so evidence grows with the square root of the length.
CORRELATION_LENGTH_PX = 60
CONTINUATION_COUPLING, BIFURCATION_COUPLING, CROSSING_COUPLING = 1.0, 0.2, -0.8


def propagate_artery_logits(graph: VesselGraph, links: Links) -> Array:
    """Return each segment's log odds of artery versus vein, given its evidence and `links`."""
    unary_potentials = graph.mean_artery_logits * np.sqrt(graph.point_counts / CORRELATION_LENGTH_PX) / 2
    couplings = [
        (
            link.first_end,
            link.second_end,
            CONTINUATION_COUPLING * np.exp(-link.cost)
            + BIFURCATION_COUPLING * (len(graph.get_adjacent_ends(link.first_end)) == 2),
        )
        for link in links.direct
    ]
    couplings += [
        (link.first_end, link.second_end, 0.5 * CONTINUATION_COUPLING * np.exp(-link.cost))
        for link in links.overlapping
    ]
    couplings += [
        (first_end, second_end, CROSSING_COUPLING) for first_end, second_end in links.crossing_pairs
    ]
    coupling_table = np.array(couplings).reshape(-1, 3)
    senders = coupling_table[:, :2].T.astype(int) // 2
    strength = np.tanh(coupling_table[:, 2])
    messages, beliefs = np.zeros(senders.shape), unary_potentials
    for _ in range(ITERATION_COUNT):
        # Each message excludes the receiver's previous message to the sender.
        messages = (messages + np.arctanh(strength * np.tanh(beliefs[senders] - messages[::-1]))) / 2
        beliefs = unary_potentials + np.bincount(
            senders[::-1].ravel(), messages.ravel(), len(unary_potentials)
        )
    return np.asarray(2 * beliefs)
