//! Waits for the inserts that the server is running.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::Result;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::failure::ACCESS_DENIED;
use crate::sql::writer::{list, literal};

/// How long to wait for inserts that the sink cannot see: on another server, or without the grant to list them.
const UNSEEN_INSERTS: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Waits until the inserts that are now running on the aggregate's tables have ended, for at most `request_timeout`.
pub(crate) async fn wait_for_running_inserts(connection: &Connection) -> Result<()> {
    let schema = &connection.schema;
    let topology = &schema.options().topology;
    // Each insert into the history or the state table, and each copy from the history, names this prefix.
    let prefix = &literal(schema.qualified(schema.state_table()).trim_end_matches('`'));
    let list_running = |among: Option<Vec<String>>| async move {
        let condition = match among {
            None => format!("query_kind = 'Insert' AND position(query, {prefix}) > 0"),
            Some(ids) => format!("hex(query_id) IN ({})", list(ids.iter().map(|id| literal(id)))),
        };
        let sql = format!("SELECT hex(query_id) FROM system.processes WHERE {condition}");
        Ok(connection.query_all::<[String; 1]>(Extent::Schema, &sql).await?.into_flattened())
    };
    wait_until_ended(topology.replicated || topology.shards.is_some(), connection.timeout(), list_running).await
}

/// `list_running` gives the ids of the running inserts: first of all, and then of those among its last answer.
async fn wait_until_ended<F: Future<Output = Result<Vec<String>>>>(
    has_other_servers: bool,
    limit: Duration,
    list_running: impl Fn(Option<Vec<String>>) -> F,
) -> Result<()> {
    let (start, mut running) = (Instant::now(), None);
    if has_other_servers {
        sleep(UNSEEN_INSERTS).await;
    }
    while start.elapsed() < limit {
        running = match list_running(running).await {
            Err(error) if error.code() == Some(ACCESS_DENIED) => {
                sleep(UNSEEN_INSERTS.saturating_sub(start.elapsed())).await;
                break;
            }
            Ok(ids) if ids.is_empty() => break,
            ids => Some(ids?),
        };
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;
    use crate::error::{Error, ErrorKind};

    const MINUTE: Duration = Duration::from_secs(60);

    /// How long the wait takes if the insert `early` runs for this long, and a later insert never ends.
    async fn wait(has_other_servers: bool, early_runs_for: Duration) -> Duration {
        let start = Instant::now();
        let list_running = |among: Option<Vec<String>>| {
            let mut ids = Vec::from_iter((start.elapsed() < early_runs_for).then(|| "early".to_owned()));
            ids.extend(among.is_some().then(|| "later".to_owned()));
            ids.retain(|id| among.as_ref().is_none_or(|among| among.contains(id)));
            ready(Ok(ids))
        };
        wait_until_ended(has_other_servers, MINUTE, list_running).await.unwrap();
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn it_waits_for_the_inserts_that_ran_at_its_start_up_to_the_limit() {
        assert_eq!(wait(false, Duration::ZERO).await, Duration::ZERO);
        assert_eq!(wait(false, MINUTE / 2).await, MINUTE / 2);
        assert_eq!(wait(false, Duration::MAX).await, MINUTE);
        assert_eq!(wait(true, Duration::ZERO).await, UNSEEN_INSERTS);
    }

    #[tokio::test(start_paused = true)]
    async fn without_the_grant_it_waits_one_second_in_all() {
        for has_other_servers in [false, true] {
            let start = Instant::now();
            let denied = |_| ready(Err(Error::new(ErrorKind::Rejected, "denied").with_code(Some(ACCESS_DENIED))));
            wait_until_ended(has_other_servers, MINUTE, denied).await.unwrap();
            assert_eq!(start.elapsed(), UNSEEN_INSERTS);
        }
    }
}
