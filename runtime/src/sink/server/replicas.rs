//! Requests to replicas. Behind a load balancer, each request may reach another replica, and any replica may be
//! stopped, may lag, or may have lost its disk.

use std::time::Duration;

use tokio::time::sleep;

use super::failure::{SCHEMA_NOT_THERE, has_code, is_for_stopped_replicas, is_one_servers_fault, server_error};
use crate::error::{Error, ErrorKind, Result};
use crate::sink::random::random_fraction;

/// How many requests it takes to hear from each replica behind a load balancer.
const REQUESTS_TO_REACH_ALL: usize = 8;

/// How many more requests look for a replica that has the schema. A missing schema is a permanent error, so bad luck
/// must not be its cause.
const REQUESTS_TO_FIND_SCHEMA: usize = 24;
/// The longest pause before each of those. Without random pauses, two tasks can take turns in step with the replicas.
const PAUSE: Duration = Duration::from_millis(10);

/// Which replicas have carried a change out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// A replica is stopped, or lacks the table. It gets the change when it is back.
    RunningReplicas,
    AllReplicas,
}

/// The servers behind the client's URL.
#[derive(Clone, Copy)]
pub(crate) struct Replicas {
    requests: usize,
}

impl Replicas {
    pub(super) fn new(is_replicated: bool) -> Self {
        Self { requests: if is_replicated { REQUESTS_TO_REACH_ALL } else { 1 } }
    }

    /// Repeats a request so often that each replica has very likely had it, and returns every answer.
    pub(crate) async fn ask_each<T, F: Future<Output = Result<T>>>(self, request: impl Fn() -> F) -> Result<Vec<T>> {
        let mut answers = Vec::new();
        for _ in 0..self.requests {
            answers.push(request().await?);
        }
        Ok(answers)
    }

    /// Repeats a request until an answer satisfies `is_wanted`, or each replica has very likely had the request.
    /// Returns the last answer.
    pub(crate) async fn ask_until<T, F: Future<Output = Result<T>>>(
        self,
        request: impl Fn() -> F,
        is_wanted: impl Fn(&T) -> bool,
    ) -> Result<T> {
        for _ in 1..self.requests {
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
        let to_find_schema = if self.requests > 1 { self.requests + REQUESTS_TO_FIND_SCHEMA } else { 1 };
        for sent in 1..to_find_schema {
            match request().await {
                Err(error) if sent < self.requests && is_one_servers_fault(&error) => {
                    tracing::debug!(%error, "trying another replica");
                }
                Err(error) if has_code(&error, SCHEMA_NOT_THERE) => sleep(PAUSE.mul_f64(random_fraction())).await,
                outcome => return outcome,
            }
        }
        request().await
    }
}

/// A row of the reply to a statement `ON CLUSTER`: a server's host and port, its error code and message, and two
/// counts. The code is 0 for success, and NULL if the server has not answered in time.
pub(super) type ServerOutcome = (String, u16, Option<i64>, Option<String>, u64, u64);

/// The outcome of a statement `ON CLUSTER`. A stopped or empty replica does not fail the statement.
pub(super) fn cluster_outcome(servers: Vec<ServerOutcome>) -> Result<Reach> {
    let (mut reach, mut is_done, mut last_error) = (Reach::AllReplicas, false, None);
    for (host, port, code, message, ..) in servers {
        if code == Some(0) {
            is_done = true;
            continue;
        }
        reach = Reach::RunningReplicas;
        let unanswered = || Error::new(ErrorKind::Unavailable, format!("{host}:{port} has not finished the statement"));
        let error = message.as_deref().and_then(server_error).unwrap_or_else(unanswered);
        if is_for_stopped_replicas(&error) {
            is_done = true;
        } else if error.code().is_none() || has_code(&error, SCHEMA_NOT_THERE) {
            tracing::warn!(%error, host, port, "a replica has not carried a statement out");
            last_error = Some(error);
        } else {
            return Err(error);
        }
    }
    last_error.filter(|_| !is_done).map_or(Ok(reach), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_on_a_cluster_needs_one_server_and_no_refusal() {
        let outcome = |codes: &[Option<i64>]| {
            let message = |code| format!("Code: {code}. DB::Exception: some replicas are inactive (version 1.2.3.4)");
            let servers = codes.iter().map(|&code| ("host".to_owned(), 9000, code, code.map(message), 0, 0));
            cluster_outcome(servers.collect()).map_err(|error| error.code())
        };
        assert_eq!(outcome(&[Some(0), Some(0)]), Ok(Reach::AllReplicas));
        for codes in [[Some(0), None], [Some(253), Some(0)], [Some(341), None]] {
            assert_eq!(outcome(&codes), Ok(Reach::RunningReplicas));
        }
        assert_eq!(outcome(&[Some(0), Some(497)]), Err(Some(497)));
        assert_eq!(outcome(&[Some(60), Some(60)]), Err(Some(60)));
        assert_eq!(outcome(&[None, None]), Err(None));
    }
}
