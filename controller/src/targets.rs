//! The kinds of target, chosen by URL.

use std::sync::Arc;

use spillway_proto::v1::{Endpoint, Problem};
use spillway_target::{Owner, Target};

pub fn check_url(url: &str) -> Result<(), Problem> {
    spillway_support::postgres::check_url(url)
}

/// Connects to a target and checks that it can be written, changing nothing.
pub async fn check_target(endpoint: &Endpoint) -> Result<(), Problem> {
    spillway_target_postgres::check(endpoint).await
}

pub async fn open(endpoint: &Endpoint, owner: &Owner) -> spillway_target::Result<Arc<dyn Target>> {
    spillway_target_postgres::open(endpoint, owner).await
}
