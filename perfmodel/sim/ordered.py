"""Ordered lines of numbered items: the queues, the timers and the decodes by finishing step.

A line is a treap. Its nodes are rows of a table that all lines of one kind share, so an item is in
at most one of them and memory does not grow with the number of lines. Ties break by item number.
"""

from perfmodel.sim.compiled import jit
from perfmodel.sim.records import Record, Table

NONE = -1


class Place(Record):
    """An item's node."""

    key: float
    parent: int
    left: int
    right: int


class Line(Record):
    length: int
    root: int
    first: int
    """Like `root`, meaningful only while `length` is positive."""


@jit
def first(line: Line) -> int:
    return line.first if line.length else NONE


@jit
def last(places: Table[Place], line: Line) -> int:
    return _rightmost(places, line.root) if line.length else NONE


@jit
def _rightmost(places: Table[Place], item: int) -> int:
    while places[item].right != NONE:
        item = places[item].right
    return item


@jit
def preceding(places: Table[Place], item: int) -> int:
    if places[item].left != NONE:
        return _rightmost(places, places[item].left)
    above = places[item].parent
    while above != NONE and places[above].left == item:
        item, above = above, places[above].parent
    return above


@jit
def following(places: Table[Place], item: int) -> int:
    """The next item of the same line."""
    below = places[item].right
    if below != NONE:
        while places[below].left != NONE:
            below = places[below].left
        return below
    above = places[item].parent
    while above != NONE and places[above].right == item:
        item, above = above, places[above].parent
    return above


@jit
def insert(places: Table[Place], line: Line, item: int, key: float) -> None:
    place = places[item]
    place.key = key
    place.parent = place.left = place.right = NONE
    line.length += 1
    if line.length == 1:
        line.root = line.first = item
        return
    above = below = line.root
    leftmost = goes_left = True
    while below != NONE:
        above = below
        goes_left = key < places[above].key or (key == places[above].key and item < above)
        leftmost = leftmost and goes_left
        below = places[above].left if goes_left else places[above].right
    place.parent = above
    if goes_left:
        places[above].left = item
    else:
        places[above].right = item
    if leftmost:
        line.first = item
    while place.parent != NONE and _rank(item) > _rank(place.parent):
        _lift(places, line, item)


@jit
def remove(places: Table[Place], line: Line, item: int) -> None:
    place = places[item]
    line.length -= 1
    if line.first == item:
        line.first = following(places, item)
    while place.left != NONE and place.right != NONE:
        _lift(places, line, place.left if _rank(place.left) > _rank(place.right) else place.right)
    _replace(places, line, item, place.left if place.left != NONE else place.right)


@jit
def _rank(item: int) -> int:
    """A fixed scramble of the item's number, which keeps the tree shallow whatever the keys."""
    mixed = (int(item) + 1) * 1597334677 & 0x7FFFFFFF
    mixed = (mixed ^ mixed >> 15) * 1935289751 & 0x7FFFFFFF
    return mixed ^ mixed >> 13


@jit
def _replace(places: Table[Place], line: Line, old: int, new: int) -> None:
    above = places[old].parent
    if new != NONE:
        places[new].parent = above
    if above == NONE:
        line.root = new
    elif places[above].left == old:
        places[above].left = new
    else:
        places[above].right = new


@jit
def _lift(places: Table[Place], line: Line, item: int) -> None:
    """Rotate an item above its parent."""
    place, above = places[item], places[item].parent
    _replace(places, line, above, item)
    if places[above].left == item:
        moved = places[above].left = place.right
        place.right = above
    else:
        moved = places[above].right = place.left
        place.left = above
    places[above].parent = item
    if moved != NONE:
        places[moved].parent = above
