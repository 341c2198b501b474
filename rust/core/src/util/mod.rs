//! General-purpose infrastructure that does not depend on trees.

mod buffer;
mod context;
mod error;
mod lanes;
mod memory;
mod outliers;
mod prefetch;
mod random;
mod simd;
mod statistics;

pub(crate) use buffer::{Scratch, ensure_len};
pub use context::{ExecutionContext, detect_instruction_sets};
pub(crate) use error::ensure;
pub use error::{Error, Result};
pub(crate) use lanes::{
    LANES, Lanes, count_vectors, deinterleave_four, flatten, flatten_mut, interleave_four,
    lane_indices,
};
pub(crate) use memory::MemoryBudget;
pub use memory::check_memory;
pub use outliers::find_outlier_bounds;
pub(crate) use prefetch::{PREFETCH_DISTANCE, Prefetcher, get_address_range, prefetch};
pub use random::derive_tree_seed;
pub(crate) use random::{PoissonSampler, Rng, SeedStream, derive_seed, to_uniform};
pub(crate) use simd::{SIMD_PADDING, compress_store, partition_in_place};
pub use statistics::standardise_column;
pub(crate) use statistics::{
    QUANTILE_TOLERANCE, compute_weighted_mean, compute_weighted_median, floor_power_of_two,
};
