//! Removes an aggregate or a tenant from every table.

use super::delete::{delete, has_rows_on_disk, rows_remain};
use super::staging;
use crate::error::Result;
use crate::schema::table::TableKind;
use crate::sink::fill::running_inserts::wait_for_running_inserts;
use crate::sink::server::connection::Connection;
use crate::sink::server::failure::{MISSING_OBJECT, has_code};

/// Deletes the rows that match. It starts with the staging tables of any rebuild, whose swap would bring them back.
pub(crate) async fn erase(live: &Connection, condition: &str) -> Result<()> {
    for staging in live.with_retries(|| staging::existing(live, None)).await? {
        match erase_from(&staging, condition).await {
            // The rebuild has ended meanwhile, so its rows are in the live tables.
            Err(error) if has_code(&error, MISSING_OBJECT) => {}
            outcome => outcome?,
        }
    }
    erase_from(live, condition).await
}

async fn erase_from(connection: &Connection, condition: &str) -> Result<()> {
    let mut kinds = Vec::new();
    // All three tables, whatever the options say: the history may have been turned off with its tables still there.
    for kind in [TableKind::History, TableKind::State, TableKind::Events] {
        let name = connection.schema.table_name(kind);
        kinds.extend(connection.with_retries(|| connection.has_table(name)).await?.then_some(kind));
    }
    // The history goes first, so that a later catch-up has nothing to copy. The wait after the history is for a
    // catch-up that is already copying.
    for &kind in &kinds {
        if kind != TableKind::Events {
            connection.with_retries(|| wait_for_running_inserts(connection)).await?;
        }
        delete(connection, kind, condition).await?;
    }
    for kind in kinds {
        if has_rows_on_disk(connection, kind, condition).await? {
            return Err(rows_remain(connection, "erase"));
        }
    }
    Ok(())
}
