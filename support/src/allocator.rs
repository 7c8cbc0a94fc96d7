//! The allocator of every program that links this crate.
//!
//! Batches free and take megabytes at a time. The system's allocator hands them back to the kernel in between.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Tasks move between threads, so with an arena for each thread every one would keep a batch's worth of memory. Below
/// the threshold, what is freed stays for the next batch.
#[expect(unsafe_code, reason = "jemalloc looks for a pointer to a C string under this name")]
#[unsafe(export_name = "_rjem_malloc_conf")]
static SETTINGS: &u8 = &c"narenas:1,oversize_threshold:67108864".to_bytes_with_nul()[0];
