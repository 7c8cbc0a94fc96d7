//! Coercion through its public API.

mod properties;
mod rows;
mod spellings;
mod types;
