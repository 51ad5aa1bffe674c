//! Asking work to stop.

use std::time::Duration;

use tokio::sync::watch;

/// A signal for drivers to abandon what is under way, and to leave their runs interrupted. Clones
/// share it.
#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    /// The longest time that drivers take to release their runs, if the store works.
    pub const MAX_DELAY: Duration = Duration::from_secs(5);

    /// Asks all drivers to stop.
    pub fn request(&self) {
        self.0.send_replace(true);
    }

    /// Lets later runs go ahead again.
    pub fn reset(&self) {
        self.0.send_replace(false);
    }

    /// Returns whether drivers have been asked to stop.
    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits until drivers are asked to stop.
    pub async fn requested(&self) {
        _ = self.0.subscribe().wait_for(|&requested| requested).await;
    }
}
