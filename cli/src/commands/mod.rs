//! The client commands. Each calls the public API and hands the answer to `render`.

pub mod apply;
pub mod backup;
pub mod console;
pub mod context;
pub mod decode;
pub mod doctor;
pub mod events;
pub mod explain;
pub mod export;
pub mod fleet;
pub mod log;
pub mod policy;
pub mod quarantine;
pub mod restart;
pub mod scan;
mod selection;
pub mod source;
pub mod status;
pub mod subscription;
pub mod table;
pub mod tail;
pub mod transform;
pub mod verify;
pub mod wait;
