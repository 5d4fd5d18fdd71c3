//! Removes an aggregate or a tenant from every table.

use super::delete::{delete, has_rows, rows_remain};
use super::staging;
use crate::error::Result;
use crate::schema::table::TableKind;
use crate::sink::fill::copy::wait_for_running_inserts;
use crate::sink::server::connection::Connection;
use crate::sink::server::failure::{MISSING_OBJECT, has_code};
use crate::sink::write::preflight::change_all_tokens;

/// Deletes the rows that match, also from the tables of a rebuild, which would bring them back.
pub(crate) async fn erase(live: &Connection, condition: &str) -> Result<()> {
    for staging in live.with_retries(|| staging::existing(live, None)).await? {
        match erase_from(&staging, condition).await {
            // The rebuild has ended meanwhile, so its rows are in the live tables.
            Err(error) if has_code(&error, MISSING_OBJECT) => {}
            outcome => outcome?,
        }
    }
    let erased = erase_from(live, condition).await;
    // Even after a failure, some rows may be gone.
    erased.and(live.with_retries(|| change_all_tokens(live)).await)
}

async fn erase_from(connection: &Connection, condition: &str) -> Result<()> {
    let schema = &connection.schema;
    let mut kinds = Vec::new();
    // Whatever the options say: the history may have been turned off with its tables still there.
    for kind in [TableKind::History, TableKind::State, TableKind::Events] {
        let sql = format!("EXISTS TABLE {}", schema.qualified(schema.table_name(kind)));
        kinds.extend((connection.with_retries(|| connection.query(&sql)).await?.trim() != "0").then_some(kind));
    }
    // The history is the first, so a later catch-up has nothing to copy. One that is running may.
    for &kind in &kinds {
        if kind != TableKind::Events {
            connection.with_retries(|| wait_for_running_inserts(connection)).await?;
        }
        delete(connection, kind, condition).await?;
    }
    for kind in kinds {
        if has_rows(connection, kind, condition).await? {
            return Err(rows_remain(connection, "erase"));
        }
    }
    Ok(())
}
