//! Deleting the events, firings and notices that have been kept for long enough.

use std::time::Duration;

use stipule_engine::Timestamp;
use stipule_workspace::Result;

use crate::services::Services;

const INTERVAL: Duration = Duration::from_secs(3600);

/// Deletes what has expired, now and then every hour. It never returns.
pub async fn expire_old_records(services: &Services) {
    loop {
        if let Err(error) = expire_once(services).await {
            services.notifier().warn(&format!(
                "cannot delete old events, firings and notices: {error}"
            ));
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn expire_once(services: &Services) -> Result<()> {
    if let Some(store) = services.backend().existing_store().await? {
        store.expire(Timestamp::now()).await?;
    }
    Ok(())
}
