//! Right-censored times, encoded as integer keys.
//!
//! Survival estimates depend on a time only through the event times that precede it. *Bin* `b` is
//! the interval from the `b`-th distinct event time up to the next, and bin 0 precedes the first. A
//! row's *key* is `bin << cause_bits | slot`, where the slot is the index of its cause, or all ones
//! if it is censored. Ascending keys are therefore the order in which rows leave the risk set.

use ndarray::ArrayView1;

use super::ranker::Ranker;
use crate::util::{Result, check_memory, ensure};

/// The maximum number of competing causes.
pub const MAX_CAUSES: usize = 31;

/// The layout of keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct KeyLayout {
    pub cause_count: usize,
}

impl KeyLayout {
    #[inline(always)]
    pub fn cause_bits(self) -> u32 {
        self.cause_count.bit_width()
    }

    /// The slot of a censored row, which is also the mask of a slot.
    #[inline(always)]
    pub fn censored_slot(self) -> u32 {
        (1 << self.cause_bits()) - 1
    }

    #[inline(always)]
    pub fn get_bin(self, key: u32) -> usize {
        (key >> self.cause_bits()) as usize
    }

    /// Returns the cause of a key, from 1, or 0 if it is censored.
    #[inline(always)]
    pub fn get_cause(self, key: u32) -> u32 {
        (key + 1) & self.censored_slot()
    }
}

/// The bins of a set of rows.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TimeGrid {
    /// The start of each bin: 0, and then the distinct event times in ascending order.
    pub times: Vec<f64>,
    pub layout: KeyLayout,
}

impl TimeGrid {
    pub fn key_count(&self) -> usize {
        self.times.len() << self.layout.cause_bits()
    }

    #[inline(always)]
    pub fn get_time(&self, key: u32) -> f64 {
        self.times[self.layout.get_bin(key)]
    }
}

/// Validated times and causes.
pub(crate) struct EventTimes {
    pub grid: TimeGrid,
    /// The key of each row.
    pub keys: Vec<u32>,
}

impl EventTimes {
    /// A cause of 0 means that the row is censored. A row of zero weight does not start a bin.
    pub fn new(
        times: ArrayView1<f64>,
        causes: ArrayView1<u32>,
        weights: Option<&[f64]>,
    ) -> Result<Self> {
        let row_count = times.len();
        ensure!(
            causes.len() == row_count,
            "event has {} rows, but y has {row_count}",
            causes.len()
        );
        ensure!(
            times.iter().all(|time| time.is_finite() && *time >= 0.0),
            "the times in y must be finite and not negative"
        );
        let layout =
            KeyLayout { cause_count: causes.fold(1, |max, &cause| cause.max(max)) as usize };
        ensure!(
            layout.cause_count <= MAX_CAUSES,
            "event must be 0 for a censored row, or a cause from 1 to {MAX_CAUSES}, not {}",
            layout.cause_count
        );
        let max_rows = i32::MAX as usize >> layout.cause_bits();
        ensure!(row_count < max_rows, "with these causes, y must have fewer than {max_rows} rows");
        check_memory("the event times", &[row_count, 64])?;

        let (times, mut ranker) = (times.to_vec(), Ranker::default());
        let ranks = ranker.compute_ranks(&times);
        let mut event_time_by_rank = vec![None; row_count + 1];
        for (row, &rank) in ranks.iter().enumerate() {
            if causes[row] > 0 && weights.is_none_or(|weights| weights[row] > 0.0) {
                event_time_by_rank[rank as usize] = Some(times[row]);
            }
        }
        let mut grid = TimeGrid { times: vec![0.0], layout };
        let assign_bin = |time: Option<f64>| {
            grid.times.extend(time);
            grid.times.len() as u32 - 1
        };
        let bins: Vec<u32> = event_time_by_rank.into_iter().map(assign_bin).collect();
        let to_key = |(&rank, cause): (&u32, &u32)| {
            bins[rank as usize] << layout.cause_bits()
                | cause.wrapping_sub(1) & layout.censored_slot()
        };
        Ok(Self { keys: ranks.iter().zip(causes).map(to_key).collect(), grid })
    }
}
