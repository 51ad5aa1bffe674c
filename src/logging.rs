//! Diagnostic logging on standard error, which `RUST_LOG` turns on.

use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::layer::SubscriberExt;

use crate::view::Output;

/// Starts logging if `RUST_LOG` is set. It holds a level, or a list of `TARGET=LEVEL`.
pub(crate) fn init(out: &Output) {
    let Ok(directives) = std::env::var("RUST_LOG") else {
        return;
    };
    if directives.trim().is_empty() {
        return;
    }
    let targets: Targets = match directives.parse() {
        Ok(targets) => targets,
        Err(error) => {
            return out.warning(&format!(
                "`RUST_LOG` is ignored, because it cannot be read: {error}"
            ));
        }
    };

    // Libraries log whole requests and messages, which hold secrets and users' data.
    let only_our_own = filter_fn(|metadata| metadata.target().starts_with("stipule"));
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let subscriber = tracing_subscriber::registry()
        .with(lines)
        .with(targets)
        .with(only_our_own);

    // This fails only if there is a subscriber already, and this is the one place that sets it.
    _ = tracing::subscriber::set_global_default(subscriber);
}
