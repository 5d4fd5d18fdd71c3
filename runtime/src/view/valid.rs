//! Compile-time checks for the mistakes that show only once a state's views are listed.

use super::description::View;
use super::source::{Origin, RowSource};
use crate::column::expression;
use crate::column::node::{Content, Node, ROOT, Source, write_name};
use crate::model::aggregate::{LONGEST_NAME, NameBuffer};
use crate::sql::sha256::Sha256;
use crate::sql::writer::{MAX_MESSAGE, SqlWriter, fail, same_text};

pub(super) const fn name_of_view(view: &View) -> NameBuffer {
    let mut bytes = [0; LONGEST_NAME];
    let mut out = SqlWriter::new(&mut bytes);
    view.write_name(&mut out);
    let len = out.filled();
    NameBuffer { bytes, len }
}

const fn name_of_position_column(level: &RowSource, is_innermost: bool) -> NameBuffer {
    let mut bytes = [0; LONGEST_NAME];
    let mut out = SqlWriter::new(&mut bytes);
    level.write_position_name(&mut out, is_innermost);
    let len = out.filled();
    NameBuffer { bytes, len }
}

#[track_caller]
pub(super) const fn fail_with(parts: &[&str]) -> ! {
    let mut message = [0; MAX_MESSAGE];
    let mut out = SqlWriter::new(&mut message);
    out.texts(parts);
    let len = out.len();
    fail(&message, len)
}

/// Fails the build if two views clash, or a column has the name of a system column.
#[track_caller]
pub const fn check_views(views: &[View]) {
    // A flag for each hash of a name. Only a name whose flag is already set is compared with the earlier names.
    let mut seen = [false; 4096];
    let mut index = 1;
    while index < views.len() {
        let (earlier, view) = (views.split_at(index).0, &views[index]);
        let name = name_of_view(view);
        let name = name.as_str();
        if was_seen(&mut seen, name) {
            check_name(earlier, name);
        }
        match (view.source.origin, view.source.parent()) {
            (Origin::Event(event), None) => {
                let mut names = event.names;
                while let [event_name, rest @ ..] = names {
                    if was_seen(&mut seen, event_name) {
                        check_event_name(earlier, event_name);
                    }
                    names = rest;
                }
                check_system_columns(view, name);
            }
            (Origin::State | Origin::Event(_), Some((_, field, _))) => {
                check_system_columns(view, name);
                check_variants_agree(view.source.nodes, field, name);
            }
            (Origin::Timeline, _) => check_system_columns(view, name),
            // The history views have the same columns as the views of the current state, so they need no check.
            _ => {}
        }
        index += 1;
    }
}

const fn was_seen<const N: usize>(seen: &mut [bool; N], name: &str) -> bool {
    let (mut bit, mut bytes) = (0, name.as_bytes());
    while let [byte, rest @ ..] = bytes {
        (bit, bytes) = ((bit * 31 + *byte as usize) % N, rest);
    }
    std::mem::replace(&mut seen[bit], true)
}

#[track_caller]
const fn check_name(mut earlier: &[View], name: &str) {
    while let [other, rest @ ..] = earlier {
        if same_text(name_of_view(other).as_str(), name) {
            fail_with(&[
                "two views would have the name `",
                name,
                "`: give one event `#[sink(view = \"..\")]`, or one `rows` field `rename`, with a name in a-z and 0-9",
            ]);
        }
        earlier = rest;
    }
}

#[track_caller]
const fn check_event_name(mut earlier: &[View], name: &str) {
    while let [other, rest @ ..] = earlier {
        let mut names = other.event_names();
        while let [other_name, rest @ ..] = names {
            if same_text(other_name, name) {
                fail_with(&[
                    "two views would read the events named `",
                    name,
                    "`: change the `name` or `alias` of one of the two events",
                ]);
            }
            names = rest;
        }
        earlier = rest;
    }
}

#[track_caller]
const fn check_system_columns(view: &View, view_name: &str) {
    let mut system = view.source.table_columns();
    while let [column, rest @ ..] = system {
        check_not_a_field(view, view_name, column.name);
        system = rest;
    }
    let (mut level, mut is_innermost) = (view.source, true);
    while let Some((parent, ..)) = level.parent() {
        let name = name_of_position_column(&level, is_innermost);
        check_not_a_field(view, view_name, name.as_str());
        let mut outer = parent;
        while let Some((next, ..)) = outer.parent() {
            if same_text(name_of_position_column(&outer, false).as_str(), name.as_str()) {
                let fix = "`: give one of the `rows` fields around it a `rename`";
                fail_with(&["the view `", view_name, "` would have two columns `", name.as_str(), fix]);
            }
            outer = next;
        }
        (level, is_innermost) = (parent, false);
    }
}

#[track_caller]
const fn check_not_a_field(view: &View, view_name: &str, system_name: &str) {
    let mut columns = view.columns();
    while let [column, rest @ ..] = columns {
        if same_text(column.name(), system_name) {
            let fix = "`: give the field of that name `#[sink(rename = \"..\")]` or `#[sink(skip)]`";
            fail_with(&["`", system_name, "` is a system column of the view `", view_name, fix]);
        }
        columns = rest;
    }
}

/// Variants with a `rows` field of the same name share its view, which reads every element with the first variant's
/// columns. So all of those fields must have the same columns.
#[track_caller]
const fn check_variants_agree(nodes: &'static [Node], field: usize, view_name: &str) {
    let mut other = nodes[field].next;
    while other != ROOT {
        if hash_elements(nodes, other) != hash_elements(nodes, field) {
            let fix = "`: give their `rows` fields the same type, or give one of those fields a `rename`";
            fail_with(&["variants disagree on the columns of the view `", view_name, fix]);
        }
        other = nodes[other].next;
    }
}

/// The hash of all SQL that reads the elements of a `rows` field.
const fn hash_elements(nodes: &'static [Node], field: usize) -> u64 {
    let mut hash = Sha256::new();
    let out = &mut SqlWriter::Hash(&mut hash);
    let mut index = field;
    while index < nodes[field].end {
        if let Some((ty, _)) = nodes[index].column {
            write_name(out, nodes, index);
            let source = Source::Derived { nodes, first: index };
            expression::write(out, ty, &source, "");
            // A `const fn` may not drop a `Source`, which can hold a `Vec`.
            std::mem::forget(source);
        } else if let Content::Rows(container) = nodes[index].content {
            out.number(container as u64);
            if index != field {
                write_name(out, nodes, index);
                expression::write_elements(out, nodes, index, container, "");
            }
        }
        index += 1;
    }
    hash.finish()
}
