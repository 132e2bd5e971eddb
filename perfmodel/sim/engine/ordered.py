"""Sorted sets of numbered items: the queues, the links' flows and the decodes by finishing step.

Each is a treap. Its nodes are rows of a table that all treaps of one kind share, so an item is in
at most one of them and memory does not grow with the number of treaps. Ties break by item number.
"""

from perfmodel.portable.tables import Record, Table
from perfmodel.sim.compiled import jit

NONE = -1


class TreapNode(Record):
    """An item's node."""

    key: float
    parent: int
    left: int
    right: int


class Treap(Record):
    length: int
    root: int
    first: int
    """Like `root`, meaningful only while `length` is positive."""


@jit
def first(treap: Treap) -> int:
    return treap.first if treap.length else NONE


@jit
def last(nodes: Table[TreapNode], treap: Treap) -> int:
    return _rightmost(nodes, treap.root) if treap.length else NONE


@jit
def _rightmost(nodes: Table[TreapNode], item: int) -> int:
    while nodes[item].right != NONE:
        item = nodes[item].right
    return item


@jit
def preceding(nodes: Table[TreapNode], item: int) -> int:
    if nodes[item].left != NONE:
        return _rightmost(nodes, nodes[item].left)
    above = nodes[item].parent
    while above != NONE and nodes[above].left == item:
        item, above = above, nodes[above].parent
    return above


@jit
def following(nodes: Table[TreapNode], item: int) -> int:
    """The next item of the same treap."""
    below = nodes[item].right
    if below != NONE:
        while nodes[below].left != NONE:
            below = nodes[below].left
        return below
    above = nodes[item].parent
    while above != NONE and nodes[above].right == item:
        item, above = above, nodes[above].parent
    return above


@jit
def insert(nodes: Table[TreapNode], treap: Treap, item: int, key: float) -> None:
    node = nodes[item]
    node.key = key
    node.parent = node.left = node.right = NONE
    treap.length += 1
    if treap.length == 1:
        treap.root = treap.first = item
        return
    above = below = treap.root
    leftmost = goes_left = True
    while below != NONE:
        above = below
        goes_left = key < nodes[above].key or (key == nodes[above].key and item < above)
        leftmost = leftmost and goes_left
        below = nodes[above].left if goes_left else nodes[above].right
    node.parent = above
    if goes_left:
        nodes[above].left = item
    else:
        nodes[above].right = item
    if leftmost:
        treap.first = item
    while node.parent != NONE and _rank(item) > _rank(node.parent):
        _lift(nodes, treap, item)


@jit
def remove(nodes: Table[TreapNode], treap: Treap, item: int) -> None:
    node = nodes[item]
    treap.length -= 1
    if treap.first == item:
        treap.first = following(nodes, item)
    while node.left != NONE and node.right != NONE:
        _lift(nodes, treap, node.left if _rank(node.left) > _rank(node.right) else node.right)
    _replace(nodes, treap, item, node.left if node.left != NONE else node.right)


@jit
def _rank(item: int) -> int:
    """A fixed scramble of the item's number, which keeps the tree shallow whatever the keys."""
    mixed = (int(item) + 1) * 1597334677 & 0x7FFFFFFF
    mixed = (mixed ^ mixed >> 15) * 1935289751 & 0x7FFFFFFF
    return mixed ^ mixed >> 13


@jit
def _replace(nodes: Table[TreapNode], treap: Treap, old: int, new: int) -> None:
    above = nodes[old].parent
    if new != NONE:
        nodes[new].parent = above
    if above == NONE:
        treap.root = new
    elif nodes[above].left == old:
        nodes[above].left = new
    else:
        nodes[above].right = new


@jit
def _lift(nodes: Table[TreapNode], treap: Treap, item: int) -> None:
    """Rotate an item above its parent."""
    node, above = nodes[item], nodes[item].parent
    _replace(nodes, treap, above, item)
    if nodes[above].left == item:
        moved = nodes[above].left = node.right
        node.right = above
    else:
        moved = nodes[above].right = node.left
        node.left = above
    nodes[above].parent = item
    if moved != NONE:
        nodes[moved].parent = above
