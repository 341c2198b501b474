//! Software prefetching.

use std::ops::Range;

const CACHE_LINE_BYTES: usize = 64;

/// How many iterations ahead a short loop prefetches.
pub(crate) const PREFETCH_DISTANCE: usize = 16;

/// Starts loading the cache line at `address` into the L1 cache. The address need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that reads nothing, and every x86-64 CPU has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

pub(crate) fn get_address_range<T>(items: &[T]) -> Range<usize> {
    items.as_ptr().addr()..items.as_ptr_range().end.addr()
}

/// Prefetches a memory region in steps, so that the loads overlap with other work.
#[derive(Clone, Default)]
pub(crate) struct Prefetcher {
    /// The addresses that remain to be prefetched.
    addresses: Range<usize>,
    lines_per_step: usize,
}

impl Prefetcher {
    /// More lines than this at once would stall the other work.
    const MAX_LINES_PER_STEP: usize = 6;

    /// Spreads `addresses` over `step_count` steps, or covers as much as those can.
    pub fn new(addresses: Range<usize>, step_count: usize) -> Self {
        let lines_per_step = addresses.len().div_ceil(CACHE_LINE_BYTES * step_count.max(1));
        Self { addresses, lines_per_step: lines_per_step.min(Self::MAX_LINES_PER_STEP) }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        if !self.addresses.is_empty() {
            for _ in 0..self.lines_per_step {
                prefetch(self.addresses.start);
                self.addresses.start += CACHE_LINE_BYTES;
            }
        }
    }
}
