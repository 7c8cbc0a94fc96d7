//! A process's log and its stop signals.

use std::io::{self, IsTerminal};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

const DEFAULT_FILTER: &str = "spillway=info";

/// Logs to standard error. `SPILLWAY_LOG` sets the filter, such as `debug` or `spillway_agent=trace`.
pub fn init_logging() {
    init_logging_to(io::stderr);
}

/// The same, through a writer that ends at standard error, such as one that keeps progress bars whole.
pub fn init_logging_to<W>(writer: W)
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let wanted = std::env::var("SPILLWAY_LOG").ok().filter(|filter| !filter.trim().is_empty());
    let (filter, refused) = match EnvFilter::try_new(wanted.as_deref().map_or(DEFAULT_FILTER, str::trim)) {
        Ok(filter) => (filter, None),
        Err(error) => (EnvFilter::new(DEFAULT_FILTER), Some(error)),
    };
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_ansi(colour).with_target(false);
    // The driver logs statement parameters and server notices, which hold row data. It does so through the `log`
    // crate, which is therefore not bridged: no filter can turn it on.
    let subscriber = tracing_subscriber::registry().with(filter).with(lines.log_internal_errors(false));
    if let (Ok(()), Some(error)) = (tracing::subscriber::set_global_default(subscriber), refused) {
        tracing::warn!("SPILLWAY_LOG is ignored: {error}. Set it to a level, such as `debug`");
    }
}

/// Resolves on SIGTERM or Ctrl-C. The handlers are installed by the call itself, which needs a tokio runtime,
/// so a signal that comes before the first poll is not lost.
pub fn stop_requested() -> impl Future<Output = ()> {
    let (terminate, interrupt) = (signal(SignalKind::terminate()), signal(SignalKind::interrupt()));
    async {
        tokio::select! {
            () = received(terminate) => {}
            () = received(interrupt) => {}
        }
    }
}

async fn received(signal: io::Result<Signal>) {
    match signal {
        Ok(mut signal) => drop(signal.recv().await),
        Err(error) => {
            tracing::warn!("cannot handle a stop signal, so it will end the process at once: {error}");
            std::future::pending().await
        }
    }
}
