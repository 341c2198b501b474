//! The output of the tree builder.

use crate::data::LeafRows;
use crate::model::{CategoryOrder, Split};

/// The structure of a tree, before its leaf values are computed.
pub(crate) struct TreeTopology {
    /// The internal nodes, numbered as [`Split`] describes.
    pub splits: Vec<Split>,
    pub category_order: CategoryOrder,
    /// The gain of each of `splits`.
    pub gains: Vec<f64>,
    /// The training rows in each leaf.
    pub leaf_rows: LeafRows,
    /// `(feature, count)` for each feature that has splits between values that are equal as `f32`.
    pub float32_ties: Vec<(u32, u32)>,
}
