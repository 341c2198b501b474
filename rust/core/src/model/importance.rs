//! Feature importances, averaged over trees.

use ndarray::Array1;

/// One tree's (feature or group, importance) pairs. Repeated indices are summed.
pub(crate) type TreeImportance = Vec<(u32, f64)>;

/// The importance of each feature, or of each group of features.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Importance {
    /// The mean over the trees.
    pub values: Array1<f64>,
    /// The Monte Carlo standard error of that mean, which shrinks as trees are added.
    pub std_errors: Array1<f64>,
}

impl Importance {
    /// Averages the importances of `trees`, whose indices are less than `feature_count`.
    pub(crate) fn from_trees(
        trees: impl IntoIterator<Item = TreeImportance>,
        feature_count: usize,
    ) -> Self {
        let [mut sums, mut square_sums, mut tree_totals] =
            [0; 3].map(|_| Array1::<f64>::zeros(feature_count));
        let mut tree_count = 0.0;
        for pairs in trees {
            pairs.iter().for_each(|&(feature, value)| tree_totals[feature as usize] += value);
            for (feature, _) in pairs {
                let total = std::mem::take(&mut tree_totals[feature as usize]);
                sums[feature as usize] += total;
                square_sums[feature as usize] += total * total;
            }
            tree_count += 1.0;
        }
        let values = sums / f64::max(tree_count, 1.0);
        let variances =
            (square_sums / tree_count - &values * &values).mapv(|variance| variance.max(0.0));
        let to_std_error = |variance: f64| {
            if tree_count > 1.0 { (variance / (tree_count - 1.0)).sqrt() } else { f64::NAN }
        };
        Self { values, std_errors: variances.mapv(to_std_error) }
    }
}
