//! Ordering categories at random, with the rare ones near one end, where few splits isolate them.

use crate::data::Dataset;
use crate::model::{CategoricalFeatures, CategoryOrder};
use crate::util::{Rng, to_uniform};

/// The number of training rows and their total weight, for each slot.
pub(super) struct CategoryCounts<'a> {
    features: &'a CategoricalFeatures,
    totals: Vec<(u32, f64)>,
}

impl<'a> CategoryCounts<'a> {
    pub fn new(data: &Dataset, features: &'a CategoricalFeatures) -> Self {
        let mut totals = vec![(0, 0.0); features.slot_count()];
        for feature in features.iter() {
            let codes = data.table.column(feature.column);
            for row in (0..data.table.row_count()).filter(|&row| data.weight(row) > 0.0) {
                let (count, weight) = &mut totals[feature.get_slot(codes.value(row)) as usize];
                (*count, *weight) = (*count + 1, *weight + data.weight(row));
            }
        }
        Self { features, totals }
    }

    /// Draws an order in which a frequent category tends to precede a rare one.
    ///
    /// It includes the categories outside the tree's sample, which would otherwise count as missing
    /// and look ordinary. Those that occur once share the last position, so that no tree splits on
    /// a column of identifiers.
    pub fn draw_order(&self, rng: &mut Rng) -> CategoryOrder {
        let (mut order, mut keys) = (CategoryOrder::all_missing(self.features), vec![]);
        for feature in self.features.iter() {
            let slots = feature.first_slot + 1..=feature.first_slot + feature.category_count;
            keys.clear();
            for slot in slots.clone().filter(|&slot| self.totals[slot].0 > 1) {
                // The bits of positive floats sort as their values do.
                keys.push(((to_uniform(rng.next_u64()) / self.totals[slot].1).to_bits(), slot));
            }
            keys.sort_unstable();
            keys.iter().zip(1..).for_each(|(&(_, slot), position)| order.0[slot] = position);
            for slot in slots.filter(|&slot| self.totals[slot].0 == 1) {
                order.0[slot] = keys.len() as u32 + 1;
            }
        }
        order
    }
}
