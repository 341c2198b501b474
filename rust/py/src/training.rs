//! A view of Python's `TrainingSet`.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use weald::{Dataset, MaxFeatures};

use crate::error::convert_error;
use crate::input::{Features, read_params};

/// Lets all fits on one table share its ranks.
#[pyclass(frozen, module = "weald._core")]
pub struct RankCache(weald::RankCache);

#[pymethods]
impl RankCache {
    #[new]
    fn new() -> Self {
        Self(weald::RankCache::default())
    }

    fn create_successor(&self) -> Self {
        Self(self.0.create_successor())
    }

    /// A pickle is an empty cache, which the receiving process fills.
    fn __getnewargs__(slf: Bound<'_, Self>) -> Bound<'_, PyTuple> {
        PyTuple::empty(slf.py())
    }
}

#[derive(FromPyObject)]
pub struct TrainingSet<'py> {
    features: Features<'py>,
    categories: Vec<(usize, usize)>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    clusters: Option<PyReadonlyArray1<'py, u32>>,
    duplicate_count: usize,
    ranks: Bound<'py, RankCache>,
    pub template: Option<Bound<'py, PyAny>>,
}

impl TrainingSet<'_> {
    /// Returns a function that builds the data set. That reads every value, so it should run
    /// without the GIL.
    pub fn prepare_dataset<'a>(
        &'a self,
    ) -> PyResult<impl FnOnce() -> weald::Result<Dataset<'a>> + Send> {
        let (mut table, categories, ranks) =
            (self.features.to_table()?, &self.categories, &self.ranks.get().0);
        let weights = self.weights.as_ref().map(PyReadonlyArray1::as_array);
        let clusters = self.clusters.as_ref().map(PyReadonlyArray1::as_array);
        let has_duplicates = self.duplicate_count > 0;
        Ok(move || {
            for &(column, category_count) in categories {
                table = table.with_categories(column, category_count)?;
            }
            let mut data = Dataset::new(table)?.with_rank_cache(ranks);
            if let Some(weights) = weights {
                data = data.with_weights(weights)?;
            }
            match clusters {
                Some(labels) if has_duplicates => data.with_duplicate_rows(labels),
                Some(labels) => data.with_clusters(labels),
                None => Ok(data),
            }
        })
    }
}

/// Returns the number of candidate features at each node, or its mean if it is random.
#[pyfunction]
pub fn count_max_features(max_features: &Bound<PyAny>, feature_count: usize) -> PyResult<usize> {
    Ok(read_params::<MaxFeatures>(max_features)?.resolve_count(feature_count))
}

#[pyfunction]
pub fn derive_tree_seed(forest_seed: u64, tree_index: usize) -> u64 {
    weald::derive_tree_seed(forest_seed, tree_index)
}

#[pyfunction]
pub fn read_monotonic_directions(
    directions: Vec<f64>,
    feature_count: usize,
    unordered_columns: Vec<(usize, String)>,
) -> PyResult<Vec<i8>> {
    weald::read_monotonic_directions(&directions, feature_count, unordered_columns)
        .map_err(convert_error)
}
