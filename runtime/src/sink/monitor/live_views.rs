//! How the live views stand to this writer's, for the follower of a fold.

use crate::drift::catalog::Catalog;
use crate::error::Result;
use crate::schema::ddl;
use crate::schema::expected_view::ExpectedView;
use crate::schema::options::DdlMode;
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
}

impl LiveViews {
    pub(crate) async fn read(connection: &Connection) -> Result<Self> {
        let catalog = match connection.catalog().await {
            // An account that only writes to a cluster may be unable to read its catalog.
            Err(error) if !error.is_transient() => return Ok(Self::default()),
            catalog => catalog?,
        };
        let lineages = || connection.expected().views.iter().map(|view| (view, lineage(&catalog, view)));
        Ok(Self {
            are_newer: lineages().any(|(view, lineage)| is_newer(view, &lineage)),
            have_changed: lineages().any(|(_, lineage)| lineage.definitions().len() > 1),
            await_refold: lineages().any(|(view, _)| is_awaiting_refold(&catalog, view)),
        })
    }
}

/// Brings back this writer's views, after a rollback. A newer view could not read the rows that this writer's fold
/// makes. The lineages forget the newer definitions, so that the newer release replaces the views when it returns.
/// Returns whether it has replaced any view.
pub(crate) async fn restore_views(connection: &Connection) -> Result<bool> {
    let (catalog, schema) = (connection.catalog().await?, connection.expected());
    let replace = |view: &ExpectedView| {
        let live = Some(lineage(&catalog, view)).filter(|live| is_newer(view, live))?;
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
    let schema = connection.expected();
    if schema.options().ddl != DdlMode::Auto {
        return Ok(());
    }
    let catalog = connection.catalog().await?;
    for view in schema.views.iter().filter(|view| is_awaiting_refold(&catalog, view)) {
        connection.run_ddl(Extent::Schema, &view.replace(schema.options(), &lineage(&catalog, view))).await?;
    }
    Ok(())
}

fn is_awaiting_refold(catalog: &Catalog, view: &ExpectedView) -> bool {
    lineage(catalog, view).definitions().last() == Some(&view.definition)
        && catalog.connected.objects.get(&view.name).is_some_and(|live| awaits_refold(&live.select))
}

fn lineage(catalog: &Catalog, view: &ExpectedView) -> FlatLineage {
    catalog.connected.objects.get(&view.name).map(|live| FlatLineage::parse(&live.comment)).unwrap_or_default()
}

fn is_newer(view: &ExpectedView, live: &FlatLineage) -> bool {
    !live.definitions().is_empty()
        && FlatLineage::decide(Some(live), view.definition, Occasion::Recheck) == ViewAction::Leave
}
