def count_near(points, radius):
    """For each point, how many others lie at most `radius` away."""
    rows = points.tolist()
    counts = []
    for x, y in rows:
        count = -1
        for other_x, other_y in rows:
            if (x - other_x) ** 2 + (y - other_y) ** 2 <= radius**2:
                count += 1
        counts.append(count)
    return counts
