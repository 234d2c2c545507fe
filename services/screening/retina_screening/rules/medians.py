"""The median of several sorted sequences, without merging them."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import chain, repeat

# Below this many candidates per sequence, sorting them is faster than another bisection.
_MAX_SORTED_PER_SEQUENCE = 8


def compute_median(sorted_sequences: Iterable[Sequence[int]]) -> float | None:
    """Return the exact median of all the values, or None if there are none.

    Each step bisects the range of possible medians, and discards the values outside it in every sequence.
    """
    sequences = list(filter(None, sorted_sequences))
    if not sequences:
        return None
    starts, ends = [0] * len(sequences), list(map(len, sequences))
    lower_rank, upper_rank = (sum(ends) - 1) // 2, sum(ends) // 2
    # Both middle values lie between the extremes of the sequences' own middle values.
    minimum = min([sequence[(len(sequence) - 1) // 2] for sequence in sequences])
    maximum = max([sequence[len(sequence) // 2] for sequence in sequences])
    while minimum < maximum and sum(ends) - sum(starts) > _MAX_SORTED_PER_SEQUENCE * len(sequences):
        pivot = (minimum + maximum) // 2
        splits = list(map(bisect_right, sequences, repeat(pivot), starts, ends))
        rank = sum(splits)
        if rank <= lower_rank:
            starts, minimum = splits, pivot + 1
        elif rank > upper_rank:
            ends, maximum = splits, pivot
        else:  # the pivot separates the two middle values, so each is adjacent to a split
            starts, ends = [max(0, split - 1) for split in splits], [split + 1 for split in splits]
            break
    if minimum == maximum:
        return minimum
    windows = [sequence[start:end] for sequence, start, end in zip(sequences, starts, ends, strict=True)]
    candidates = sorted(chain.from_iterable(windows))
    return (candidates[lower_rank - sum(starts)] + candidates[upper_rank - sum(starts)]) / 2
