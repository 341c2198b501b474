//! Checks of available memory. They return an error where a failed allocation would abort the
//! process.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::error::{Error, Result};

/// Smaller requests are not checked. They come out of the [`HEADROOM_BYTES`] of earlier checks.
const MIN_CHECKED_BYTES: f64 = (1 << 20) as f64;
/// Smaller requests are checked against the address space only, which takes no file reads.
const MIN_MEASURED_BYTES: usize = 1 << 24;
/// This much must remain free after a request, for the small allocations that are not checked.
const HEADROOM_BYTES: f64 = (1 << 25) as f64;

/// Returns the memory and swap that this process can still use, within the limits of its cgroup and
/// of that cgroup's ancestors. Returns `None` if the operating system does not report them.
fn measure_available_bytes() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    let refresh_kind = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, refresh_kind);
    let process = system.process(pid)?;
    // The page cache can be reclaimed, so only resident process memory counts as used.
    let (limit, used, swap) = process
        .cgroup_limits()
        .map_or((system.total_memory(), process.memory(), system.free_swap()), |limits| {
            (limits.total_memory, limits.rss, limits.free_swap)
        });
    (limit > 0).then(|| limit.saturating_sub(used) + swap)
}

/// Fails unless the product of `sizes`, in bytes, can be allocated now. `purpose` names their use.
pub fn check_memory(purpose: &str, sizes: &[usize]) -> Result<()> {
    let bytes: f64 = sizes.iter().map(|&size| size as f64).product();
    if bytes < MIN_CHECKED_BYTES {
        return Ok(());
    }
    let required = 1.1 * bytes + HEADROOM_BYTES;
    let is_available = bytes < MIN_MEASURED_BYTES as f64
        || measure_available_bytes().is_none_or(|available| required <= available as f64);
    // Reserving touches no page, but it fails if it exceeds a limit on the address space.
    let mut probe = Vec::<u8>::new();
    if is_available && probe.try_reserve_exact(required as usize).is_ok() {
        std::hint::black_box(probe);
        return Ok(());
    }
    Err(Error::OutOfMemory(format!(
        "{purpose} would need about {:.2} GB of memory, which is more than this process has left",
        required / 1e9
    )))
}

/// Checks a long series of allocations in batches, each of which is large enough to be measured.
pub(crate) struct MemoryBudget {
    purpose: &'static str,
    /// The size of the last check, minus what has been reserved since.
    remaining_bytes: usize,
}

impl MemoryBudget {
    pub fn new(purpose: &'static str) -> Self {
        Self { purpose, remaining_bytes: MIN_CHECKED_BYTES as usize }
    }

    /// Fails unless `bytes` more can be allocated.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.remaining_bytes {
            self.remaining_bytes = bytes.max(MIN_MEASURED_BYTES);
            check_memory(self.purpose, &[self.remaining_bytes])?;
        }
        self.remaining_bytes -= bytes;
        Ok(())
    }
}
