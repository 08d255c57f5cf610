"""How peers are named and ordered."""

from collections.abc import Iterable

_PEER_NAMES = {"compile": "torch.compile"}


def peer_name(peer: str) -> str:
    return _PEER_NAMES.get(peer, peer)


def in_peer_order(peers: Iterable[str]) -> list[str]:
    return sorted(set(peers), key=lambda peer: (peer != "compile", peer != "eager", peer))
