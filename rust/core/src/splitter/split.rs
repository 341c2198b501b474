//! A split during and after the search.

use crate::criterion::GainUnits;

/// The relative margin by which a gain or a weight may miss a limit, to allow for rounding error.
pub(crate) const GAIN_TOLERANCE: f64 = 1e-8;

/// The outcome of one attempt to search a node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SearchResult {
    Leaf,
    Split,
    /// The node needs the general search.
    Unsupported,
    /// The node needs `f64`.
    Imprecise,
}

impl SearchResult {
    /// Returns the outcome for the best `scaled_gain`, and writes the `gain` that it stands for.
    #[inline(always)]
    pub fn from_gain(scaled_gain: f64, units: &GainUnits, gain: &mut f64) -> Self {
        *gain = scaled_gain * units.unit + f64::MIN_POSITIVE;
        match scaled_gain {
            0.0 => Self::Leaf,
            _ if scaled_gain < units.min_precise_gain => Self::Imprecise,
            _ => Self::Split,
        }
    }
}

/// The best split of a node, before its rows are partitioned.
#[derive(Default)]
pub(super) struct ChosenSplit {
    pub feature: usize,
    /// The slot in the feature batch, if the general search found the split.
    pub slot: usize,
    pub max_left_key: i32,
    /// The key that stands for missing values, if the node has any in `feature`.
    pub missing_key: Option<i32>,
    pub gain: f64,
    /// For extra-trees, the threshold that was drawn.
    pub random_threshold: Option<f64>,
}

/// The split of a node, after its rows have been partitioned.
///
/// The search works on ranks, so it usually knows only the two ranks between whose values the
/// threshold lies. Reading those values is likely to miss the cache, so it is deferred to
/// [`resolve_threshold`](super::features::TrainingFeatures::resolve_threshold).
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SplitRecord {
    pub feature: u32,
    pub left_row_count: u32,
    pub gain: f64,
    /// Whether missing values go to the right child.
    pub missing_right: bool,
    /// Whether `threshold_or_ranks` holds the threshold.
    pub(super) has_threshold: bool,
    /// Either the bits of the `f64` threshold, or the two ranks between whose values it lies.
    pub(super) threshold_or_ranks: [u32; 2],
}

impl SplitRecord {
    /// Whether the split sends missing values right, and all others left.
    pub fn separates_missing(&self) -> bool {
        self.has_threshold && bytemuck::cast::<_, f64>(self.threshold_or_ranks) == f64::INFINITY
    }
}
