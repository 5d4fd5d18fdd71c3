//! Removes aggregates or a tenant from every table.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::delete::{delete, has_rows_on_disk, mutate, rows_remain};
use super::{followers, staging};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::table::TableKind;
use crate::sink::checkpoint::row::LAST_INSERT_SENT;
use crate::sink::fill::running_inserts::wait_for_running_inserts;
use crate::sink::server::change::Reach;
use crate::sink::server::connection::Connection;
use crate::sink::server::failure::{MISSING_OBJECT, SCHEMA_NOT_THERE, has_code};
use crate::sink::write::delivery::Delivery;
use crate::sink::write::erasures::Selection;
use crate::sql::writer::literal;

/// About the most bytes of ids in one mutation. ZooKeeper, and many a proxy, refuses more than a megabyte.
const BYTES_PER_MUTATION: usize = 450 << 10;

/// How often an erasure looks for leftover rows. An insert or a catch-up that was under way can leave some, and so can
/// mutations that run at the same time.
const ROUNDS: usize = 6;

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    First,
    /// Deletes only where it finds rows.
    Leftovers,
}

/// Fails unless the rows are gone from every replica.
pub(crate) async fn erase(delivery: &Delivery, selection: Selection) -> Result<()> {
    let message = match erase_from_running_replicas(delivery, selection).await {
        Ok(Reach::AllReplicas) => return Ok(()),
        Ok(Reach::RunningReplicas) => "the rows are erased from every running replica, but a replica is stopped and \
                                       still has them on its disk. It deletes them when it starts: call `erase` again \
                                       then, to make sure"
            .to_owned(),
        Err(error) if delivery.connection.is_replicated() && has_code(&error, SCHEMA_NOT_THERE) => format!(
            "the replica that answered lacks the tables, so another replica may still have the rows: call `erase` \
             again once that replica has its tables. {error}"
        ),
        Err(error) => return Err(error),
    };
    Err(Error::new(ErrorKind::Unavailable, message))
}

pub(crate) async fn erase_from_running_replicas(delivery: &Delivery, selection: Selection) -> Result<Reach> {
    let (live, conditions) = (&*delivery.connection, conditions(&selection));
    if conditions.is_empty() {
        return Ok(Reach::AllReplicas);
    }
    let selection = Arc::new(selection);
    live.stats.update(|stats| stats.erasures += 1);
    let _running = delivery.erasures.start(&selection).await;
    let has_followers = followers::announce_erasure(live, &selection).await?;
    let followers_have_seen_it = async {
        sleep(if has_followers { LAST_INSERT_SENT } else { Duration::ZERO }).await;
        Ok(())
    };
    let (mut reach, ()) = tokio::try_join!(delete_everywhere(live, &conditions, Pass::First), followers_have_seen_it)?;
    // Rows on a shard that DDL does not reach never go.
    for _ in 0..if live.schema.options().topology.ddl_reaches_all_shards() { ROUNDS } else { 2 } {
        live.with_retries(|| wait_for_running_inserts(live)).await?;
        match delete_everywhere(live, &conditions, Pass::Leftovers).await? {
            None => {
                followers::finish_erasure(live, &selection).await?;
                return Ok(reach.unwrap_or(Reach::AllReplicas));
            }
            again => reach = again,
        }
    }
    Err(rows_remain(live, "erase"))
}

/// One pass over all tables. Returns `None` if it ran no mutation.
async fn delete_everywhere(live: &Connection, conditions: &[String], pass: Pass) -> Result<Option<Reach>> {
    let mut reaches = Vec::new();
    // The staging tables of any rebuild come first, as their swap would bring the rows back.
    for staging in live.with_retries(|| staging::existing(live, None)).await? {
        match delete_from(&staging, &[], conditions, pass).await {
            // The rebuild has ended meanwhile, so its rows are in the live tables.
            Err(error) if has_code(&error, MISSING_OBJECT) => {}
            outcome => reaches.extend(outcome?),
        }
    }
    // That one replica lacks a live table says nothing about the other replicas.
    let required = if live.is_replicated() { live.schema.table_kinds() } else { &[] };
    reaches.extend(delete_from(live, required, conditions, pass).await?);
    Ok(reaches.into_iter().min())
}

/// Skips a table that is missing, unless the table is `required`.
async fn delete_from(
    connection: &Connection,
    required: &[TableKind],
    conditions: &[String],
    pass: Pass,
) -> Result<Vec<Reach>> {
    let from_table = async |kind| {
        let (name, mut reaches) = (connection.schema.table_name(kind), Vec::new());
        if !required.contains(&kind) && !connection.with_retries(|| connection.has_table(name)).await? {
            return Ok(reaches);
        }
        for condition in conditions {
            if pass == Pass::First {
                reaches.push(mutate(connection, kind, &format!("DELETE WHERE {condition}")).await?);
            } else if has_rows_on_disk(connection, kind, condition).await? {
                reaches.push(delete(connection, kind, condition).await?);
            }
        }
        Ok::<_, Error>(reaches)
    };
    // All three tables, whatever the options say: the history may have been turned off with its tables still there.
    Ok(try_join_all([TableKind::History, TableKind::State, TableKind::Events].map(from_table)).await?.concat())
}

/// Conditions that together select the rows, each short enough for one mutation.
fn conditions(selection: &Selection) -> Vec<String> {
    let tenants = match selection {
        Selection::Tenant(tenant) => return vec![format!("tenant_id = {}", literal(tenant))],
        Selection::Aggregates(tenants) => tenants,
    };
    let mut lists = Vec::<String>::new();
    for (tenant, ids) in tenants {
        for key in ids.iter().map(|id| format!("({}, {})", literal(tenant), literal(id))) {
            match lists.last_mut().filter(|list| list.len() + key.len() < BYTES_PER_MUTATION) {
                Some(list) => list.extend([",", &key]),
                None => lists.push(key),
            }
        }
    }
    lists.iter().map(|list| format!("(tenant_id, aggregate_id) IN ({list})")).collect()
}
