"""What a CUDA graph holds. The driver sees every launch and copy, also those from C++."""

from typing import Any, NamedTuple

import torch
from cuda.bindings import driver

_KINDS = driver.CUgraphNodeType
_OTHER_NODES = {
    _KINDS.CU_GRAPH_NODE_TYPE_MEMCPY: "Memcpy",
    _KINDS.CU_GRAPH_NODE_TYPE_MEMSET: "Memset",
}
_SHAPE = *(f"{part}Dim{axis}" for part in ("grid", "block") for axis in "XYZ"), "sharedMemBytes"
_FIRST_TO_NAME_KERNELS = 12030  # CUDA 12.3


class Node(NamedTuple):
    name: str  # empty if the driver does not say
    shape: tuple[int, ...] = ()  # a kernel's grid, block and shared bytes


def nodes_of(graph: torch.cuda.CUDAGraph) -> list[Node]:
    """List the graph's nodes, or none if they cannot be read."""
    if torch.version.hip:
        return []
    handle = driver.CUgraph(graph.raw_cuda_graph())
    error, _, count = driver.cuGraphGetNodes(handle)
    if error or not count:
        return []
    error, nodes, _ = driver.cuGraphGetNodes(handle, count)
    return [] if error else list(map(_describe, nodes))


def _describe(node: Any) -> Node:
    _, kind = driver.cuGraphNodeGetType(node)
    if kind != _KINDS.CU_GRAPH_NODE_TYPE_KERNEL:
        return Node(_OTHER_NODES.get(kind, ""))
    error, launch = driver.cuGraphKernelNodeGetParams(node)
    if error or driver.cuDriverGetVersion()[1] < _FIRST_TO_NAME_KERNELS:
        return Node("")
    _, name = driver.cuFuncGetName(launch.func)
    return Node((name or b"").decode(errors="replace"), tuple(getattr(launch, x) for x in _SHAPE))
