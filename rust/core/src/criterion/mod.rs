//! Split criteria, which measure how much a split reduces impurity.
//!
//! For each node, a [`Criterion`] computes [`RowStatistics`]: a few numbers for each row that can
//! be summed over rows, like XGBoost's gradient pairs. Each of those numbers is a *channel*. The
//! splitter sums the channels over the left child of every candidate split, and the criterion
//! computes gains from those [`PrefixSums`], eight splits at a time, one in each SIMD lane. The
//! *gain* of a split is the decrease in weighted impurity. Both steps are generic over the
//! [`Accumulator`].
//!
//! | Criterion | Used for |
//! |---|---|
//! | [`SquaredError`], [`PoissonDeviance`], [`AbsoluteError`] | Regression |
//! | [`ClassificationCriterion`], with [`Gini`] or [`Entropy`] | Classification |
//! | [`QuantileCriterion`] | Quantile forests with `split_quantiles` |
//! | [`MomentCriterion`], [`SingleTreatmentCriterion`] | Generalized random forests |
//! | [`LogRank`] | Survival forests |

mod absolute_error;
mod accumulator;
mod arms;
mod classes;
mod classification;
mod impurity;
mod log;
mod log_rank;
mod moments;
mod packed;
mod poisson;
mod quantile;
mod residuals;
mod single_treatment;
mod squared_error;
mod statistics;
mod traits;
mod variance_reduction;
mod weights;

pub(crate) use absolute_error::AbsoluteError;
pub(crate) use accumulator::{Accumulator, Mask, Reals, Sums};
pub(crate) use classification::ClassificationCriterion;
pub(crate) use impurity::{Entropy, Gini, Impurity};
pub(crate) use log_rank::LogRank;
pub(crate) use moments::MomentCriterion;
pub(crate) use packed::{PackedStatistics, Packing};
pub(crate) use poisson::PoissonDeviance;
pub(crate) use quantile::QuantileCriterion;
pub(crate) use single_treatment::SingleTreatmentCriterion;
pub(crate) use squared_error::SquaredError;
pub(crate) use statistics::{COUNT, GainUnits, PrefixSums, RESPONSE, RowStatistics, WEIGHT};
pub(crate) use traits::{Criterion, CriterionVisitor};
pub(crate) use weights::{NodeRows, TreeWeights};
