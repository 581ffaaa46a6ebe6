"""The reference programs. Each public function is submitted under the name ENTRY, and becomes a row of the board."""

import bisect
import collections
import itertools
import math

import numpy as np
from scipy.spatial import KDTree, distance

ENTRY = "count_near"


def loops_with_products(points, radius):
    rows, limit = points.tolist(), radius * radius
    return [sum(1 for a, b in rows if (x - a) * (x - a) + (y - b) * (y - b) <= limit) - 1 for x, y in rows]


def loops_with_dist(points, radius):
    rows = list(map(tuple, points.astype(float).tolist()))
    return [sum(1 for other in rows if math.dist(row, other) <= radius) - 1 for row in rows]


def loops_over_pairs(points, radius):
    counts = [0] * len(points)
    for (i, (x, y)), (j, (a, b)) in itertools.combinations(enumerate(points.tolist()), 2):
        if (x - a) ** 2 + (y - b) ** 2 <= radius**2:
            counts[i] += 1
            counts[j] += 1
    return counts


def loops_with_box_test(points, radius):
    rows, limit, counts = points.tolist(), radius * radius, []
    for x, y in rows:
        low, high = x - radius, x + radius
        counts.append(
            sum(1 for a, b in rows if low <= a <= high and (x - a) ** 2 + (y - b) ** 2 <= limit) - 1
        )
    return counts


def python_sweep(points, radius):
    ordered, limit, counts = sorted(points.tolist()), radius * radius, []
    xs = [x for x, _ in ordered]
    for x, y in points.tolist():
        strip = ordered[bisect.bisect_left(xs, x - radius) : bisect.bisect_right(xs, x + radius)]
        counts.append(sum(1 for a, b in strip if (x - a) ** 2 + (y - b) ** 2 <= limit) - 1)
    return counts


def python_grid(points, radius):
    cells, limit, counts = collections.defaultdict(list), radius * radius, []
    for x, y in points.tolist():
        cells[x // radius, y // radius].append((x, y))
    for x, y in points.tolist():
        around = [cells.get((x // radius + i, y // radius + j), ()) for i in (-1, 0, 1) for j in (-1, 0, 1)]
        counts.append(sum(1 for cell in around for a, b in cell if (x - a) ** 2 + (y - b) ** 2 <= limit) - 1)
    return counts


def numpy_norm_by_row(points, radius):
    return [np.count_nonzero(np.linalg.norm(points - row, axis=1) <= radius) - 1 for row in points]


def numpy_columns_by_row(points, radius):
    xs, ys = np.ascontiguousarray(points.T, dtype=np.int32)
    return [np.count_nonzero((xs - x) ** 2 + (ys - y) ** 2 <= radius**2) - 1 for x, y in points.tolist()]


def numpy_broadcast(points, radius):
    return (((points[:, None] - points) ** 2).sum(axis=2) <= radius**2).sum(axis=1) - 1


def numpy_einsum(points, radius):
    gaps = points[:, None] - points
    return (np.einsum("ijk,ijk->ij", gaps, gaps) <= radius**2).sum(axis=1) - 1


def numpy_outer(points, radius):
    return _counted(points, points, radius)


def numpy_outer_int32(points, radius):
    small = points.astype(np.int32)
    return _counted(small, small, radius)


def numpy_blocks(points, radius):
    small = np.asfortranarray(points, dtype=np.int32)
    return np.concatenate([_counted(small[at : at + 32], small, radius) for at in range(0, len(small), 32)])


def numpy_matrix_product(points, radius):
    real = points.astype(float)
    squares = (real**2).sum(axis=1)
    return (squares[:, None] + squares - 2 * real @ real.T <= radius**2).sum(axis=1) - 1


def numpy_sweep(points, radius):
    order = np.argsort(points[:, 0])
    ordered, counts = np.asfortranarray(points[order], dtype=np.int32), np.empty(len(points), int)
    for at in range(0, len(points), 64):
        block = ordered[at : at + 64]
        low, high = np.searchsorted(ordered[:, 0], [block[0, 0] - radius, block[-1, 0] + radius + 1])
        counts[order[at : at + 64]] = _counted(block, ordered[low:high], radius)
    return counts


def scipy_cdist(points, radius):
    return (distance.cdist(points, points, "sqeuclidean") <= radius**2).sum(axis=1) - 1


def scipy_pdist(points, radius):
    return distance.squareform(distance.pdist(points, "sqeuclidean") <= radius**2).sum(axis=1)


def tree_query_by_row(points, radius):
    tree = KDTree(points)
    return [len(tree.query_ball_point(row, _safely(radius))) - 1 for row in points]


def tree_lists(points, radius):
    tree = KDTree(points)
    return [len(near) - 1 for near in tree.query_ball_tree(tree, _safely(radius))]


def tree_lengths(points, radius):
    return KDTree(points).query_ball_point(points, _safely(radius), return_length=True) - 1


def tree_pairs(points, radius):
    pairs = KDTree(points, balanced_tree=False).query_pairs(_safely(radius), output_type="ndarray")
    return np.bincount(pairs.ravel(), minlength=len(points))


def _counted(rows, others, radius):
    across, down = (np.subtract.outer(rows[:, axis], others[:, axis]) for axis in (0, 1))
    return np.count_nonzero(across * across + down * down <= radius**2, axis=1) - 1


def _safely(radius):
    """Squared distances are whole numbers, so rounding cannot move one across this."""
    return math.sqrt(radius**2 + 0.5)
