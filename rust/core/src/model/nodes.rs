//! The public view of a tree, as a list of nodes.

use super::split::NodeRef;
use super::tree::Tree;

/// A node of a tree. Nodes are numbered in preorder, so a split's left child is the next node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Node {
    /// An internal node. Values up to and including the threshold go left. For a categorical
    /// feature, the value is the category's position in the tree's order, which
    /// [`list_category_positions`](crate::TreeEnsemble::list_category_positions) returns.
    Split {
        /// The index of the feature.
        feature: usize,
        /// The threshold. It is infinite if the split sends only missing values right.
        threshold: f64,
        /// Whether missing values go right.
        missing_right: bool,
        /// The index of the right child.
        right: usize,
    },
    /// A leaf, with its index among the leaves from left to right.
    Leaf(usize),
}

impl Tree {
    /// Returns the nodes in preorder.
    pub fn nodes(&self) -> Vec<Node> {
        let (mut nodes, mut open_splits) = (Vec::with_capacity(self.node_count()), vec![]);
        for (child, _) in self.iter_preorder() {
            // The node after a leaf is the right child of the deepest split that has none yet.
            let node_id = nodes.len();
            if let Some(Node::Leaf(_)) = nodes.last()
                && let Some(Node::Split { right, .. }) =
                    open_splits.pop().map(|parent: usize| &mut nodes[parent])
            {
                *right = node_id;
            }
            nodes.push(match child {
                NodeRef::Leaf(leaf) => Node::Leaf(leaf),
                NodeRef::Split(index) => {
                    let split = self.splits.get(index);
                    open_splits.push(node_id);
                    let (feature, missing_right) = (split.feature(), split.missing_right());
                    Node::Split { feature, threshold: split.threshold, missing_right, right: 0 }
                }
            });
        }
        nodes
    }
}
