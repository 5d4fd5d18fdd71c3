//! One pass over a catalog, which finds each difference together with its fix.

use super::catalog::Catalog;
use super::difference::{DifferenceKind as Kind, Drift, Severity};
use super::findings::{Findings, ServerCheck};
use super::fix::{Fix, Phase, Risk};
use super::{holes, leftover_views, materialized_views, replicas, stored_columns, tables, views};
use crate::schema::ddl;
use crate::schema::owner::{self, Owner};
use crate::schema::sink_schema::SinkSchema;
use crate::sql::writer::literal;
use crate::view::lineage::{FlatLineage, Occasion};

impl Drift {
    /// Compares what the servers report with what the schema expects.
    pub fn between(schema: &SinkSchema, catalog: &Catalog) -> Self {
        detect(schema, catalog, Occasion::StartUp).drift
    }
}

/// Finds each difference and its fix. The fixes are in the order in which to apply them.
pub(crate) fn detect(schema: &SinkSchema, catalog: &Catalog, occasion: Occasion) -> Findings {
    let view = catalog.connected.objects.get(schema.state_flat_view());
    if !schema.is_folded() && catalog.shows_a_fold(schema) {
        return detect(&schema.folded(), catalog, occasion);
    }
    // An application's own sink must not take away the columns that its pipeline stores.
    if schema.options().store_columns.is_none() && catalog.shows_more_stored_columns(schema) {
        return detect(&schema.storing_all(), catalog, occasion);
    }
    let with_holes = catalog.shows_holes(schema).then(|| schema.with_holes());
    let schema = with_holes.as_ref().unwrap_or(schema);
    let lineage = view.map(|view| FlatLineage::parse(&view.comment));
    let flat_view_action = FlatLineage::decide(lineage.as_ref(), schema.definition(), occasion);

    let mut findings = Findings::default();
    for check in [check_owners, check_objects] {
        for (index, server) in catalog.servers().enumerate() {
            let (is_remote, findings) = (index > 0, &mut findings);
            check(&mut ServerCheck {
                schema,
                catalog,
                server,
                is_remote,
                worst_severity: Severity::BreaksWrites,
                occasion,
                flat_view_action,
                findings,
                needs_operator: false,
            });
        }
        // Tables that belong to someone else are not compared any further.
        if !findings.drift.is_empty() {
            break;
        }
    }
    findings.fixes.sort_by_key(|fix| fix.phase);
    findings
}

fn check_owners(cx: &mut ServerCheck<'_>) {
    let schema = cx.schema;
    for table in schema.tables() {
        let Some(live) = cx.server.objects.get(&table.name) else { continue };
        let (kind, detail, fix) = match owner::parse(&live.comment) {
            Owner::Aggregate(owner) if owner == *schema.aggregate_type() => continue,
            Owner::Aggregate(owner) => (
                Kind::Owner,
                format!("belongs to {owner}: change the `context` or `aggregate` of one of the two aggregates"),
                None,
            ),
            Owner::LaterFormat(format) => {
                (Kind::StorageFormat, format!("is in storage format {format}: upgrade clickhouse-sink"), None)
            }
            Owner::Unknown => {
                let change = format!("MODIFY COMMENT {}", literal(&table.comment));
                let sql = ddl::alter(schema.options(), &table.name, &change);
                let detail = "has no owner in its comment: rename it, or set the comment as the plan shows";
                (Kind::Owner, detail.to_owned(), Some(Fix::new(Phase::Alter, Risk::Destructive, [sql])))
            }
        };
        cx.report(kind, &table.name, Severity::BreaksWrites, detail, fix);
    }
}

fn check_objects(cx: &mut ServerCheck<'_>) {
    let schema = cx.schema;
    replicas::check_cloud(cx);
    if cx.is_remote && replicas::is_empty_replica(cx) {
        cx.worst_severity = Severity::EmptyReplica;
    }
    if !cx.server.has_database {
        let fix = Some(Fix::new(Phase::Create, Risk::Automatic, [ddl::create_database(schema.options())]));
        cx.report(Kind::MissingObject, schema.database(), Severity::BreaksWrites, "(the database) is missing", fix);
    }
    if !cx.is_remote {
        holes::check(cx);
    }
    schema.tables().iter().for_each(|table| tables::check(cx, table));
    if !schema.options().followed {
        tables::offer_followers_columns(cx);
    }
    // Nothing else can be created on an empty replica until its tables exist.
    if cx.worst_severity != Severity::EmptyReplica {
        materialized_views::check(cx);
        views::check(cx);
        leftover_views::check(cx);
    }
    if !cx.is_remote {
        stored_columns::offer_clean_up(cx);
    }
    // The writer is about to fail, so no fix is automatic: its error must describe the schema that the operator finds.
    if cx.needs_operator {
        cx.findings.fixes.iter_mut().for_each(|fix| fix.risk = fix.risk.left_to_operator());
    }
}
