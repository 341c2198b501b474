//! The training rows: a table with optional weights and clusters.

use std::sync::OnceLock;

use ndarray::ArrayView1;

use super::fingerprint::Fingerprint;
use super::rank_cache::RankCache;
use super::ranks::Ranks;
use super::table::{MAX_COLUMNS, MAX_ROWS, Table};
use crate::util::{ExecutionContext, Result, check_memory, ensure};

/// The training rows: their features, and optionally weights and clusters. It can be reused by many
/// fits, which then rank the features only once.
#[derive(Clone)]
pub struct Dataset<'a> {
    pub(crate) table: Table<'a>,
    /// Divided by their maximum, so that no result depends on the scale of the weights.
    pub(crate) weights: Option<Vec<f64>>,
    pub(crate) clusters: Option<Vec<u32>>,
    /// Whether the clusters are groups of duplicate rows.
    pub(crate) clusters_are_duplicates: bool,
    /// Filled by the first fit.
    fingerprint: OnceLock<Fingerprint>,
    /// Filled by the first fit that needs ranks.
    rank_cache: RankCache,
}

impl<'a> Dataset<'a> {
    /// Creates a data set whose rows have equal weights and are sampled independently.
    pub fn new(table: impl Into<Table<'a>>) -> Result<Self> {
        let table = table.into();
        let (rows, columns) = (table.row_count(), table.column_count());
        ensure!((1..=MAX_ROWS).contains(&rows), "X must have 1 to {MAX_ROWS} rows, not {rows}");
        ensure!(
            (1..=MAX_COLUMNS).contains(&columns),
            "X must have 1 to {MAX_COLUMNS} columns, not {columns}"
        );
        // The weights, clusters, targets and sampling units are each copied once or twice.
        check_memory("the training rows", &[rows, 64])?;
        Ok(Self {
            table,
            weights: None,
            clusters: None,
            clusters_are_duplicates: false,
            fingerprint: OnceLock::new(),
            rank_cache: RankCache::default(),
        })
    }

    /// Uses a cache in common with other data sets on the same table, so that it is ranked only
    /// once.
    #[must_use]
    pub fn with_rank_cache(self, cache: &RankCache) -> Self {
        Self { rank_cache: cache.clone(), ..self }
    }

    /// Sets the sample weights, which apply to split gains, to leaf values and, with
    /// [`weighted_sampling`](crate::ForestParams::weighted_sampling), to sampling. A row of weight 0 is
    /// ignored.
    pub fn with_weights(mut self, weights: ArrayView1<f64>) -> Result<Self> {
        self.check_row_count("sample_weight", weights.len())?;
        Self::check_weights(weights)?;
        let max_weight = weights.fold(0.0, |a: f64, &b| a.max(b));
        self.weights = Some(weights.iter().map(|w| w / max_weight).collect());
        Ok(self)
    }

    /// Fails unless the weights are finite, not negative, and not all zero.
    #[doc(hidden)]
    pub fn check_weights(weights: ArrayView1<f64>) -> Result<()> {
        ensure!(
            weights.iter().all(|w| w.is_finite() && *w >= 0.0),
            "sample_weight must be finite and not negative"
        );
        ensure!(weights.iter().any(|&w| w > 0.0), "sample_weight is zero for every row");
        Ok(())
    }

    /// Sets a cluster label for each row. The rows of a cluster are sampled and held out together.
    pub fn with_clusters(mut self, clusters: ArrayView1<u32>) -> Result<Self> {
        self.check_row_count("clusters", clusters.len())?;
        (self.clusters, self.clusters_are_duplicates) = (Some(clusters.to_vec()), false);
        Ok(self)
    }

    /// Clusters each row with its duplicates, from the labels that
    /// [`find_duplicate_rows`](crate::find_duplicate_rows) returned. A row with many duplicates is
    /// sampled like a row with a large weight.
    pub fn with_duplicate_rows(self, labels: ArrayView1<u32>) -> Result<Self> {
        Ok(Self { clusters_are_duplicates: true, ..self.with_clusters(labels)? })
    }

    /// Fails unless the argument called `name`, which has `row_count` rows, matches the table.
    pub(crate) fn check_row_count(&self, name: &str, row_count: usize) -> Result<()> {
        let rows = self.table.row_count();
        ensure!(row_count == rows, "{name} has {row_count} rows, but X has {rows}");
        Ok(())
    }

    pub(crate) fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    pub(crate) fn get_or_compute_ranks(&self, context: &ExecutionContext) -> Result<&Ranks> {
        self.rank_cache
            .get_or_compute((&self.table, self.get_or_compute_fingerprint(context)?), context)
    }

    pub(crate) fn get_or_compute_fingerprint(
        &self,
        context: &ExecutionContext,
    ) -> Result<Fingerprint> {
        // Hashing runs on the thread pool, so doing it within `get_or_init` could deadlock.
        let cached = self.fingerprint.get().copied();
        let fingerprint = cached.map_or_else(|| Fingerprint::compute(&self.table, context), Ok)?;
        Ok(*self.fingerprint.get_or_init(|| fingerprint))
    }
}
