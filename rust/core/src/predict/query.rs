//! The input of a prediction.

use ndarray::{ArrayView1, ArrayView2};

use crate::data::{MAX_ROWS, Table};
use crate::model::TreeEnsemble;
use crate::traversal::Grid;
use crate::util::{ExecutionContext, Result, ensure};

const MAX_GRID_POINTS: usize = 1 << 24;

/// The rows to predict, and which trees predict each of them.
///
/// A query has one *result* for each row, or for each (row, point) pair if it is on a grid.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub(crate) table: &'a Table<'a>,
    pub(crate) mode: QueryMode<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum QueryMode<'a> {
    AllTrees,
    OutOfBag {
        /// Whether the rows' values may differ from those at training.
        allows_changes: bool,
    },
    Grid(Grid<'a>),
}

impl<'a> From<&'a Table<'a>> for Query<'a> {
    /// Every tree predicts every row.
    fn from(table: &'a Table<'a>) -> Self {
        Self { table, mode: QueryMode::AllTrees }
    }
}

impl<'a> Query<'a> {
    /// Predicts each training row from the trees whose samples exclude it. A row that is in every
    /// sample gets NaN.
    pub fn out_of_bag(training_table: &'a Table<'a>) -> Self {
        Self { table: training_table, mode: QueryMode::OutOfBag { allows_changes: false } }
    }

    /// Like [`Query::out_of_bag`], for training rows whose values have been changed. Only their
    /// number is checked.
    pub fn out_of_bag_with_changes(changed_table: &'a Table<'a>) -> Self {
        Self { table: changed_table, mode: QueryMode::OutOfBag { allows_changes: true } }
    }

    /// Predicts each row once for each row of `points`, whose values replace the row's `features`,
    /// as partial dependence requires. Results are ordered by row, then point.
    pub fn on_grid(
        table: &'a Table<'a>,
        features: &'a [usize],
        points: ArrayView2<'a, f64>,
    ) -> Result<Self> {
        ensure!(
            points.ncols() == features.len() && (1..=MAX_GRID_POINTS).contains(&points.nrows()),
            "the grid must have 1 to {MAX_GRID_POINTS} rows and {} columns, but its shape is {:?}",
            features.len(),
            points.dim()
        );
        let column_count = table.column_count();
        ensure!(
            features.iter().all(|&feature| feature < column_count),
            "the grid has the features {features:?}, but X has {column_count} columns"
        );
        Ok(Self { table, mode: QueryMode::Grid(Grid { features, points }) })
    }

    /// The rows to predict.
    pub fn table(&self) -> &'a Table<'a> {
        self.table
    }

    /// The number of results.
    pub fn result_count(&self) -> usize {
        self.table.row_count() * self.point_count()
    }

    /// The number of results for each row.
    pub(crate) fn point_count(&self) -> usize {
        if let QueryMode::Grid(grid) = &self.mode { grid.points.nrows() } else { 1 }
    }

    /// Returns the value of `feature` at each grid point, if the grid replaces that feature.
    pub(crate) fn get_grid_values(&self, feature: usize) -> Option<ArrayView1<'_, f64>> {
        let QueryMode::Grid(grid) = &self.mode else { return None };
        Some(grid.points.column(grid.features.iter().position(|&other| other == feature)?))
    }

    /// Whether every tree predicts every row once.
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.mode, QueryMode::AllTrees)
    }

    pub(crate) fn is_out_of_bag(&self) -> bool {
        matches!(self.mode, QueryMode::OutOfBag { .. })
    }

    /// Fails unless `ensemble` can predict these rows.
    pub(crate) fn validate(
        &self,
        ensemble: &TreeEnsemble,
        context: &ExecutionContext,
    ) -> Result<()> {
        let (row_count, column_count) = (self.table.row_count(), self.table.column_count());
        ensure!(
            column_count == ensemble.feature_count,
            "X has {column_count} features, but the model was fitted on {}",
            ensemble.feature_count
        );
        ensure!(row_count <= MAX_ROWS, "X must have at most {MAX_ROWS} rows, not {row_count}");
        ensure!(
            self.table.as_sparse().is_none() || ensemble.categorical_features.is_empty(),
            "a sparse X cannot have categorical columns"
        );
        match self.mode {
            QueryMode::OutOfBag { allows_changes: true } => ensemble.check_row_count(self.table),
            QueryMode::OutOfBag { .. } => ensemble.check_training_rows(self.table, context),
            _ => Ok(()),
        }
    }
}
