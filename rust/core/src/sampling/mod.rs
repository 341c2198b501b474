//! Row sampling: bootstrap, subsampling, half-samples, honesty and cross-validation folds.
//!
//! Sampling operates on *units*: clusters if the data set has any, or else rows. A sample is never
//! stored. It is drawn again from the seed and the tree's index whenever it is needed, so the order
//! in which this module consumes random numbers belongs to the model file format.

mod oob_mask;
mod sample;
mod sampler;
mod thinning;

pub(crate) use oob_mask::OobMask;
pub(crate) use sample::{HalfSamples, Sample};
pub(crate) use sampler::Sampler;
pub(crate) use thinning::{Thinning, ThinningParams};
