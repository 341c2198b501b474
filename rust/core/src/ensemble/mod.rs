//! Models that combine several learners: stacked ensembles, and refined causal forests.
//!
//! The Python package fits their weights and constants. Prediction and the losses are implemented
//! only here.

mod calendar;
mod effects;
mod linear;
mod overlap;
mod refinement;
mod stacking;
mod stacking_loss;

pub use calendar::{CalendarFeature, CalendarPart};
pub use effects::EffectModel;
pub use linear::{Interaction, LinearSplineModel, SplineBasis};
pub use overlap::{OverlapModel, find_unidentified_effects};
pub use refinement::{EffectRefinement, compute_disagreement};
pub use stacking::{BaseLearner, Link, Member, StackedEnsemble};
pub use stacking_loss::{LossExpansion, StackingLoss};
