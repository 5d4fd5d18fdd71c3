//! The text of a snapshot, which is a stored format.
//!
//! The file has `name: value` lines and then the flat view's columns. Each other view follows, starting with a `view:`
//! line. A column's line has its quoted name, its type, its expression and the quoted names of any variants, with tabs
//! between them. Last come the `retired:` lines, for the columns of earlier snapshots whose keys old rows may still
//! have. Such a line has a view's quoted name, and then the column's line.

use std::collections::BTreeSet;

use crate::column::expression::write_elements;
use crate::column::flat_column::FlatColumn;
use crate::column::node::{Node, json_column};
use crate::model::shape::Form;
use crate::sql::writer::{identifier, render};
use crate::view::description::View;
use crate::view::source::Origin;
use crate::view::state::ClickHouseSink;

const RETIRED: &str = "retired: ";

pub(super) fn print<T: ClickHouseSink>() -> String {
    format!(
        "# The flat view of an aggregate. `assert_snapshot` of clickhouse-sink writes this file.\n\
         context: {}\naggregate: {}\nrevision: {}\nstored: {}\nfingerprint: {}\n\n{}{}",
        identifier(T::AGGREGATE_TYPE.context()),
        identifier(T::AGGREGATE_TYPE.aggregate()),
        T::REVISION,
        T::STORED,
        T::FLAT_FINGERPRINT,
        String::from_iter(T::FLAT_COLUMNS.iter().map(print_column)),
        String::from_iter(T::VIEWS[1..].iter().map(print_view)),
    )
}

fn print_view(view: &View) -> String {
    let mut text = format!("\nview: {}\nfingerprint: {}\n", identifier(&view.name()), view.fingerprint());
    match (view.source.origin, view.source.parent()) {
        // The history views have the same columns as the views of the current state, so their columns are not listed.
        (Origin::History | Origin::StateAt | Origin::Timeline, _) => return text,
        (_, Some((parent, field, container))) => {
            let json = json_column(parent.nodes, parent.scope);
            text += &format!("rows: {}\n", render(|out| write_elements(out, parent.nodes, field, container, json)));
        }
        (_, None) => text.extend(view.event_names().iter().map(|name| format!("event: {}\n", identifier(name)))),
    }
    text.extend(view.columns().iter().map(print_column));
    text
}

fn print_column(column: &FlatColumn) -> String {
    let of_node = |node: &Node| match node.column {
        Some((_, Form::Tag(_, variants) | Form::Variant(variants) | Form::FlattenedVariant(variants))) => variants,
        _ => &[],
    };
    let variants = BTreeSet::from_iter(column.nodes().flat_map(of_node).copied().flatten());
    let variants = String::from_iter(variants.iter().map(|name| format!("\t{}", identifier(name))));
    format!("{}\t{}\t{}{variants}\n", identifier(column.name()), column.ty(), column.expression())
}

/// The lines that remember each column that `old` has or remembers, and whose key `new` does not read in the same way.
pub(super) fn print_retired(old: &Snapshot<'_>, new: &Snapshot<'_>) -> String {
    let live = old.sections().flat_map(|section| section.columns.iter().map(|column| (section.view_name(), column)));
    let is_read = |view: &str, old: &Column<'_>| {
        let section = new.sections().find(|section| section.view_name() == view);
        section.is_some_and(|section| section.columns.iter().any(|column| column.expression == old.expression))
    };
    let retired =
        old.retired.iter().map(|(view, column)| (*view, column)).chain(live).filter(|(view, old)| !is_read(view, old));
    let lines = retired
        .map(|(view, Column { name, ty, expression, .. })| format!("{RETIRED}{view}\t{name}\t{ty}\t{expression}\n"));
    let lines = String::from_iter(BTreeSet::from_iter(lines));
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

#[derive(Default)]
pub(super) struct Snapshot<'a> {
    /// The state's attributes and the flat view.
    pub(super) flat: Section<'a>,
    pub(super) views: Vec<Section<'a>>,
    /// The columns of earlier snapshots, each with its [view's name](Section::view_name).
    pub(super) retired: Vec<(&'a str, Column<'a>)>,
}

#[derive(Default, PartialEq)]
pub(super) struct Section<'a> {
    pub(super) facts: Vec<(&'a str, &'a str)>,
    pub(super) columns: Vec<Column<'a>>,
}

#[derive(PartialEq)]
pub(super) struct Column<'a> {
    pub(super) name: &'a str,
    pub(super) ty: &'a str,
    pub(super) expression: &'a str,
    pub(super) variants: Vec<&'a str>,
}

impl<'a> Snapshot<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let mut snapshot = Self::default();
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            snapshot.views.extend(line.starts_with("view: ").then(Section::default));
            let section = snapshot.views.last_mut().unwrap_or(&mut snapshot.flat);
            match line.split('\t').collect::<Vec<_>>()[..] {
                [view, name, ty, expression] if view.starts_with(RETIRED) => {
                    snapshot
                        .retired
                        .push((&view[RETIRED.len()..], Column { name, ty, expression, variants: Vec::new() }));
                }
                [name, ty, expression, ref variants @ ..] => {
                    section.columns.push(Column { name, ty, expression, variants: variants.to_vec() })
                }
                _ => section.facts.push(line.split_once(": ").unwrap_or((line, ""))),
            }
        }
        snapshot
    }

    /// Whether both have the same views. What they remember does not count.
    pub(super) fn has_schema_of(&self, other: &Self) -> bool {
        self.sections().eq(other.sections())
    }

    fn sections(&self) -> impl Iterator<Item = &Section<'a>> {
        [&self.flat].into_iter().chain(&self.views)
    }

    pub(super) fn view(&self, name: &str) -> Option<&Section<'a>> {
        self.views.iter().find(|view| view.get("view") == name)
    }

    /// Every value of this fact, in any section.
    pub(super) fn all(&self, fact: &str) -> BTreeSet<&'a str> {
        let facts = self.sections().flat_map(|section| &section.facts);
        facts.filter(|(name, _)| *name == fact).map(|(_, value)| *value).collect()
    }
}

impl<'a> Section<'a> {
    pub(super) fn get(&self, fact: &str) -> &'a str {
        self.facts.iter().find(|(name, _)| *name == fact).map_or("nothing", |(_, value)| value)
    }

    /// The view's quoted name, or `flat` for the flat view.
    pub(super) fn view_name(&self) -> &'a str {
        self.facts.iter().find(|(name, _)| *name == "view").map_or("flat", |(_, name)| name)
    }

    pub(super) fn column(&self, name: &str) -> Option<&Column<'a>> {
        self.columns.iter().find(|column| column.name == name)
    }
}
