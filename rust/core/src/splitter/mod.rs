//! The search for the best split of one node.
//!
//! The search is exact: it finds the split that sorting each sampled feature would find, or one whose
//! gain is within a relative 1e-6 of it. It gets there at about the cost of a histogram method, by
//! sorting only the rows of those bins that an upper bound on the gain cannot exclude. It is generic
//! over the [`Accumulator`](crate::criterion::Accumulator) that it sums in.
//!
//! # Glossary
//!
//! | Term | Meaning |
//! |---|---|
//! | Row statistics, channel | The numbers that are summed over rows, and one such number. See [`crate::criterion`]. |
//! | Position, chunk | The index of a row within its node, and eight consecutive positions. |
//! | Candidate feature | A sampled feature, with a direction for its missing values. A feature that has missing values gives two candidates, so the kernels need no logic for them. |
//! | Key | An integer that orders the node's rows by a candidate feature: the rank of the value, the index of the category in the tree's category order or, for extra-trees, the side of a random threshold. |
//! | Batch, slot | The candidate features that are searched together, and the index of one of them. |
//! | Block | Eight splits, which are scored together in the lanes of a vector. |
//! | Coarse bin | A histogram bin that may hold several distinct keys. |
//!
//! # The search in one node
//!
//! [`NodeSplitter::split_node`] runs these steps, in `i32` if it can, and again in `f64` if the best
//! gain is too small for that precision:
//!
//! 1. The criterion writes the row statistics.
//! 2. [`feature_sampler`] draws `max_features` features without replacement.
//! 3. [`feature_reader`] gathers their keys into a [`feature_batch`], or [`sparse`] does for a
//!    sparse table.
//! 4. [`search`] chooses a kernel for each feature, which writes its splits to [`blocks`]:
//!    [`pairwise`] if it has few thresholds, and otherwise [`histogram`] and then [`bin_search`].
//!    Extra-trees use [`random`], and a sparse table [`sparse_search`].
//!    Absolute error and very many classes use [`sorted_scan`].
//! 5. [`scoring`] computes the gains, checks the constraints and keeps the best split.
//! 6. [`partition`] moves the rows of the left child before those of the right child.
//! 7. [`TrainingFeatures::record_split`] writes a [`SplitRecord`], from which [`threshold`]
//!    computes the threshold once the tree is complete.
//!
//! For the common criteria on a dense table, [`packed_search`] replaces steps 1 to 5 in all but the
//! largest nodes. Its SIMD lanes are features: [`group_keys`] reads four at a time, and
//! [`group_search`] passes them to one of the [`group_kernels`]. A node of three or four rows looks
//! up its gains in [`subsets`], and a node of two rows takes the first feature that varies.
//!
//! # Ties
//!
//! Gains within the accumulator's relative tolerance of each other are tied. A tie goes to the
//! candidate feature that was drawn first, and then to the lowest key. The order of the columns
//! therefore never decides between equally good splits, and rounding error rarely does.

mod bin_search;
mod blocks;
mod context;
mod feature_batch;
mod feature_reader;
mod feature_sampler;
mod features;
mod group_kernels;
mod group_keys;
mod group_search;
mod histogram;
mod monotonic;
mod node_splitter;
mod packed_search;
mod pairwise;
mod partition;
mod random;
mod scoring;
mod search;
mod sorted_scan;
mod sorting_network;
mod sparse;
mod sparse_search;
mod split;
mod subsets;
mod threshold;

pub(crate) use context::{SplitContext, TreeContext};
pub(crate) use features::TrainingFeatures;
pub(crate) use monotonic::{MonotonicBounds, MonotonicConstraint};
pub(crate) use node_splitter::NodeSplitter;
pub(crate) use split::{GAIN_TOLERANCE, SplitRecord};
pub(crate) use threshold::{align_to_float32, compute_midpoint};
