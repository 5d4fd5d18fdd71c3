//! How the live views stand to this writer's, and how a follower changes them once it has rewritten the rows.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::checks::SchemaMonitor;
use crate::drift::catalog::Catalog;
use crate::error::Result;
use crate::schema::ddl;
use crate::schema::expected_view::ExpectedView;
use crate::schema::options::DdlMode;
use crate::schema::sink_schema::SinkSchema;
use crate::sink::server::connection::{Connection, Extent};
use crate::view::lineage::{FlatLineage, Occasion, ViewAction};
use crate::view::mark::awaits_refold;

/// What the views' lineages say.
#[derive(Default)]
pub(crate) struct LiveViews {
    /// Whether a newer writer has defined one of the views.
    pub(crate) are_newer: bool,
    /// Whether one of the views has had another definition before.
    pub(crate) have_changed: bool,
    /// Whether one of the views waits for the end of a refold.
    pub(crate) await_refold: bool,
    /// Whether the history may lack commits, and would keep them if they were written again.
    pub(crate) await_whole_history: bool,
}

impl LiveViews {
    pub(crate) async fn read(connection: &Connection) -> Result<Self> {
        let Some(catalog) = connection.catalog_if_readable().await? else { return Ok(Self::default()) };
        let lineages = || connection.expected().views.iter().map(|view| (view, lineage(&catalog, view)));
        // Since this writer's start-up, a holder may have taken the views back and made their lineages forget it.
        let occasion =
            if connection.schema.options().ddl == DdlMode::Auto { Occasion::StartUp } else { Occasion::Recheck };
        Ok(Self {
            are_newer: lineages().any(|(view, lineage)| is_left(view, &lineage, occasion)),
            have_changed: lineages().any(|(_, lineage)| lineage.definitions().len() > 1),
            await_refold: lineages().any(|(view, _)| is_awaiting_refold(&catalog, view)),
            await_whole_history: has_old_holes(&catalog, &connection.schema),
        })
    }
}

/// The highest revision among the views that [`restore_views`] would replace. `comments` has each view's comment.
pub(crate) fn other_revision(schema: &SinkSchema, comments: &BTreeMap<String, String>) -> Option<u32> {
    let revision = |view: &ExpectedView| {
        let live = FlatLineage::parse(comments.get(&view.name)?);
        live.definitions().last().filter(|_| is_left(view, &live, Occasion::Recheck)).map(|last| last.revision)
    };
    schema.views.iter().filter_map(revision).max()
}

/// Brings back this writer's views, after a rollback. A newer view could not read the rows that this writer's fold
/// makes. The lineages forget the newer definitions, so that the newer release replaces the views when it returns.
/// A view that only the newer release has is dropped, if it would mislead. Returns whether it has replaced any view.
pub(crate) async fn restore_views(connection: &Connection) -> Result<bool> {
    let catalog = connection.catalog().await?;
    let schema = expected(connection, &catalog);
    let leftovers = catalog.connected.other_views.iter().filter(|(_, live)| live.is_view_of(&schema));
    for (name, _) in leftovers.filter(|(name, live)| live.misleads(name, &schema)) {
        tracing::warn!(view = name, "dropping a view that this release's fold does not fill");
        connection.run_ddl(Extent::Schema, &ddl::drop_view(schema.options(), name)).await?;
    }
    let replace = |view: &ExpectedView| {
        let live = Some(lineage(&catalog, view)).filter(|live| is_left(view, live, Occasion::Recheck))?;
        let earlier = live.definitions().iter().take_while(|definition| **definition != view.definition);
        let lineage = earlier.fold(FlatLineage::default(), |lineage, definition| lineage.followed_by(*definition));
        let until_refolded = view.until_refolded(schema.options(), &schema.statements);
        Some(until_refolded.as_ref().unwrap_or(view).replace(schema.options(), &lineage))
    };
    // The flat view goes last, as it tells other writers whose views these are.
    let views = Vec::from_iter(schema.views.iter().rev().filter_map(replace));
    if views.is_empty() {
        return Ok(false);
    }
    tracing::warn!("no follower of the newer release is running: bringing back this release's views");
    let columns =
        schema.tables().into_iter().flat_map(|table| ddl::add_columns(schema.options(), &table, &table.stored));
    for sql in Vec::from_iter(columns.chain(views)) {
        connection.run_ddl(Extent::Schema, &sql).await?;
    }
    Ok(true)
}

/// Gives the views that have waited for a refold their usual statements.
pub(crate) async fn end_refold(connection: &Connection) -> Result<()> {
    if connection.schema.options().ddl != DdlMode::Auto {
        return Ok(());
    }
    let catalog = connection.catalog().await?;
    let schema = expected(connection, &catalog);
    for view in schema.views.iter().filter(|view| is_awaiting_refold(&catalog, view)) {
        connection.run_ddl(Extent::Schema, &view.replace(schema.options(), &lineage(&catalog, view))).await?;
    }
    Ok(())
}

/// Once every commit has been stored anew, lets the views of past states answer again.
pub(crate) async fn end_holes(connection: &Connection, monitor: &SchemaMonitor) -> Result<()> {
    let schema = &connection.schema;
    if connection.catalog_if_readable().await?.is_some_and(|catalog| has_old_holes(&catalog, schema)) {
        connection.run_ddl(Extent::Schema, &ddl::drop_view(schema.options(), &schema.holes_marker())).await?;
        if schema.options().ddl == DdlMode::Auto {
            monitor.check_without_waiting().await?;
        }
    }
    Ok(())
}

fn has_old_holes(catalog: &Catalog, schema: &SinkSchema) -> bool {
    catalog.has_holes_marker(schema) && catalog.cause_of_holes(schema).is_none() && schema.options().history
}

fn expected<'a>(connection: &'a Connection, catalog: &Catalog) -> Cow<'a, SinkSchema> {
    let schema = connection.expected();
    if catalog.shows_holes(schema) { Cow::Owned(schema.with_holes()) } else { Cow::Borrowed(schema) }
}

fn is_awaiting_refold(catalog: &Catalog, view: &ExpectedView) -> bool {
    lineage(catalog, view).definitions().last() == Some(&view.definition)
        && catalog.connected.objects.get(&view.name).is_some_and(|live| awaits_refold(&live.select))
}

fn lineage(catalog: &Catalog, view: &ExpectedView) -> FlatLineage {
    catalog.connected.objects.get(&view.name).map(|live| FlatLineage::parse(&live.comment)).unwrap_or_default()
}

/// Whether a check leaves the view to another writer, whose lineage this release can read.
fn is_left(view: &ExpectedView, live: &FlatLineage, occasion: Occasion) -> bool {
    !live.definitions().is_empty() && FlatLineage::decide(Some(live), view.definition, occasion) == ViewAction::Leave
}
