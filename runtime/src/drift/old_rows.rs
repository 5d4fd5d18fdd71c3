//! What a writer's views do to the rows that are stored already.

use super::catalog::{Failure, Object};
use super::clauses::Clauses;
use super::findings::ServerCheck;
use super::fix::{Fix, Risk};
use crate::column::flat_column::FlatColumn;
use crate::column::stored::hash_in;
use crate::column::table_column::TableColumn;
use crate::schema::expected_view::ExpectedView;
use crate::schema::table::TableKind;
use crate::sql::lexer::{Token, tokenize};
use crate::sql::writer::list;
use crate::view::statement::fixes;
use crate::view::stored::columns::StoredView;

/// What creating or replacing one view does to its readers.
#[derive(Default)]
pub(super) struct Effects {
    notes: Vec<String>,
    breaks_queries: bool,
}

impl Effects {
    /// The failures that were found among the stored rows.
    pub(super) fn of_checks(cx: &ServerCheck<'_>, expected: &ExpectedView) -> Self {
        let notes = Vec::from_iter(describe_failures(cx, expected));
        Self { breaks_queries: !notes.is_empty(), notes }
    }

    /// The columns in which the live view differs, and the failures.
    pub(super) fn of_replacing(cx: &ServerCheck<'_>, expected: &ExpectedView, live: &Object) -> Self {
        let (select, kept) = (Clauses::of(&live.select), expected.view.all_columns());
        let old = select.columns();
        let dropped =
            Vec::from_iter(old.iter().map(|(name, _)| name).filter(|name| !kept.iter().any(|kept| kept.0 == **name)));
        let mut effects = Self { notes: Vec::new(), breaks_queries: !dropped.is_empty() };
        if !dropped.is_empty() {
            effects.notes.push(format!("Replacing it drops the columns {}.", quoted(&dropped)));
        }

        let (mut changed, mut may_be_renamed, mut may_fail) = (Vec::new(), Vec::new(), false);
        for (column, stored) in expected.view.columns().iter().zip(StoredView::of(&expected.view).values) {
            let (name, ty) = (column.name(), column.ty());
            let change = match (old.iter().find(|(old, _)| old == name), live.columns.get(name)) {
                (None, _) => "is new".to_owned(),
                (_, Some((old, _))) if ty != old.as_str() => format!("changes from {old} to {ty}"),
                (Some((_, expression)), _) if reads_as(column, &stored, expression) => continue,
                _ => "reads other keys or forms".to_owned(),
            };
            let is_added_silently = change == "is new" && may_be_missing(column) && !cx.schema.is_folded();
            if is_added_silently && !dropped.iter().any(|key| literals(column).contains(key)) {
                may_be_renamed.push(name);
            }
            may_fail |= !is_added_silently;
            let count = if cx.catalog.failures.is_some() && failures(cx, expected).all(|failure| failure.column != name)
            {
                " (0 rows fail)"
            } else {
                ""
            };
            changed.push(format!("`{name}` {change}{count}"));
        }
        if !changed.is_empty() {
            effects.notes.push(format!("The changed columns: {}.", list(changed)));
        }
        if !dropped.is_empty() && !may_be_renamed.is_empty() {
            effects.notes.push(format!(
                "This may be a rename: old rows read {} as NULL or as the default, and not from {}, unless the field \
                 has #[serde(alias)].",
                quoted(&may_be_renamed),
                quoted(&dropped)
            ));
        }
        if may_fail && cx.catalog.failures.is_none() && has_rows(cx) {
            let note = "A query fails where such a column cannot read an old row. `Sink::plan_for` counts those rows.";
            effects.notes.push(note.to_owned());
            effects.breaks_queries = true;
        }
        let found = Self::of_checks(cx, expected);
        Self {
            notes: [effects.notes, found.notes].concat(),
            breaks_queries: effects.breaks_queries || found.breaks_queries,
        }
    }

    /// A description of the view, followed by the effects.
    pub(super) fn after(&self, description: &str) -> String {
        if self.notes.is_empty() { description.to_owned() } else { format!("{description}. {}", self.notes.join(" ")) }
    }

    /// The fix that creates or replaces the view, which is not safe if it breaks queries.
    pub(super) fn applied_to(&self, fix: Fix) -> Fix {
        Fix { risk: if self.breaks_queries { Risk::AutomaticDestructive } else { fix.risk }, ..fix }
    }
}

pub(super) fn describe_failures(cx: &ServerCheck<'_>, expected: &ExpectedView) -> Option<String> {
    let describe = |Failure { column, rows, all_rows, commit_id, .. }: &Failure| {
        format!("`{column}` fails on {rows} of {all_rows} rows, as in the commit {commit_id}.")
    };
    let failures = Vec::from_iter(failures(cx, expected).map(describe));
    (!failures.is_empty()).then(|| format!("{} To fix that, {}.", failures.join(" "), fixes(&expected.view)))
}

fn failures<'a>(cx: &ServerCheck<'a>, expected: &ExpectedView) -> impl Iterator<Item = &'a Failure> {
    let name = cx.schema.first_with_same_rows(expected).name.clone();
    cx.catalog.failures.iter().flatten().filter(move |failure| failure.view == name)
}

pub(super) fn has_rows(cx: &ServerCheck<'_>) -> bool {
    let table = cx.schema.local_name(TableKind::State);
    cx.catalog.servers().filter_map(|server| server.objects.get(&table)).any(|table| table.has_rows)
}

/// Whether a live column reads the same keys in the same forms: it has the hash of the column's stored value in a name,
/// or the same strings. The server prints all other SQL in its own way.
pub(super) fn reads_as(column: &FlatColumn, stored: &TableColumn, live: &[Token]) -> bool {
    live.iter().any(|token| matches!(token, Token::Word(name) if name.contains(hash_in(&stored.name))))
        || literals(column).into_iter().all(|text| live.contains(&Token::Literal(text)))
}

fn literals(column: &FlatColumn) -> Vec<String> {
    let text = |token| if let Token::Literal(text) = token { Some(text) } else { None };
    tokenize(&column.expression()).into_iter().filter_map(text).collect()
}

/// Whether a row that lacks the column's key may read as NULL or as a default.
fn may_be_missing(column: &FlatColumn) -> bool {
    column.ty().is_nullable() || column.nodes().any(|node| !node.is_required())
}

fn quoted(names: &[impl AsRef<str>]) -> String {
    list(names.iter().map(|name| format!("`{}`", name.as_ref())))
}
