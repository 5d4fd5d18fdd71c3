//! Lets the state table parse an object or a list once, and not once for each of its stored columns.
//!
//! A parse into a tuple differs from a column's own expression on unusual JSON. So a column takes its value from the
//! tuple only in an insert that has the column's [`mark`](crate::column::insert_mark). The column keeps its name,
//! as its values are the same.

use std::collections::{BTreeMap, BTreeSet};

use super::columns::{StoredLevel, StoredView};
use crate::column::expression;
use crate::column::insert_mark::is_marked;
use crate::column::json_member::JsonMember;
use crate::column::node::plain_path;
use crate::column::path::Path;
use crate::column::table_column::TableColumn;
use crate::model::ty::Container;
use crate::sql::condition::all;
use crate::sql::writer::{list, literal, render};
use crate::view::description::View;
use crate::view::elements::Elements;

/// Each column's definition repeats the type of its tuple, so a tuple must stay small.
const MEMBERS_PER_PARSE: usize = 16;

/// A member, and the index of its column in the view.
type Indexed = (usize, JsonMember);

/// The stored columns of a view of the state table, with fewer parses.
pub(super) fn share_parses(view: &View, mut stored: StoredView) -> StoredView {
    match Elements::of(&view.source) {
        None => groups(view, "state").iter().for_each(|members| read_object(view, &mut stored, members)),
        Some(field) if is_plain_list(field) && stored.levels.len() == 1 => {
            let groups = groups(view, "item").into_iter().filter(|members| members[0].1.object == "item");
            groups.for_each(|members| read_list(view, &mut stored, field, &members));
        }
        Some(_) => {}
    }
    stored
}

/// No insert marks a list inside an enum, so a shared parse of that list would be wasted.
fn is_plain_list(field: Elements) -> bool {
    field.container == Container::Array && plain_path(field.parent.nodes, field.field).is_some()
}

/// The members that can share a parse. No group is empty, or has a key twice.
fn groups(view: &View, json: &str) -> Vec<Vec<Indexed>> {
    let mut objects = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (index, column) in view.columns().iter().enumerate() {
        if let Some(member) = JsonMember::of(column, json) {
            objects.entry(member.object.clone()).or_default().insert(member.key, (index, member));
        }
    }
    let objects = Vec::from_iter(objects.into_values().map(|members| Vec::from_iter(members.into_values())));
    objects.iter().flat_map(|members| members.chunks(MEMBERS_PER_PARSE)).map(<[_]>::to_vec).collect()
}

fn read_object(view: &View, stored: &mut StoredView, members: &[Indexed]) {
    let [(_, first), _, ..] = members else { return };
    let parse = format!("JSONExtract({}, {})", first.object, literal(&tuple(members)));
    for ((index, member), position) in members.iter().zip(1..) {
        let (column, value) = (&view.columns()[*index], &mut stored.values[*index]);
        let is_marked = is_marked(&value.name);
        let shared = member.read_from(&format!("tupleElement({parse}, {position})"));
        let own = render(|out| expression::write(out, column.ty, &column.source, &state_unless(&is_marked)));
        value.wrap_expression(|_| format!("if({is_marked}, {shared}, {own})"));
    }
}

fn read_list(view: &View, stored: &mut StoredView, field: Elements, members: &[Indexed]) {
    // The server takes a list for empty if it finds no member in any element. So one member must be in every element.
    let is_required = |(index, _): &&Indexed| view.columns()[*index].ty.reads_zero_if_missing();
    let Some((required, _)) = members.iter().find(is_required) else { return };
    let has_elements = is_marked(&stored.values[*required].name);

    let path = Path::to_node("state", field.parent.nodes, field.field).arguments();
    let parse = format!("JSONExtract({path}, {})", literal(&format!("Array({})", tuple(members))));
    let elements = |json: &str| {
        render(|out| expression::write_elements(out, field.parent.nodes, field.field, field.container, json))
    };
    let take = |column: &mut TableColumn, shared: String| {
        let is_marked = all(BTreeSet::from([is_marked(&column.name), has_elements.clone()]));
        let own = |own: &str| own.replace(&elements("state"), &elements(&state_unless(&is_marked)));
        column.wrap_expression(|expression| format!("if({is_marked}, {shared}, {})", own(expression)));
    };
    for ((index, member), position) in members.iter().zip(1..) {
        let value = member.read_from(&format!("tupleElement(item, {position})"));
        take(&mut stored.values[*index], format!("arrayMap(item -> {value}, {parse})"));
    }
    if let [StoredLevel::Elements { positions, .. }] = &mut stored.levels[..] {
        take(positions, format!("arrayEnumerate({parse})"));
    }
}

fn tuple(members: &[Indexed]) -> String {
    format!("Tuple({})", list(members.iter().map(|(_, member)| &member.element)))
}

/// The JSON for a column's own expression. The server computes both branches of the `if` around that expression.
fn state_unless(is_marked: &str) -> String {
    format!("if({is_marked}, '', state)")
}
