"""From links between rows to groups of rows."""

import numpy as np


def root(parent: np.ndarray, row: int) -> int:
    while (above := parent.item(row)) != row:
        parent[row] = row = parent.item(above)
    return row


def flatten(parent: np.ndarray) -> None:
    """Point every row straight at its root."""
    while ((above := parent[parent]) != parent).any():
        parent[:] = above


def connected(count: int, links: np.ndarray) -> np.ndarray:
    """For each row, the first row that a chain of links leads to."""
    parent = np.arange(count)
    while len(links := links[parent[links[:, 0]] != parent[links[:, 1]]]):
        roots = parent[links]
        np.minimum.at(parent, roots.max(axis=1), roots.min(axis=1))
        flatten(parent)
    return parent


def pieces(count: int, links: np.ndarray, size: int) -> np.ndarray:
    """Like `connected`, but cut into connected pieces of about `size` rows. Tiled windows give unbroken stretches."""
    neighbours: list[list[int]] = [[] for _ in range(count)]
    for one, other in links.tolist():
        neighbours[one].append(other)
        neighbours[other].append(one)
    parent, below = [-1] * count, [1] * count
    for start in range(count):
        if parent[start] >= 0:
            continue
        parent[start], tree = start, [start]
        for row in tree:
            for other in neighbours[row]:
                if parent[other] < 0:
                    parent[other] = row
                    tree.append(other)
        for row in reversed(tree[1:]):
            if below[row] >= size or below[parent[row]] + below[row] > 2 * size:
                parent[row] = row
            else:
                below[parent[row]] += below[row]
    piece = np.array(parent)
    flatten(piece)
    return piece
