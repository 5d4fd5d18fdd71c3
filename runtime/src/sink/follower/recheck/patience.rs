//! How long the recheck waits for the store.

use std::time::Duration;

use tokio::time::timeout;

use crate::error::{Error, ErrorKind, Result};
use crate::sink::write::delivery::Delivery;

/// One request of the recheck has many more events than a follower's page, and so gets at least this long.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

/// Gives up a request to the store that takes too long, as the follower's own reads wait for that request.
pub(super) async fn in_time<T>(live: &Delivery, request: impl Future<Output = Result<T>>) -> Result<T> {
    let limit = live.connection.timeout().max(LEAST_PATIENCE);
    let message = || format!("the event store has not answered the recheck for {limit:?}");
    timeout(limit, request).await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, message())))
}
