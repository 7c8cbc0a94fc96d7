//! The client commands. Each calls the public API and hands the answer to `render`.

pub mod apply;
pub mod explain;
pub mod quarantine;
pub mod source;
pub mod status;
pub mod subscription;
pub mod table;
pub mod wait;
