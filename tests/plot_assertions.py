"""Assertions on the data that matplotlib axes display."""

import numpy as np
from matplotlib.collections import PolyCollection


def render_plot(result, **options):
    """Plot and render ``result``. Rendering raises if a label is parsed as invalid mathtext."""
    ax = result.plot(**options)
    ax.figure.canvas.draw()
    return ax


def get_y_tick_labels(ax):
    """Return the labels as they are displayed, without the escapes of dollar signs."""
    return [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()]


def assert_has_line(ax, x, y):
    """Assert that one line, or one series of markers, has exactly the points ``(x, y)``."""
    expected = np.column_stack([x, y])
    lines = [line.get_xydata() for line in ax.lines]
    assert any(
        points.shape == expected.shape and np.allclose(points, expected, rtol=1e-9, atol=1e-12)
        for points in lines
    )


def assert_has_band(ax, x, lower, upper):
    """Assert that one filled region has exactly the vertices ``(x, lower)`` and ``(x, upper)``."""
    expected = np.column_stack([np.r_[x, x], np.r_[lower, upper]])

    def has_expected_vertices(path):
        is_match = np.isclose(path.vertices[:, None], expected, rtol=1e-9, atol=1e-12).all(axis=2)
        return is_match.any(axis=0).all() and is_match.any(axis=1).all()

    bands = [band for band in ax.collections if isinstance(band, PolyCollection)]
    assert any(has_expected_vertices(path) for band in bands for path in band.get_paths())


def assert_has_intervals(ax, lower, upper):
    """Assert that the horizontal segment at height ``i`` spans ``lower[i]`` to ``upper[i]``."""
    (intervals,) = ax.collections
    expected = [
        [(low, i), (high, i)] for i, (low, high) in enumerate(zip(lower, upper, strict=True))
    ]
    np.testing.assert_allclose(intervals.get_segments(), expected)
