//! Decision rules that maximise a sum of rewards: policy trees, and allocations under a budget.
//!
//! A [`PolicyTree`] is found by exhaustive search. [`builder`] splits each [`node`] at the root of
//! its best tree of depth 1, from [`stump`], or of depth 2, from [`root`]. The latter needs the
//! value of the best stump on every prefix of the rows, which [`sweep`] maintains with a
//! [`segment_tree`]. [`subset`] divides the categories of a feature between two actions.

mod builder;
mod node;
mod qini;
mod root;
mod segment_tree;
mod stump;
mod subset;
mod sweep;
mod tree;

pub use builder::PolicyParams;
pub use qini::QiniPath;
pub use tree::{PolicyNode, PolicySplit, PolicyTree};
