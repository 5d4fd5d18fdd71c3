//! Requests through a load balancer. Each request may reach another replica, and any replica may be stopped, may lag,
//! or may have lost its disk.

use std::time::Duration;

use tokio::time::sleep;

use super::failure::{SCHEMA_NOT_THERE, has_code, is_one_servers_fault};
use crate::error::Result;

/// How many requests it takes until each of a few replicas has very likely had one.
const REQUESTS_TO_REACH_ALL: usize = 8;

/// How many requests in all look for a replica that has the schema. A missing schema is a permanent error, so bad luck
/// must not be its cause.
const REQUESTS_TO_FIND_SCHEMA: usize = 32;
/// The longest pause between those requests. Without random pauses, two tasks can take turns in step with the replicas.
const PAUSE: Duration = Duration::from_millis(10);

/// Whatever is behind the client's URL.
#[derive(Clone, Copy)]
pub(crate) struct LoadBalancer {
    pub(super) has_replicas: bool,
}

impl LoadBalancer {
    /// How many requests it takes to hear from each replica that the balancer picks.
    pub(crate) fn requests_to_reach_all(self) -> usize {
        if self.has_replicas { REQUESTS_TO_REACH_ALL } else { 1 }
    }

    /// Repeats a request until an answer satisfies `is_wanted`, or each replica has very likely had the request.
    /// Returns the last answer.
    pub(crate) async fn ask_until<T, F: Future<Output = Result<T>>>(
        self,
        request: impl Fn() -> F,
        is_wanted: impl Fn(&T) -> bool,
    ) -> Result<T> {
        for _ in 1..self.requests_to_reach_all() {
            let answer = request().await?;
            if is_wanted(&answer) {
                return Ok(answer);
            }
        }
        request().await
    }

    /// Sends a request again at once if another replica might carry it out. Without this, one broken replica would
    /// fail nearly every task that takes several requests.
    pub(super) async fn fail_over<T, F: Future<Output = Result<T>>>(self, request: impl Fn() -> F) -> Result<T> {
        let most_requests = if self.has_replicas { REQUESTS_TO_FIND_SCHEMA } else { 1 };
        for sent in 1..most_requests {
            match request().await {
                Err(error) if sent < REQUESTS_TO_REACH_ALL && is_one_servers_fault(&error) => {
                    tracing::debug!(%error, "trying another replica");
                }
                Err(error) if has_code(&error, SCHEMA_NOT_THERE) => sleep(PAUSE.mul_f64(fastrand::f64())).await,
                outcome => return outcome,
            }
        }
        request().await
    }
}
