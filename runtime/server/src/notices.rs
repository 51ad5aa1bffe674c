//! Sends the project's notices, under the settings that are being served.

use std::sync::Arc;

use crate::state::ServerState;

/// Sends notices until it is dropped, so also while runs drain. `own_url` is what their links
/// start with if the settings give no public URL.
pub(crate) async fn send_notices(state: Arc<ServerState>, own_url: Option<String>) {
    let mut served = state.watch_served();
    let Ok(workspace) = state.served().snapshot.services.workspace().await else {
        return;
    };
    let sender = state.live.notices().sender(&workspace, own_url.as_deref());

    let follow_settings = async {
        while served.changed().await.is_ok() {
            if let Ok(workspace) = state.served().snapshot.services.workspace().await {
                sender.configure(&workspace);
            }
        }
    };
    tokio::join!(sender.run(), follow_settings);
}
