//! Survival forests, for right-censored times with one cause or with competing causes.
//!
//! Trees split by the log-rank statistic. Each leaf has a risk score, which
//! [`Forest::predict`](crate::Forest::predict) averages, and the distribution of its rows' times.
//! Those distributions give the forest weights, under which [`predict_curves`] computes the
//! Kaplan-Meier, Nelson-Aalen and Aalen-Johansen estimates. No step stores a value for each pair of
//! a row and a time, other than a prediction of that shape.

mod curves;
mod forest;
mod pseudo_outcomes;
mod risk_table;
mod scores;

pub use curves::{predict_curve_std_errors, predict_curves};
pub(crate) use forest::SurvivalStrategy;
pub use forest::{Survival, compute_martingale_residuals, get_event_times};
pub use pseudo_outcomes::{HorizonOutcome, PseudoOutcomes, compute_pseudo_outcomes};
pub use risk_table::Curve;
pub use scores::{BrierScores, compute_brier_scores, compute_concordance};
