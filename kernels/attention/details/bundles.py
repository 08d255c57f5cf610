"""The values that the attention kernels' functions pass around together.

Triton takes a tuple apart as it compiles, so these cost no register and no instruction.
"""

from typing import Any, NamedTuple


class Extent(NamedTuple):
    """The keys and queries of a call. All but `sequences` and `capacity` may be `None`."""

    lengths: Any
    sequences: Any
    capacity: Any
    prefix: Any  # how many keys are always visible
    window: Any
    first_keys: Any
    starts: Any  # where each sequence's queries lie among the tokens
    tokens: Any


class Sequence(NamedTuple):
    batch: Any
    length: Any
    skipped: Any  # how many keys, from the end of the prefix on, no query sees
    first_token: Any
    queries: Any


class Walk(NamedTuple):
    """The tiles that a program has yet to read in the balanced schedule."""

    batch: Any  # the sequence that they begin in
    first: Any  # of its tiles
    left: Any


class Place(NamedTuple):
    """The part of the output that a program computes."""

    row: Any
    is_row: Any  # whether each exists
    first_channel: Any  # of V


class State(NamedTuple):
    """A softmax in progress."""

    top: Any  # the largest score so far
    total: Any  # the sum of exp(score − top)
    weighted: Any  # the values, weighted by the same


class Results(NamedTuple):
    out: Any
    lse: Any
    sinks: Any
