//! A segment tree of the largest and smallest prefix sums of an array, for four arrays at once.
//!
//! Each segment has four children. The first level has the elements, and the last has the root's
//! children.

use fearless_simd::{Simd, f64x4, prelude::*};

/// The sum of a range of elements, and the extremes of the sums of its feasible prefixes.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub(super) struct Segment {
    pub sum: [f64; 4],
    pub max: [f64; 4],
    pub min: [f64; 4],
}

impl Segment {
    const EMPTY: Self = Self { sum: [0.0; 4], max: [f64::MIN; 4], min: [f64::MAX; 4] };

    /// Creates one element. `is_feasible` says whether a prefix may end with it.
    #[inline(always)]
    pub fn new(sum: [f64; 4], is_feasible: bool) -> Self {
        if is_feasible { Self { sum, max: sum, min: sum } } else { Self { sum, ..Self::EMPTY } }
    }

    #[inline(always)]
    fn concatenate<S: Simd>(simd: S, [first, others @ ..]: &[Self; 4]) -> Self {
        let mut sum = f64x4::load_array(simd, first.sum);
        let (mut max, mut min) =
            (f64x4::load_array(simd, first.max), f64x4::load_array(simd, first.min));
        for next in others {
            max = max.max(sum + f64x4::load_array(simd, next.max));
            min = min.min(sum + f64x4::load_array(simd, next.min));
            sum += f64x4::load_array(simd, next.sum);
        }
        Self { sum: *sum, max: *max, min: *min }
    }
}

#[derive(Default)]
pub(super) struct SegmentTree {
    /// The groups of siblings in each level.
    levels: Vec<Vec<[Segment; 4]>>,
}

impl SegmentTree {
    /// Sets the array to `len` zeros, none of which is feasible. `len` must be at least 2.
    pub fn reset(&mut self, mut len: usize) {
        self.levels.resize((len - 1).ilog(4) as usize + 1, vec![]);
        for level in &mut self.levels {
            len = len.div_ceil(4);
            level.clear();
            level.resize(len, [Segment::EMPTY; 4]);
        }
    }

    pub fn level_count(&self) -> usize {
        self.levels.len()
    }

    /// Sets the elements at `indices` to `segments` in order, and replaces each of those with the
    /// root that results from it.
    ///
    /// All of them climb one level at a time, so that none waits for another's loads.
    #[inline(always)]
    pub fn apply_each<S: Simd>(
        &mut self,
        simd: S,
        indices: &mut [usize],
        segments: &mut [Segment],
    ) {
        for level in &mut self.levels {
            for (index, segment) in indices.iter_mut().zip(&mut *segments) {
                let siblings = &mut level[*index / 4];
                siblings[*index % 4] = *segment;
                (*index, *segment) = (*index / 4, Segment::concatenate(simd, siblings));
            }
        }
    }

    /// Sets an element. Only [`Self::rebuild`] may follow.
    #[inline(always)]
    pub fn set_element(&mut self, index: usize, segment: Segment) {
        self.levels[0][index / 4][index % 4] = segment;
    }

    /// Recomputes all segments from the elements, and returns the root.
    #[inline(always)]
    pub fn rebuild<S: Simd>(&mut self, simd: S) -> Segment {
        for index in 1..self.levels.len() {
            let (lower, upper) = self.levels.split_at_mut(index);
            for (parent, children) in upper[0].as_flattened_mut().iter_mut().zip(&lower[index - 1])
            {
                *parent = Segment::concatenate(simd, children);
            }
        }
        Segment::concatenate(simd, &self.levels[self.levels.len() - 1][0])
    }
}
