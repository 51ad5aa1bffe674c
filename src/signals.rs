//! What Ctrl-C and SIGTERM do. A second signal always ends the process at once.

use stipule_engine::Stop;
use tokio::signal::ctrl_c;
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::exit::Exit;

/// From now on, Ctrl-C leaves the runs that this process drives interrupted.
pub(crate) fn stop_on_interrupt(stop: &Stop) {
    let stop = stop.clone();
    tokio::spawn(async move {
        if ctrl_c().await.is_ok() {
            stop.request();
            _ = ctrl_c().await;
            exit_now();
        }
    });
}

/// Returns a future that ends at Ctrl-C or SIGTERM. Both are caught from now on.
pub(crate) fn shutdown_signal() -> impl Future<Output = ()> {
    let mut signals = ShutdownSignals::listen();
    let (sender, receiver) = oneshot::channel();
    tokio::spawn(async move {
        signals.next().await;
        _ = sender.send(());
        signals.next().await;
        exit_now();
    });
    async { _ = receiver.await }
}

struct ShutdownSignals {
    #[cfg(unix)]
    terminate: Option<Signal>,
}

impl ShutdownSignals {
    fn listen() -> Self {
        Self {
            #[cfg(unix)]
            terminate: signal(SignalKind::terminate()).ok(),
        }
    }

    /// Returns at the next signal. If no signal can be caught, it never returns.
    async fn next(&mut self) {
        tokio::select! {
            Ok(()) = ctrl_c() => {}
            Some(()) = self.terminated() => {}
            else => std::future::pending().await,
        }
    }

    #[cfg(unix)]
    async fn terminated(&mut self) -> Option<()> {
        self.terminate.as_mut()?.recv().await
    }

    #[cfg(not(unix))]
    async fn terminated(&mut self) -> Option<()> {
        None
    }
}

fn exit_now() -> ! {
    std::process::exit(Exit::Interrupted.status().into())
}
