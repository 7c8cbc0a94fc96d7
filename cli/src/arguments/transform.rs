//! The arguments of `transform`.

use std::path::PathBuf;

use super::{SubscriptionName, name};

#[derive(clap::Subcommand)]
pub enum Transform {
    /// Show what a transform would make of quarantined and recent rows, and write nothing
    Preview {
        #[command(flatten)]
        subscription: SubscriptionName,
        /// The transform to try [default: the subscription's own]
        #[arg(short, long)]
        file: Option<PathBuf>,
        /// Only the rows of this table
        #[arg(short, long, value_name = "SCHEMA.TABLE", value_parser = name)]
        table: Option<String>,
        /// How many quarantined and how many recent rows to show; the totals count more [default: 10]
        #[arg(long, value_name = "N")]
        limit: Option<u32>,
    },
    /// Put a transform in force, until `apply` declares a different one or prunes
    Set {
        #[command(flatten)]
        subscription: SubscriptionName,
        /// The transform
        #[arg(short, long)]
        file: PathBuf,
    },
}
