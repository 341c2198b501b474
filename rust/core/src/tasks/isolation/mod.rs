//! Isolation forests (Liu, Ting and Zhou, 2008), which score anomalies without a target.
//!
//! The trees have their own builder, since nothing is searched, but they are ordinary regression
//! trees. A leaf holds its *relative path length*: its depth, plus the expected depth of the subtree
//! that its rows would need, divided by the expected depth in a tree of the whole sample. The
//! forest's prediction is therefore about 1 for an ordinary row, and lower for an anomaly.

mod builder;
mod categories;
mod sampling;

use std::sync::Arc;

use ndarray::Array1;
use serde::{Deserialize, Serialize};

use self::builder::IsolationTreeBuilder;
use self::categories::CategoryCounts;
use self::sampling::SubsetSampler;
pub use self::sampling::draw_features;
use crate::data::Dataset;
use crate::model::{CategoricalFeatures, TreeEnsemble};
use crate::params::{ForestParams, SampleSize};
use crate::predict::{Forest, MeanStrategy, Query};
use crate::sampling::Sampler;
use crate::util::{ExecutionContext, Result, Rng, SeedStream, check_memory, ensure};

/// The hyperparameters of an isolation forest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IsolationParams {
    /// The number of trees, including those before `first_tree`.
    pub n_estimators: usize,
    /// The index of the first tree to train. [`Forest::pool`] adds earlier trees.
    pub first_tree: usize,
    /// The number of clusters, or else rows, that each tree draws. Without replacement, it must not
    /// exceed their number.
    pub max_samples: usize,
    /// The number of features that each tree may split on, or `None` for all.
    pub max_features: Option<usize>,
    /// Whether to draw with replacement. Uneven weights, which are the relative probabilities of
    /// being drawn, imply it.
    pub bootstrap: bool,
    /// The random seed.
    pub seed: u64,
}

impl Default for IsolationParams {
    fn default() -> Self {
        Self {
            n_estimators: 100,
            first_tree: 0,
            max_samples: 256,
            max_features: None,
            bootstrap: false,
            seed: 0,
        }
    }
}

/// Fits an isolation forest. After a pass over the table, a tree's cost does not depend on the
/// number of rows. The forest has no out-of-bag rows.
pub fn fit_forest(
    data: &Dataset,
    params: &IsolationParams,
    context: &ExecutionContext,
) -> Result<Forest> {
    let IsolationParams { n_estimators, first_tree, bootstrap, seed, .. } = *params;
    let (table, max_samples) = (&data.table, SampleSize::Count(params.max_samples));
    let sampling_params = ForestParams {
        n_estimators,
        first_tree,
        bootstrap,
        max_samples,
        seed,
        ..ForestParams::single_tree()
    };
    sampling_params.validate()?;
    let sampler = Sampler::for_forest(data, &sampling_params, None)?;
    let (subsets, feature_count) = (SubsetSampler::new(&sampler), table.column_count());
    let max_features = params.max_features.unwrap_or(feature_count);
    ensure!(
        (1..=feature_count).contains(&max_features),
        "max_features must be 1 to {feature_count}, the number of features, not {max_features}"
    );
    let categories = CategoricalFeatures::new(table.categorical_columns());
    let (counts, columns) = (CategoryCounts::new(data, &categories), table.columns());
    let tree_count = n_estimators - first_tree;
    let trees = context.map(
        0..tree_count,
        || IsolationTreeBuilder::new(table, &columns, &categories, context),
        |builder, index| {
            let mut rng = Rng::new(SeedStream::TreeBuilding.derive_seed(seed, first_tree + index));
            let features = draw_features(seed, first_tree + index, feature_count, max_features);
            let order = counts.draw_order(&mut rng);
            let tree = builder.build(subsets.draw_rows(index), features, order, &mut rng)?;
            if index == 0 {
                check_memory(&format!("{tree_count} trees"), &[tree_count, tree.size_in_bytes()])?;
            }
            Ok(Arc::new(tree))
        },
    )?;
    let has_missing = table.find_columns_with_missing();
    let ensemble = TreeEnsemble {
        trees,
        feature_count,
        features_with_missing: (0..feature_count).filter(|&index| has_missing[index]).collect(),
        categorical_features: categories.clone(),
        sampler: sampler.clone(),
        // The samples are not those of `Sampler`, so nothing may derive out-of-bag rows from it.
        fingerprint: None,
    };
    Ok(Forest { ensemble, strategy: Arc::new(MeanStrategy { output_count: 1 }) })
}

/// Returns the anomaly score of each row, from 0 to 1. Scores above 0.5 indicate anomalies.
pub fn compute_anomaly_scores<'a>(
    forest: &Forest,
    query: impl Into<Query<'a>>,
    context: &ExecutionContext,
) -> Result<Array1<f64>> {
    Ok(forest.predict(query, context)?.column(0).mapv(|length| libm::exp2(-length)))
}

/// Returns the rows that each tree drew, for a forest that [`fit_forest`] returned.
pub fn list_samples(forest: &Forest) -> Vec<Vec<u32>> {
    let subsets = SubsetSampler::new(&forest.ensemble.sampler);
    (0..forest.ensemble.trees.len()).map(|index| subsets.draw_rows(index)).collect()
}
