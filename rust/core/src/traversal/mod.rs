//! The kernels that route rows to leaves. All give the same leaves, and each is the fastest for one
//! shape of input.
//!
//! | Kernel | Input |
//! |---|---|
//! | [`LockstepTraversal`] | Enough rows to visit much of each tree |
//! | [`InterleavedTraversal`] | Fewer rows, or a very wide table |
//! | [`SparseTraversal`] | A table in which few of the entries are stored |
//! | [`GridTraversal`] | Rows crossed with a grid of points |
//! | [`RowRouter`] | An arbitrary subset of rows in one tree, during training and inspection |

mod grid;
mod interleaved;
mod kernel;
mod key_buffer;
mod lockstep;
mod router;
mod sparse;

pub(crate) use grid::{Grid, GridTraversal};
pub(crate) use interleaved::InterleavedTraversal;
pub(crate) use kernel::{Kernel, KernelInput, RowSelection};
pub(crate) use key_buffer::{KeyBuffer, TILE_ROWS, estimate_buffer_bytes};
pub(crate) use lockstep::LockstepTraversal;
pub(crate) use router::RowRouter;
pub(crate) use sparse::SparseTraversal;
