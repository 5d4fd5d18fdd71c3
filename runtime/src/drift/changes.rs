//! What a release would change in its views, as a reader sees that.

use serde::Serialize;

use super::catalog::{Catalog, Object};
use super::clauses::Clauses;
use super::old_rows::reads_as;
use crate::schema::expected_view::ExpectedView;
use crate::schema::sink_schema::SinkSchema;
use crate::view::lineage::{FlatLineage, Occasion, ViewAction};
use crate::view::stored::columns::StoredView;

#[derive(Default, Serialize)]
pub(crate) struct Changes {
    pub(crate) added_views: Vec<String>,
    pub(crate) changed_views: Vec<ChangedViews>,
    pub(crate) removed_views: Vec<String>,
}

/// Some views, whose columns all change in the same way.
#[derive(Serialize)]
pub(crate) struct ChangedViews {
    pub(crate) views: Vec<String>,
    #[serde(flatten)]
    pub(crate) columns: ColumnChanges,
}

#[derive(Default, PartialEq, Serialize)]
pub(crate) struct ColumnChanges {
    pub(crate) added_columns: Vec<Column>,
    pub(crate) changed_columns: Vec<Column>,
    pub(crate) removed_columns: Vec<String>,
}

#[derive(PartialEq, Serialize)]
pub(crate) struct Column {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) ty: String,
    /// The column's type now, if that is another.
    pub(crate) was: Option<String>,
}

impl Changes {
    pub(crate) fn of(schema: &SinkSchema, catalog: &Catalog) -> Self {
        let (server, mut changes) = (&catalog.connected, Self::default());
        let action = |view: &ExpectedView| {
            let lineage = server.objects.get(&view.name).map(|live| FlatLineage::parse(&live.comment));
            FlatLineage::decide(lineage.as_ref(), view.definition, Occasion::StartUp)
        };
        // A writer that leaves the flat view to a newer release changes no view.
        if action(&schema.views[0]) == ViewAction::Leave {
            return changes;
        }
        for view in &schema.views {
            match server.objects.get(&view.name) {
                None => changes.added_views.push(view.name.clone()),
                Some(live) if action(view) == ViewAction::Replace => {
                    // The server does not list the columns of a view with a parameter.
                    let twin = server.objects.get(&view.name.replacen("_state_at", "_history_flat", 1));
                    let listed = twin.filter(|_| live.has_parameter()).unwrap_or(live);
                    changes.add(view, ColumnChanges::of(view, live, listed));
                }
                Some(_) => {}
            }
        }
        let is_ours = |live: &Object| live.is_view_of(schema);
        changes
            .removed_views
            .extend(server.other_views.iter().filter(|(_, live)| is_ours(live)).map(|it| it.0.clone()));
        changes
    }

    fn add(&mut self, view: &ExpectedView, columns: ColumnChanges) {
        match self.changed_views.iter_mut().find(|changed| changed.columns == columns) {
            Some(changed) => changed.views.push(view.name.clone()),
            None if columns == ColumnChanges::default() => {}
            None => self.changed_views.push(ChangedViews { views: vec![view.name.clone()], columns }),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.added_views.is_empty() && self.changed_views.is_empty() && self.removed_views.is_empty()
    }
}

impl ColumnChanges {
    /// `listed` has the live columns' types.
    fn of(ExpectedView { view, .. }: &ExpectedView, live: &Object, listed: &Object) -> Self {
        let (select, kept, mut changes) = (Clauses::of(&live.select), view.all_columns(), Self::default());
        let old = select.columns();
        for (column, stored) in view.columns().iter().zip(StoredView::of(view).values) {
            let (name, ty) = (column.name().to_owned(), column.ty().to_string());
            let was = listed.columns.get(&name).map(|(was, _)| was.clone()).filter(|was| *was != ty);
            match old.iter().find(|(old, _)| *old == name) {
                None => changes.added_columns.push(Column { name, ty, was }),
                Some((_, expression)) if was.is_none() && reads_as(column, &stored, expression) => {}
                Some(_) => changes.changed_columns.push(Column { name, ty, was }),
            }
        }
        changes.removed_columns.extend(old.into_iter().map(|it| it.0).filter(|old| kept.iter().all(|it| it.0 != *old)));
        changes
    }
}
