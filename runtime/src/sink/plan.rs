//! Makes a plan from the live schema and from the stored rows.

use super::monitor::shards::moved_aggregates;
use super::server::connection::{Connection, Extent};
use super::server::failure::{ACCESS_DENIED, not_clickhouse};
use crate::drift::catalog::{Catalog, Failure};
use crate::drift::detect::detect;
use crate::drift::plan::Plan;
use crate::error::Result;
use crate::sql::writer::list;
use crate::view::lineage::Occasion;

/// The plan, and the catalog that it is made from.
pub(super) async fn plan(connection: &Connection) -> Result<(Plan, Catalog)> {
    // Reading the catalog may change what is expected, so it comes first.
    let (catalog, schema) = (catalog_with_failures(connection).await?, connection.expected());
    let mut findings = detect(schema, &catalog, Occasion::StartUp);
    let moved = connection.with_short_retries(|| moved_aggregates(connection, &findings.drift)).await?;
    findings.remarks.extend(moved.map(|difference| difference.to_string()));
    Ok((Plan::of(findings, schema, &catalog), catalog))
}

async fn catalog_with_failures(connection: &Connection) -> Result<Catalog> {
    let read_catalog = || async {
        match connection.catalog_from(&Catalog::query_with_parts(&connection.schema)).await {
            Err(error) if error.code() == Some(ACCESS_DENIED) => connection.catalog().await,
            catalog => catalog,
        }
    };
    let mut catalog = connection.with_short_retries(read_catalog).await?;
    // Tables that have drifted may be unreadable, and the plan is what fixes them.
    catalog.failures = failures(connection, &catalog)
        .await
        .inspect_err(|error| tracing::warn!(%error, "the plan could not read the stored rows"))
        .ok();
    Ok(catalog)
}

/// Counts the rows that each column of each view cannot read.
async fn failures(connection: &Connection, catalog: &Catalog) -> Result<Vec<Failure>> {
    let (schema, mut failures) = (connection.expected(), Vec::new());
    let searched = schema.views_with_own_rows().map(|view| &view.view);
    for view in searched.filter(|view| catalog.connected.objects.contains_key(&view.table())) {
        for (columns, rows) in schema.statements.searches(view) {
            let counts = list((0..columns.len()).map(|n| format!("(countIf(fails_{n}), minIf(commit_id, fails_{n}))")));
            let sql = format!("SELECT count(), [{counts}] FROM ({rows})");
            let found = connection
                .with_short_retries(|| connection.query::<(u64, Vec<(u64, String)>)>(Extent::WholeTable, &sql));
            let (all_rows, counts) = found.await?.pop().ok_or_else(not_clickhouse)?;
            let failing = columns.into_iter().zip(counts).filter(|(_, (rows, _))| *rows > 0);
            failures.extend(failing.map(|(column, (rows, commit_id))| Failure {
                view: view.name(),
                column,
                rows,
                all_rows,
                commit_id,
            }));
        }
    }
    Ok(failures)
}
