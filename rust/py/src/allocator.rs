//! The system allocator, with transparent huge pages for large buffers, as numpy requests them.
//!
//! Training on a large table reads a few rows from each page, so with small pages most reads miss
//! the translation lookaside buffer.

use std::alloc::{GlobalAlloc, Layout, System};

/// A smaller buffer may not contain a whole aligned huge page.
const MIN_HUGE_BYTES: usize = 4 << 20;
const PAGE_BYTES: usize = 4096;

struct HugePageAllocator;

#[global_allocator]
static ALLOCATOR: HugePageAllocator = HugePageAllocator;

/// Returns `pointer`, after asking for huge pages if its allocation of `size` bytes is large.
fn request_huge_pages(pointer: *mut u8, size: usize) -> *mut u8 {
    if size >= MIN_HUGE_BYTES && !pointer.is_null() {
        // The range starts at a page boundary, so that a later `realloc` can still remap it whole.
        let offset = pointer.addr() % PAGE_BYTES;
        // SAFETY: this advice changes no contents, and it does not matter if it fails.
        unsafe {
            libc::madvise(pointer.wrapping_sub(offset).cast(), size + offset, libc::MADV_HUGEPAGE)
        };
    }
    pointer
}

// SAFETY: every method forwards its arguments to `System`, and returns its result.
unsafe impl GlobalAlloc for HugePageAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        request_huge_pages(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        request_huge_pages(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see above.
        request_huge_pages(unsafe { System.realloc(pointer, layout, size) }, size)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe { System.dealloc(pointer, layout) }
    }
}
