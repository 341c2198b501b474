//! Model files. `docs/internals/file-format.md` describes the format.
//!
//! The `Stored*` types are the format, and are separate from the types used at run time. Postcard
//! is positional, so a new variant may be appended to an enum, but any other change to them needs a
//! new version and a migration.

mod container;
mod float_codec;
mod stored_model;
mod stored_policy;
mod stored_sampler;
mod stored_schema;
mod stored_strategy;
mod stored_tree;
mod stream;
mod tree_model;
mod validation;
mod version_1;

pub use container::ModelFile;
