//! Weighted sampling that leaves every row out of bag in some trees.
//!
//! A full-depth tree has pure leaves, so weights move its predictions only by deciding which rows
//! it is trained on. A weighted bootstrap includes a row with probability
//! `1 - exp(-rate * weight)`, which leaves a heavy row with no out-of-bag tree. Here, units are
//! first drawn uniformly, and the drawn rows are then *thinned*: each is kept with a probability
//! proportional to that same inclusion probability. A kept row's weight is divided by its
//! probability (Horvitz-Thompson), so large leaves still estimate the weighted mean.

/// The highest rate of the uniform draw, in draws per unit, that thinning may ask for. Every row
/// is then out of bag in at least `exp(-MAX_RATE)`, a fifth, of the trees.
const MAX_RATE: f64 = 1.6;

/// The constants from which the inclusion probabilities are recomputed when a model is loaded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ThinningParams {
    /// The expected number of draws of a row of mean weight, in a weighted bootstrap.
    pub rate: f64,
    /// The requested number of draws divided by the enlarged number.
    pub weight_scale: f64,
    /// Whether a row is sampled by its unit's total weight, as the copies of one row are.
    pub uses_unit_totals: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Thinning {
    pub params: ThinningParams,
    /// Each row's inclusion probability in a weighted bootstrap.
    inclusion_probabilities: Vec<f64>,
}

impl Thinning {
    /// Returns the thinning for `weights`, and the enlarged number of uniform draws that makes up
    /// for the rows that it drops. Returns `None` if it would drop no rows. `weights` are relative
    /// to the mean weight of a row.
    pub fn plan(
        weights: &[f64],
        uses_unit_totals: bool,
        draw_count: usize,
        unit_count: usize,
        bootstrap: bool,
    ) -> Option<(Self, usize)> {
        let max_weight = weights.iter().copied().fold(0.0, f64::max);
        let are_equal = weights.iter().all(|&weight| weight == 0.0 || weight == max_weight);
        if are_equal || (!bootstrap && draw_count == unit_count) {
            return None;
        }
        // A subsample has the rate of the bootstrap that includes the same fraction of units.
        let fraction = draw_count as f64 / unit_count as f64;
        let rate = if bootstrap { fraction } else { -libm::log1p(-fraction) };
        let enlarged_rate = (rate * max_weight).min(MAX_RATE);
        let enlarged_fraction =
            if bootstrap { enlarged_rate } else { -libm::expm1(-enlarged_rate) };
        let enlarged_draw_count = draw_count.max((enlarged_fraction * unit_count as f64) as usize);
        let weight_scale = draw_count as f64 / enlarged_draw_count as f64;
        let params = ThinningParams { rate, weight_scale, uses_unit_totals };
        Some((Self::new(params, weights), enlarged_draw_count))
    }

    pub fn new(params: ThinningParams, weights: &[f64]) -> Self {
        let probability =
            |weight: &f64| (-libm::expm1(-params.rate * weight)).max(f64::MIN_POSITIVE);
        Self { params, inclusion_probabilities: weights.iter().map(probability).collect() }
    }

    /// Sets the counts of dropped rows to zero, using a uniform variate for each row. Returns the
    /// factor on each row's weight. The heaviest drawn row is always kept, so no sample is empty.
    pub fn drop_rows<'a, U: Fn(usize) -> f64>(
        &'a self,
        counts: &mut [u32],
        get_uniform: U,
    ) -> impl Iterator<Item = f64> + use<'a, U> {
        let probabilities = &self.inclusion_probabilities;
        let drawn_probabilities =
            probabilities.iter().zip(&*counts).map(|(p, &count)| p * f64::from(count > 0));
        let max_probability = drawn_probabilities.fold(0.0, f64::max);
        for (row, (count, &probability)) in counts.iter_mut().zip(probabilities).enumerate() {
            *count *= u32::from(get_uniform(row) * max_probability <= probability);
        }
        let scale = self.params.weight_scale * max_probability;
        probabilities.iter().map(move |probability| scale / probability)
    }
}
