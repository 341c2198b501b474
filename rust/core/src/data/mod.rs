//! Input data: borrowed feature tables, data sets for training, feature ranks and validated
//! targets.

mod dataset;
mod duplicates;
mod event_times;
mod fingerprint;
mod packed;
mod rank_cache;
mod ranker;
mod ranks;
mod rows;
mod sparse;
mod table;
mod targets;
mod value_hasher;

pub use dataset::Dataset;
pub use duplicates::find_duplicate_rows;
pub use event_times::MAX_CAUSES;
pub(crate) use event_times::{EventTimes, KeyLayout, TimeGrid};
pub(crate) use fingerprint::Fingerprint;
pub(crate) use packed::{PackedRanks, RankRange};
pub use rank_cache::RankCache;
pub(crate) use ranker::{MISSING_RANK, Ranker};
pub(crate) use ranks::Ranks;
pub(crate) use rows::{LeafRows, PaddedRows, RowRange, select_rows};
pub(crate) use sparse::SparseRanks;
pub use sparse::SparseRows;
pub use table::{Block, MAX_COLUMNS, MAX_ROWS, Table};
pub(crate) use table::{Column, View};
pub(crate) use targets::{ClassLabels, Outcomes};
pub use targets::{MAX_CLASSES, MAX_OUTCOME};
