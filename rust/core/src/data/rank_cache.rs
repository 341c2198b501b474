//! Keeping ranks between fits: those of a whole table, and those of its unchanged columns.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::fingerprint::Fingerprint;
use super::ranks::{RankedColumns, Ranks};
use super::table::Table;
use crate::util::{ExecutionContext, Result, ensure};

/// A cache of a table's ranks, for later data sets on the same values. Clones use the same cache.
#[derive(Clone, Default)]
pub struct RankCache {
    table: Arc<OnceLock<(Fingerprint, Ranks)>>,
    /// The columns of the table that was ranked last, in a chain of successors.
    columns: Option<Arc<Mutex<RankedColumns>>>,
}

impl RankCache {
    /// Returns an empty cache for another table. In a chain of successors, each dense table reuses
    /// the ranks of the columns that the previous successor's table had too, at any index.
    #[must_use]
    pub fn create_successor(&self) -> Self {
        Self { table: Arc::default(), columns: Some(self.columns.clone().unwrap_or_default()) }
    }

    pub(super) fn get_or_compute(
        &self,
        (table, fingerprint): (&Table, Fingerprint),
        context: &ExecutionContext,
    ) -> Result<&Ranks> {
        // Ranking runs on the thread pool, so holding a lock during it could deadlock.
        let (cached_fingerprint, ranks) = if let Some(cached) = self.table.get() {
            cached
        } else {
            let mut columns = self.lock_columns().map(|mut columns| std::mem::take(&mut *columns));
            let ranks = Ranks::new(table, columns.as_mut(), context)?;
            if let Some((mut stored, columns)) = self.lock_columns().zip(columns) {
                *stored = columns;
            }
            self.table.get_or_init(|| (fingerprint, ranks))
        };
        ensure!(*cached_fingerprint == fingerprint, "the rank cache belongs to a different table");
        Ok(ranks)
    }

    fn lock_columns(&self) -> Option<MutexGuard<'_, RankedColumns>> {
        Some(self.columns.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, array};

    use super::*;

    #[test]
    fn a_successor_ranks_only_the_changed_columns() {
        let rank_table = |cache: &RankCache, values: Array2<f64>| {
            let table = Table::from(values.view());
            let context = ExecutionContext::default();
            let key = (&table, Fingerprint::compute(&table, &context).unwrap());
            let ranks = cache.get_or_compute(key, &context).unwrap();
            let ranks = [0, 1].map(|column| ranks.as_dense().unwrap().read_ranks([0, 1], column));
            (ranks, cache.lock_columns().unwrap().clone())
        };
        let cache = RankCache::default().create_successor();
        let (_, old) = rank_table(&cache, array![[1.0, 4.0], [2.0, 3.0]]);
        let (ranks, new) = rank_table(&cache.create_successor(), array![[4.0, 5.0], [3.0, 5.0]]);
        assert_eq!(ranks, [[2, 1], [1, 1]]);
        let is_reused = |column| old.values().any(|other| Arc::ptr_eq(column, other));
        assert_eq!((new.len(), new.values().filter(|column| is_reused(column)).count()), (2, 1));
    }
}
