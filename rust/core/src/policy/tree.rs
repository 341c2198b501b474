//! A fitted policy tree.

use ndarray::Array2;

use crate::data::Table;
use crate::util::{Result, check_memory, ensure};

/// The rule of an internal node. Its left child is the next node.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicySplit {
    /// The index of the feature.
    pub feature: usize,
    /// Values up to and including the threshold go left.
    pub threshold: f64,
    /// For a categorical feature, the value that is compared for each category: 0 or 1, or NaN if
    /// the node has no training rows of it. It is empty for a numeric feature.
    pub category_values: Vec<f64>,
    /// Whether missing values go right.
    pub missing_right: bool,
    /// The index of the right child.
    pub right: usize,
}

impl PolicySplit {
    pub(super) fn sends_right(&self, mut value: f64) -> bool {
        if !self.category_values.is_empty() && !value.is_nan() {
            value = self.category_values.get(value as usize).copied().unwrap_or(f64::NAN);
        }
        value > self.threshold || (value.is_nan() && self.missing_right)
    }
}

/// A node of a [`PolicyTree`].
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyNode {
    /// `None` for a leaf.
    pub split: Option<PolicySplit>,
    /// The total weight of its training rows, on a scale where the heaviest row is 1.
    pub weight: f64,
    /// The mean reward of each action. The node chooses the first action that has the highest.
    pub rewards: Vec<f64>,
}

/// A tree that assigns an action to each row. Create one with [`PolicyTree::fit`].
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyTree {
    nodes: Vec<PolicyNode>,
    feature_count: usize,
    is_optimal: bool,
}

impl PolicyTree {
    /// Fails unless `nodes` are a complete tree in preorder.
    pub(crate) fn new(
        nodes: Vec<PolicyNode>,
        feature_count: usize,
        is_optimal: bool,
    ) -> Result<Self> {
        let action_count = nodes.first().map_or(0, |root| root.rewards.len());
        let (mut pending, mut is_valid) = (vec![0], action_count > 0);
        for (index, node) in nodes.iter().enumerate() {
            is_valid &= pending.pop() == Some(index) && node.rewards.len() == action_count;
            if let Some(split) = &node.split {
                is_valid &= split.feature < feature_count;
                pending.extend([split.right, index + 1]);
            }
        }
        ensure!(is_valid && pending.is_empty(), "the nodes do not form a policy tree");
        Ok(Self { nodes, feature_count, is_optimal })
    }

    /// The nodes in preorder.
    pub fn nodes(&self) -> &[PolicyNode] {
        &self.nodes
    }

    /// The number of columns of the training table.
    pub fn feature_count(&self) -> usize {
        self.feature_count
    }

    /// The number of actions.
    pub fn action_count(&self) -> usize {
        self.nodes[0].rewards.len()
    }

    /// Whether the search covered every tree within `max_depth` and `min_samples_leaf`.
    pub fn is_optimal(&self) -> bool {
        self.is_optimal
    }

    /// Returns the index in [`Self::nodes`] of each row's leaf.
    pub fn find_leaves(&self, table: &Table) -> Result<Vec<usize>> {
        let (column_count, columns) = (table.column_count(), table.columns());
        ensure!(
            column_count == self.feature_count,
            "X has {column_count} features, but the model was fitted on {}",
            self.feature_count
        );
        check_memory("the result", &[table.row_count(), 8])?;
        let find_leaf = |row| {
            let mut index = 0;
            while let Some(split) = &self.nodes[index].split {
                let is_right = split.sends_right(columns[split.feature].value(row));
                index = if is_right { split.right } else { index + 1 };
            }
            index
        };
        Ok((0..table.row_count()).map(find_leaf).collect())
    }

    /// Returns the [`rewards`](PolicyNode::rewards) of each row's leaf.
    pub fn predict(&self, table: &Table) -> Result<Array2<f64>> {
        let (leaves, shape) = (self.find_leaves(table)?, (table.row_count(), self.action_count()));
        check_memory("the result", &[shape.0, shape.1, 8])?;
        Ok(Array2::from_shape_fn(shape, |(row, action)| self.nodes[leaves[row]].rewards[action]))
    }
}
