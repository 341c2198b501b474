//! The stored form of a [`PolicyTree`].

use serde::{Deserialize, Serialize};

use crate::policy::{PolicyNode, PolicySplit, PolicyTree};
use crate::util::Result;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredPolicyTree {
    feature_count: usize,
    is_optimal: bool,
    /// The split, weight and mean rewards of each node, in preorder.
    nodes: Vec<(Option<StoredPolicySplit>, f64, Vec<f64>)>,
}

#[derive(Serialize, Deserialize)]
struct StoredPolicySplit {
    feature: usize,
    threshold: f64,
    category_values: Vec<f64>,
    missing_right: bool,
    right: usize,
}

impl StoredPolicyTree {
    pub fn new(tree: &PolicyTree) -> Self {
        let store_split =
            |PolicySplit { feature, threshold, category_values, missing_right, right }| {
                StoredPolicySplit { feature, threshold, category_values, missing_right, right }
            };
        let store_node =
            |node: PolicyNode| (node.split.map(store_split), node.weight, node.rewards);
        let nodes = tree.nodes().iter().cloned().map(store_node).collect();
        Self { feature_count: tree.feature_count(), is_optimal: tree.is_optimal(), nodes }
    }

    pub fn restore(self) -> Result<PolicyTree> {
        let restore_split =
            |StoredPolicySplit { feature, threshold, category_values, missing_right, right }| {
                PolicySplit { feature, threshold, category_values, missing_right, right }
            };
        let nodes = self.nodes.into_iter().map(|(split, weight, rewards)| PolicyNode {
            split: split.map(restore_split),
            weight,
            rewards,
        });
        PolicyTree::new(nodes.collect(), self.feature_count, self.is_optimal)
    }
}
