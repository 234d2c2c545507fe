"""Rooted vessel trees, whose branches run between bifurcations and away from the root."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from retina_core.result import VesselType
from retina_core.vessels.centreline import Centreline


@dataclass(eq=False)
class Branch:
    """A tree edge. `children` start at the end of `centreline`; the first continues the vessel."""

    centreline: Centreline
    children: list[Branch] = field(default_factory=list)

    def iterate_continuation(self) -> Iterator[Branch]:
        """Yield this branch and its chain of first children."""
        branch = self
        yield branch
        while branch.children:
            yield (branch := branch.children[0])


@dataclass(frozen=True, eq=False)
class Tree:
    """A connected, acyclic set of branches. `vessel_type` is None if the evidence is inconclusive."""

    id: int
    vessel_type: VesselType | None
    from_disc: bool
    root: Branch

    @cached_property
    def parents(self) -> dict[Branch, Branch | None]:
        """The parent of each branch, in breadth-first order."""
        parents: dict[Branch, Branch | None] = {self.root: None}
        queue = [self.root]
        for branch in queue:
            parents |= dict.fromkeys(branch.children, branch)
            queue += branch.children
        return parents

    @cached_property
    def orders(self) -> dict[Branch, int]:
        """The branching order of each branch: 1 along the trunk, incremented at each side branch."""
        orders: dict[Branch, int] = {}
        for branch, parent in self.parents.items():
            orders[branch] = 1 if parent is None else orders[parent] + (branch is not parent.children[0])
        return orders

    @cached_property
    def vessels(self) -> list[Centreline]:
        """The complete vessels: the trunk, and each side branch from its bifurcation to its tip."""
        first_branches = [
            branch
            for branch, parent in self.parents.items()
            if parent is None or branch is not parent.children[0]
        ]
        return [
            Centreline.from_segments([branch.centreline for branch in first_branch.iterate_continuation()])
            for first_branch in first_branches
        ]

    @property
    def length(self) -> int:
        """The total centreline length, in working-grid pixels."""
        return int(np.sum([len(branch.centreline) - 1 for branch in self.parents]))


def list_vessels(trees: list[Tree], vessel_type: VesselType | None = None) -> list[Centreline]:
    """Return the complete vessels of the trees of `vessel_type`, or of all trees if it is None."""
    return [vessel for tree in trees if vessel_type in (None, tree.vessel_type) for vessel in tree.vessels]
