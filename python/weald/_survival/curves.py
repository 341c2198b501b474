"""Predicted curves, as a result that prints and plots."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from weald._survival.outcomes import convert_times
from weald._utils.plotting import PlotAxes, add_legend, get_axes
from weald._utils.results import Result
from weald._utils.typing import Array, FloatArray

#: The name of each curve in the core, and its title.
CURVE_TITLES = {
    "survival": "Survival probability",
    "cumulative_hazard": "Cumulative hazard",
    "restricted_mean": "Restricted mean survival time",
    "incidence": "Cumulative incidence",
}
#: With more rows than colors, a plot has no legend of rows and no intervals.
_MAX_LABELED_ROWS = 10
_MAX_PLOTTED_ROWS = 200
_LINE_STYLES = ["-", "--", ":", "-."]


class SurvivalCurves(Result):
    """A function of time for each row, and for the incidence also for each cause."""

    #: "survival", "cumulative_hazard", "restricted_mean" or "incidence".
    curve: str
    #: The times at which the curves were evaluated.
    times: Array
    #: The curves, by row and time. The incidence has a last axis for ``causes``.
    values: FloatArray
    #: The standard error of each value, or None if no ``level`` was requested.
    std_error: FloatArray | None
    #: The confidence level of `lower` and `upper`, or None.
    level: float | None
    #: The code of each cause for the incidence, and otherwise None.
    causes: Array | None

    @property
    def lower(self) -> FloatArray | None:
        """The lower bound of each pointwise confidence interval, or None."""
        return self._compute_bounds(-1)

    @property
    def upper(self) -> FloatArray | None:
        """The upper bound of each pointwise confidence interval, or None."""
        return self._compute_bounds(1)

    def plot(self, ax: PlotAxes | None = None, labels: Any = None) -> PlotAxes:
        """Plot the curves of up to 200 evenly spaced rows.

        With up to 10 rows, each has a color, its confidence band, and an entry in the legend, which
        ``labels`` names. Otherwise each cause has a color.
        """
        row_count, cause_count = len(self.values), 1 if self.causes is None else len(self.causes)
        labels = [f"Row {row}" for row in range(row_count)] if labels is None else list(labels)
        if len(labels) != row_count:
            raise ValueError(f"labels has {len(labels)} entries, but there are {row_count} rows")
        ax, is_labeled = get_axes(ax), row_count <= _MAX_LABELED_ROWS
        times, order = np.unique(convert_times(self.times), return_index=True)
        is_step = self.curve != "restricted_mean"
        bounds: list[Any] = [] if self.level is None or not is_labeled else [self.lower, self.upper]
        series = [np.atleast_3d(each) for each in (self.values, *bounds)]
        legend = {}
        for row in range(0, row_count, -(-row_count // _MAX_PLOTTED_ROWS) or 1):
            for cause in range(cause_count):
                values, *band = (each[row, order, cause] for each in series)
                style: dict[str, Any] = {"color": f"C{cause}", "linewidth": 0.6, "alpha": 0.4}
                if is_labeled:
                    style = {"color": f"C{row}", "linestyle": _LINE_STYLES[cause % 4]}
                drawstyle = "steps-post" if is_step else "default"
                (line,) = ax.plot(times, values, drawstyle=drawstyle, **style)
                if band:
                    step: Any = "post" if is_step else None
                    fill = {"step": step, "color": f"C{row}", "alpha": 0.15, "linewidth": 0}
                    ax.fill_between(times, band[0], band[1], **fill)
                names = [str(labels[row])] * is_labeled
                if self.causes is not None and cause_count > 1:
                    names.append(f"cause {self.causes[cause]}")
                legend[row * is_labeled, cause] = line, ", ".join(names)
        if entries := [entry for entry in legend.values() if entry[1]]:
            lines, names = map(list, zip(*entries, strict=True))
            add_legend(ax, lines, names, outside=len(entries) > 6)
        unit = " (days)" if self.times.dtype.kind == "m" else ""
        ax.set(xlabel=f"Time{unit}", ylabel=self._get_heading(), xlim=(0, None), ylim=(0, None))
        return ax

    def _compute_bounds(self, sign: int) -> FloatArray | None:
        if self.std_error is None or self.level is None:
            return None
        limits: dict[str, Any] = {
            "cumulative_hazard": np.inf,
            "restricted_mean": convert_times(self.times),
        }
        margins = sign * ndtri((1 + self.level) / 2) * self.std_error
        return np.clip(self.values + margins, 0, limits.get(self.curve, 1))

    def _get_heading(self) -> str:
        is_in_days = self.curve == "restricted_mean" and self.times.dtype.kind == "m"
        return CURVE_TITLES[self.curve] + " (days)" * is_in_days

    def _get_columns(self) -> dict[str, Any]:
        rows, times = np.arange(len(self.values)), convert_times(self.times)
        axes = {"row": rows, "days" if self.times.dtype.kind == "m" else "time": times}
        axes |= {} if self.causes is None else {"cause": self.causes}
        grids = np.meshgrid(*axes.values(), indexing="ij")
        columns = dict(zip(axes, grids, strict=True)) | {self.curve: self.values}
        columns |= {name: getattr(self, name) for name in ("std_error", "lower", "upper")}
        return {name: column.ravel() for name, column in columns.items() if column is not None}
