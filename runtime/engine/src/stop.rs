//! Asking work to stop.

use tokio::sync::watch;

/// Tells drivers to abandon what is under way, and to leave their runs interrupted.
#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    /// How long drivers may take to let go, if the store is well.
    pub const TAKES: std::time::Duration = std::time::Duration::from_secs(5);

    pub fn request(&self) {
        self.0.send_replace(true);
    }

    /// Lets later runs go ahead again.
    pub fn withdraw(&self) {
        self.0.send_replace(false);
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn requested(&self) {
        _ = self.0.subscribe().wait_for(|&requested| requested).await;
    }
}
