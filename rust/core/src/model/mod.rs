//! Fitted trees and collections of them. Nothing here depends on how they were trained, or on what
//! their leaf values mean.

mod categories;
mod ensemble;
mod importance;
mod key;
mod leaf_assignments;
mod leaves;
mod nodes;
mod split;
mod split_array;
mod tree;

pub(crate) use categories::{CategoricalFeatures, CategoryOrder, CategorySlots, encode_position};
pub use ensemble::TreeEnsemble;
pub use importance::Importance;
pub(crate) use importance::TreeImportance;
pub(crate) use key::{Key, find_upper_boundary};
pub(crate) use leaf_assignments::LeafAssignments;
pub(crate) use leaves::{LeafEntry, LeafWeights, Leaves};
pub use nodes::Node;
pub(crate) use split::{NodeRef, Split, iter_preorder};
pub(crate) use split_array::{SplitArray, SplitLanes};
pub use tree::Tree;
