//! The interface that forests and boosted trees have in common.

use crate::model::TreeEnsemble;
use crate::util::{Result, ensure};

/// A fitted model that consists of trees. The functions in [`explain`](crate::explain) accept any.
pub trait TreeModel: Sync {
    /// The trees and the description of their training data.
    fn ensemble(&self) -> &TreeEnsemble;

    /// The number of columns in a prediction.
    fn output_count(&self) -> usize;

    /// Whether a prediction is the mean of the leaf vectors that a row reaches. This holds for
    /// regression forests, classification forests and boosted trees.
    fn averages_leaves(&self) -> bool;
}

/// Returns the length of a leaf vector, or an error that names `operation` if the model does not
/// average its leaves.
pub(crate) fn require_averaged_leaves(model: &dyn TreeModel, operation: &str) -> Result<usize> {
    ensure!(
        model.averages_leaves(),
        "{operation} needs a regression or classification forest, whose prediction is the mean of \
         its trees' predictions"
    );
    Ok(model.output_count())
}
