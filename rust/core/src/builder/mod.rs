//! Building the structure of one tree, for any criterion.
//!
//! [`TreeBuilder::build`] runs these steps:
//!
//! 1. [`category_order`] orders the categories of each categorical feature for this tree.
//! 2. [`grower`] splits nodes, in the order of the [`expand_queue`], until a stopping rule holds.
//!    In a large table, [`compaction`] keeps the data of each subtree in the cache.
//! 3. [`numbering`] converts the splits to the arrays of a [`TreeTopology`].
//! 4. [`pruning`] applies `ccp_alpha`.
//!
//! The caller then computes the leaf values, which [`monotonic`] clips if there are constraints.

mod category_order;
mod compaction;
mod expand_queue;
mod grower;
mod monotonic;
mod numbering;
mod pruning;
mod topology;
mod tree_builder;

pub(crate) use monotonic::MonotonicTarget;
pub use pruning::compute_pruning_alphas;
pub(crate) use topology::TreeTopology;
pub(crate) use tree_builder::TreeBuilder;
