//! How a view can differ from the expected one.

use super::difference::{DifferenceKind as Kind, Severity};
use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use crate::column::stored::is_stored_name;
use crate::schema::ddl;
use crate::schema::sink_schema::ExpectedView;
use crate::view::lineage::{FlatLineage, ViewAction};

pub(super) fn check(cx: &mut ServerCheck<'_>, expected: &ExpectedView) {
    let schema = cx.schema;
    let name = &expected.name;
    let Some(live) = cx.server.objects.get(name) else {
        let lineage = FlatLineage::default().followed_by(expected.definition);
        // Of writers that race to create it, one wins, and the others decide again.
        let create = ddl::create_view(schema.options(), "CREATE VIEW IF NOT EXISTS", &expected.view, &lineage);
        let create = Fix::new(Phase::View, Risk::Automatic, [create]);
        return cx.differs(Kind::MissingObject, name, Severity::BreaksQueries, "is missing", Some(create));
    };
    let statement = expected.replace(schema.options(), &FlatLineage::parse(&live.comment));
    let replace = |risk| Some(Fix::new(Phase::View, risk, [statement.clone()]));
    // A writer that may not replace the view has not added its stored columns either.
    let take_over = || {
        let add: Vec<_> =
            schema.tables().iter().map(|table| ddl::add_columns(schema.options(), table, &table.stored)).collect();
        Fix::new(Phase::View, Risk::Destructive, [add.concat(), vec![statement.clone()]].concat())
    };
    match cx.action {
        ViewAction::Leave => {
            if let Some(column) = absent_stored_column(cx, &live.select) {
                let detail = format!("reads the missing column `{column}`: start the newer writer that made it");
                cx.differs(Kind::MissingColumn, name, Severity::Harmless, detail, Some(take_over()));
            }
            return;
        }
        ViewAction::Refuse => {
            let detail = format!(
                "was written by hand, so it is left alone: to hand it over, rename it or run `{}`",
                ddl::drop_view(schema.options(), name)
            );
            let fix = (live.engine == "View").then(take_over);
            return cx.differs(Kind::HandWrittenView, name, Severity::BreaksQueries, detail, fix);
        }
        ViewAction::Replace => {
            let detail = format!("is older than this writer's definition, {}", expected.definition);
            cx.differs(Kind::OutdatedView, name, Severity::BreaksQueries, detail, replace(Risk::Automatic));
        }
        _ => {}
    }
    for (column, expected_type) in expected.view.all_columns() {
        let (kind, detail) = match live.columns.get(&column) {
            Some((ty, _)) if *ty == expected_type => continue,
            Some((ty, _)) => (Kind::ColumnType, format!("has the column `{column}` as {ty}, not {expected_type}")),
            None => (Kind::MissingColumn, format!("lacks the column `{column}`")),
        };
        cx.differs(kind, name, Severity::BreaksQueries, detail, replace(Risk::Automatic));
    }
}

/// One that this `SELECT` reads and the state table lacks, as when an older writer made the table again.
fn absent_stored_column<'s>(cx: &ServerCheck<'_>, select: &'s str) -> Option<&'s str> {
    let state = cx.server.objects.get(cx.schema.state_table())?;
    let mut read = select.split(' ').filter_map(|word| word.strip_prefix("s."));
    read.find(|name| is_stored_name(name) && !state.columns.contains_key(*name))
}
