"""The table of a search's results."""

from collections import defaultdict
from typing import Any

import numpy as np

from weald._utils.plotting import PlotAxes, add_legend, create_row_axes, escape_label
from weald._utils.records import serializable
from weald._utils.results import Result, format_value
from weald._utils.typing import Array, FloatArray


@serializable
class SearchResults(Result):
    """An entry for each candidate, in the order of the grid. The table lists the best first."""

    #: The parameters of each candidate.
    params: list[dict[str, Any]]
    #: Its out-of-bag score. Higher is better.
    score: FloatArray
    #: Its out-of-bag RMSE, error rate or R-loss.
    error: FloatArray
    #: Its fit time in seconds.
    fit_time: FloatArray
    #: The name of the metric that was optimized.
    metric: str
    #: The values of that metric, with its usual sign.
    metric_values: FloatArray

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from weald 0.1.0 has no ``metric_values``."""
        vars(self).update({"metric_values": state["error"]} | state)

    def __len__(self) -> int:
        return len(self.params)

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]

    def plot(self, ax: PlotAxes | None = None) -> PlotAxes:
        """Plot the metric of all candidates, grouped by each value of each parameter."""
        groups: dict[str, list[int]] = defaultdict(list)
        for name in self._list_param_names():
            for index, params in enumerate(self.params):
                if name in params:
                    groups[f"{name} = {format_value(params[name])}"].append(index)
        ax, best = create_row_axes(ax, list(groups), False), self._sort_by_score()[0]
        values = self.metric_values
        for row, indices in enumerate(groups.values()):
            dots = ax.plot(values[indices], [row] * len(indices), "o", color="C0", alpha=0.4)
        rows = [row for row, indices in enumerate(groups.values()) if best in indices]
        stars = ax.plot([values[best]] * len(rows), rows, "*", color="C1", markersize=12)
        if groups:
            add_legend(ax, dots + stars, ["One setting", "The best"], outside=True)
        ax.locator_params(axis="x", nbins=5)
        ax.set_xlabel(f"Out-of-bag {escape_label(self.metric)}")
        return ax

    def _get_heading(self) -> str:
        return f"Searched by out-of-bag {self.metric}"

    def _list_param_names(self) -> list[str]:
        return list(dict.fromkeys(name for params in self.params for name in params))

    def _sort_by_score(self) -> Array:
        return np.argsort(-self.score, kind="stable")

    def _get_columns(self) -> dict[str, Any]:
        order, columns = self._sort_by_score(), dict[str, Any]()
        for name in self._list_param_names():
            values = [self.params[index].get(name) for index in order]
            # pandas would convert None to NaN, and the integers beside it to floats.
            columns[name] = np.fromiter(values, object) if None in values else values
        return columns | {name: self[name][order] for name in ("score", "error", "fit_time")}
