//! A stacked ensemble: `link(intercept + scale × Σ weight × score)` over its members.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut1, Zip};

use super::calendar::{CalendarFeature, run_extended_query};
use super::linear::LinearSplineModel;
use crate::predict::BoostedTrees;
use crate::predict::TreeModel;
use crate::predict::{Forest, Query};
use crate::util::{ExecutionContext, Result, check_memory, ensure};

/// One model that an ensemble can contain. Clones share it.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant is named after its type")]
pub enum BaseLearner {
    Forest(Arc<Forest>),
    Boosted(Arc<BoostedTrees>),
    Linear(Arc<LinearSplineModel>),
}

impl BaseLearner {
    fn predict(&self, query: Query, context: &ExecutionContext) -> Result<Array2<f64>> {
        match self {
            Self::Forest(forest) => forest.predict(query, context),
            Self::Boosted(trees) => trees.predict(query, context),
            Self::Linear(model) => model.predict(query),
        }
    }

    /// Whether one is a clone of the other.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Forest(a), Self::Forest(b)) => Arc::ptr_eq(a, b),
            (Self::Boosted(a), Self::Boosted(b)) => Arc::ptr_eq(a, b),
            (Self::Linear(a), Self::Linear(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    fn count_outputs(&self) -> usize {
        match self {
            Self::Forest(forest) => forest.output_count(),
            Self::Boosted(trees) => trees.output_count(),
            Self::Linear(_) => 1,
        }
    }
}

/// A learner with its stacking weight.
#[derive(Clone, Debug)]
pub struct Member {
    /// A description for display.
    pub name: String,
    /// What computes the member's scores.
    pub learner: BaseLearner,
    /// The factor on those scores.
    pub weight: f64,
}

/// How the weighted sum of scores becomes a prediction.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Link {
    /// The sum is the prediction.
    Identity,
    /// The sum is clipped to each output's `[min, max]`.
    Clip(Vec<[f64; 2]>),
    /// The sums are the logarithms of the predictions.
    Log,
    /// The sums are the logits of class probabilities.
    Softmax,
    /// Like `Softmax`, but a forest's scores are the logarithms of its probabilities, after
    /// `smoothing` is spread over the classes. The classifiers in format 1 files have this link.
    #[allow(missing_docs, reason = "the field is described above")]
    GeometricMean { smoothing: f64 },
}

/// A weighted sum of learners, followed by a link function.
#[derive(Clone, Debug)]
pub struct StackedEnsemble {
    members: Vec<Member>,
    intercept: Array1<f64>,
    scale: Array1<f64>,
    link: Link,
    calendar_features: Vec<CalendarFeature>,
}

impl StackedEnsemble {
    /// `intercept` and `scale` have an entry for each output. There may be no members.
    pub fn new(
        members: Vec<Member>,
        intercept: Vec<f64>,
        scale: Vec<f64>,
        link: Link,
    ) -> Result<Self> {
        let count = intercept.len();
        let bound_count = if let Link::Clip(bounds) = &link { bounds.len() } else { count };
        ensure!(
            count > 0 && scale.len() == count && bound_count == count,
            "an ensemble needs an intercept, a scale and any bounds for each output"
        );
        ensure!(
            members.iter().all(|member| member.learner.count_outputs() == count),
            "each member of the ensemble must have {count} outputs"
        );
        let (intercept, scale) = (intercept.into(), scale.into());
        Ok(Self { members, intercept, scale, link, calendar_features: vec![] })
    }

    /// Makes the members read these features after the columns of a query.
    #[must_use]
    pub fn with_calendar_features(self, calendar_features: Vec<CalendarFeature>) -> Self {
        Self { calendar_features, ..self }
    }

    /// The features that the members read after the columns of a query.
    pub fn calendar_features(&self) -> &[CalendarFeature] {
        &self.calendar_features
    }

    /// The learners and their weights.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The constant that is added to each output.
    pub fn intercept(&self) -> &Array1<f64> {
        &self.intercept
    }

    /// The factor from the members' standardized scores to each output's units.
    pub fn scale(&self) -> &Array1<f64> {
        &self.scale
    }

    /// The link function.
    pub fn link(&self) -> &Link {
        &self.link
    }

    /// The number of trees in all members.
    pub fn count_trees(&self) -> usize {
        let count = |member: &Member| match &member.learner {
            BaseLearner::Forest(forest) => forest.ensemble().trees().len(),
            BaseLearner::Boosted(boosted) => boosted.ensemble().trees().len(),
            BaseLearner::Linear(_) => 0,
        };
        self.members.iter().map(count).sum()
    }

    /// Returns a row for each result of `query`, and a column for each output or class.
    pub fn predict(&self, query: Query, context: &ExecutionContext) -> Result<Array2<f64>> {
        let predictions = self.predict_members(query, context)?;
        let views: Vec<_> = predictions.iter().map(|values| values.view()).collect();
        self.combine_predictions(&views, query.result_count())
    }

    pub(super) fn predict_members(
        &self,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<Vec<Array2<f64>>> {
        run_extended_query(&self.calendar_features, query, |query| {
            self.members.iter().map(|member| member.learner.predict(query, context)).collect()
        })
    }

    /// Like [`Self::predict`], given each member's predictions for `row_count` rows.
    pub fn combine_predictions(
        &self,
        predictions: &[ArrayView2<f64>],
        row_count: usize,
    ) -> Result<Array2<f64>> {
        let shape = (row_count, self.intercept.len());
        ensure!(
            predictions.len() == self.members.len() && predictions.iter().all(|p| p.dim() == shape),
            "each member needs predictions of the shape {shape:?}"
        );
        check_memory("the result", &[shape.0, shape.1, size_of::<f64>()])?;
        let mut sums = Array2::<f64>::zeros(shape);
        for (Member { learner, weight, .. }, values) in self.members.iter().zip(predictions) {
            match (learner, &self.link) {
                (BaseLearner::Forest(_), &Link::GeometricMean { smoothing }) => {
                    sums.zip_mut_with(values, |sum, &probability| {
                        *sum += weight * libm::log(probability + smoothing / shape.1 as f64);
                    });
                }
                _ => sums.zip_mut_with(values, |sum, score| *sum += weight * score),
            }
        }
        Zip::from(&mut sums)
            .and_broadcast(&self.intercept)
            .and_broadcast(&self.scale)
            .for_each(|sum, intercept, scale| *sum = intercept + scale * *sum);
        self.apply_link(sums)
    }

    /// Converts weighted sums of scores, with the intercept and scale applied, to predictions.
    pub fn apply_link(&self, mut sums: Array2<f64>) -> Result<Array2<f64>> {
        let count = self.intercept.len();
        ensure!(sums.ncols() == count, "the scores must have {count} columns");
        match &self.link {
            Link::Identity => {}
            Link::Clip(bounds) => {
                for (mut column, &[min, max]) in sums.columns_mut().into_iter().zip(bounds) {
                    column.mapv_inplace(|sum| clip(sum, min, max));
                }
            }
            Link::Log => sums.mapv_inplace(|sum| clip(libm::exp(sum), f64::MIN_POSITIVE, f64::MAX)),
            Link::Softmax | Link::GeometricMean { .. } => {
                for row in sums.rows_mut() {
                    apply_softmax(row);
                }
            }
        }
        Ok(sums)
    }
}

/// Converts logits to probabilities, and returns `(max, total)`. The logarithm of the sum of their
/// exponentials is `max + ln(total)`.
pub(super) fn apply_softmax(mut logits: ArrayViewMut1<f64>) -> (f64, f64) {
    let max = logits.fold(f64::NEG_INFINITY, |max, &logit| max.max(logit));
    logits.mapv_inplace(|logit| libm::exp(logit - max));
    let total: f64 = logits.iter().sum();
    logits /= total;
    (max, total)
}

/// Like `f64::clamp`, but it does not panic on the bounds that a damaged file may have.
pub(super) fn clip(value: f64, min: f64, max: f64) -> f64 {
    if value.is_nan() { value } else { value.max(min).min(max) }
}
