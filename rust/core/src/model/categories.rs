//! Categorical features. Each tree orders the categories of a feature, and then splits on their
//! positions in that order as it would on numbers. `builder/category_order.rs` chooses the order.
//!
//! - A category's *code* is its value in the table, starting at 0.
//! - Its *rank* is its code plus 1. Missing values have rank 0.
//! - Its *slot* numbers it among the categories of all features: it is the feature's `first_slot`
//!   plus its rank. One array indexed by slot can therefore hold a value for every category.
//! - Its *position* is its index in one tree's order, starting at 1.
//!
//! For example, if the first two categorical features have 2 and 3 categories, then code 1 of the
//! second has rank 2 and slot 5.

use std::hint::select_unpredictable;

use super::key::find_upper_boundary;
use super::split::Split;
use crate::data::{MISSING_RANK, Table};

/// A categorical column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CategoricalFeature {
    pub column: usize,
    pub category_count: usize,
    /// The slot of its missing values, which the slots of its categories follow.
    pub(crate) first_slot: usize,
}

/// The categorical columns of a table.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CategoricalFeatures {
    features: Vec<CategoricalFeature>,
    /// For each column up to the last categorical one, its index in `features`, or `features.len()`
    /// if it is numeric.
    index_by_column: Vec<u32>,
}

impl CategoricalFeatures {
    /// Creates the list from (column, category count) pairs in ascending order.
    pub fn new(columns: &[(usize, usize)]) -> Self {
        let column_count = columns.last().map_or(0, |&(column, _)| column + 1);
        let (mut features, mut index_by_column, mut first_slot) =
            (vec![], vec![columns.len() as u32; column_count], 0);
        for &(column, category_count) in columns {
            index_by_column[column] = features.len() as u32;
            features.push(CategoricalFeature { column, category_count, first_slot });
            first_slot += category_count + 1;
        }
        Self { features, index_by_column }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.features.is_empty()
    }

    #[inline(always)]
    pub fn find(&self, column: usize) -> Option<&CategoricalFeature> {
        self.features.get(*self.index_by_column.get(column)? as usize)
    }

    /// Converts a table value to the value that a tree with this `order` compares with its
    /// thresholds. Numeric columns are unchanged.
    #[inline(always)]
    pub fn encode_value(&self, order: &CategoryOrder, column: usize, value: f64) -> f64 {
        self.find(column)
            .map_or(value, |feature| order.get_split_value(feature, feature.get_rank(value)))
    }

    /// Moves the thresholds of categorical splits to float32 rounding boundaries, so that they can
    /// be stored in 4 bytes. Positions are integers, so none changes sides.
    pub fn narrow_thresholds(&self, splits: &mut [Split]) {
        if self.is_empty() {
            return;
        }
        for split in splits {
            let boundary = find_upper_boundary(split.threshold as f32);
            let is_movable =
                self.find(split.feature()).is_some() & (boundary as i64 == split.threshold as i64);
            split.threshold = select_unpredictable(is_movable, boundary, split.threshold);
        }
    }

    /// The length of a [`CategoryOrder`].
    pub fn slot_count(&self) -> usize {
        self.features.last().map_or(0, |last| last.first_slot + last.category_count + 1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &CategoricalFeature> {
        self.features.iter()
    }
}

impl CategoricalFeature {
    /// The rank of `code`. A value that is not one of the feature's codes is treated as missing.
    #[inline(always)]
    pub fn get_rank(&self, code: f64) -> u32 {
        let is_valid = code == f64::from(code as u32) && code < self.category_count as f64;
        if is_valid { code as u32 + 1 } else { MISSING_RANK }
    }

    #[inline(always)]
    pub fn get_slot(&self, code: f64) -> u32 {
        self.first_slot as u32 + self.get_rank(code)
    }
}

/// The slot of each training row in each categorical feature, in row-major order.
pub(crate) struct CategorySlots {
    slots: Vec<u32>,
    feature_count: usize,
}

impl CategorySlots {
    pub fn new(table: &Table, features: &CategoricalFeatures) -> Self {
        let feature_count = features.features.len();
        let mut slots = vec![0; table.row_count() * feature_count];
        for (index, feature) in features.iter().enumerate() {
            let codes = table.column(feature.column);
            for (row, slots) in slots.chunks_exact_mut(feature_count).enumerate() {
                slots[index] = feature.get_slot(codes.value(row));
            }
        }
        Self { slots, feature_count }
    }

    /// The slots of one row, one for each categorical feature.
    #[inline(always)]
    pub(crate) fn row_slots(&self, row: u32) -> &[u32] {
        &self.slots[row as usize * self.feature_count..][..self.feature_count]
    }
}

/// Converts a position to the value that splits compare with their thresholds.
#[inline(always)]
pub(crate) fn encode_position(position: u32) -> f64 {
    if position == MISSING_RANK { f64::NAN } else { f64::from(position) }
}

/// One tree's position for each slot. A category that the tree never saw has [`MISSING_RANK`], and
/// is routed as a missing value.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CategoryOrder(pub Vec<u32>);

impl CategoryOrder {
    /// Creates the order of a tree that has no splits.
    pub fn all_missing(features: &CategoricalFeatures) -> Self {
        Self(vec![MISSING_RANK; features.slot_count()])
    }

    /// The positions of one feature, indexed by rank.
    #[inline(always)]
    pub fn positions(&self, feature: &CategoricalFeature) -> &[u32] {
        &self.0[feature.first_slot..=feature.first_slot + feature.category_count]
    }

    /// The value that splits compare with their thresholds, for the category of this `rank`.
    #[inline(always)]
    pub fn get_split_value(&self, feature: &CategoricalFeature, rank: u32) -> f64 {
        encode_position(self.positions(feature)[rank as usize])
    }

    /// The value that splits compare with their thresholds, for each slot.
    pub fn iter_split_values(&self) -> impl Iterator<Item = f64> {
        self.0.iter().copied().map(encode_position)
    }

    pub fn size_in_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}
