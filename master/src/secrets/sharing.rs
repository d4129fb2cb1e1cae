//! How every master comes to have every key.

use std::error::Error;
use std::time::Duration;

use offerd_proto::v1::secret_service_client::SecretServiceClient;
use offerd_proto::{Access, v1};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use super::SecretKeys;

const RETRY_AFTER: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Exchanges keys with the leader, at once and then now and again, until the future is dropped.
///
/// Keys go both ways. A leader can have been elected before it had its predecessor's key, which it then gets when that
/// master returns as a standby.
pub(crate) async fn share_keys_with(leader: Access, keys: SecretKeys) {
    let mut failures = 0;
    loop {
        let outcome = timeout(CALL_TIMEOUT, exchange(&leader, &keys)).await;
        if matches!(outcome, Ok(Ok(()))) {
            failures = 0;
            sleep(LONGEST_PAUSE).await;
        } else {
            sleep(offerd_model::doubled(RETRY_AFTER, failures, LONGEST_PAUSE)).await;
            failures += 1;
        }
    }
}

async fn exchange(leader: &Access, keys: &SecretKeys) -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut service = SecretServiceClient::new(offerd_proto::connect(leader).await?);
    let all = service.share_secret_keys(v1::SecretKeys { keys: keys.all() }).await?.into_inner();
    let added = block_in_place(|| keys.add(&all.keys));
    Ok(added.inspect_err(|error| tracing::warn!(%error, "cannot keep the keys for secrets"))?)
}
