//! Says what differs between two snapshots, and what that does to queries and old rows.

use super::file::{Column, Section, Snapshot};
use super::keys::{effect_of_missing_key, has_same_key};
use crate::column::node::are_events;
use crate::view::description::View;

const NEW_ROWS_FIELD: &str = ": FAILS on old rows that lack its field's key";

/// `views` are the views that `new` describes.
pub(super) fn changes(old: &Snapshot<'_>, new: &Snapshot<'_>, views: &[View]) -> Vec<String> {
    let mut changes = column_changes(&old.flat, &new.flat, &views[0]);
    changes.extend(returned_keys(old, &old.flat, &new.flat, &views[0]));
    for name in old.all("view").difference(&new.all("view")) {
        changes.push(format!("removed the view {name}: BREAKS queries that read it"));
    }
    for (view, described) in new.views.iter().zip(&views[1..]) {
        let name = view.get("view");
        let returned = returned_keys(old, old.view(name).unwrap_or(&Section::default()), view, described);
        changes.extend(returned.iter().map(|change| format!("in {name}: {change}")));
        let Some(old) = old.view(name) else {
            changes.push(format!(
                "added the view {name}{}",
                if fails_without_key(described) { NEW_ROWS_FIELD } else { "" }
            ));
            continue;
        };
        let mut own = column_changes(old, view, described);
        if !reads_all_keys_of(view.get("rows"), old.get("rows")) {
            let effect =
                if fails_without_key(described) { "the view FAILS on old rows" } else { "old rows give NO elements" };
            own.push(format!("its rows come from another key: {effect} unless a `#[serde(alias)]` covers them"));
        }
        if own.is_empty() && old.get("fingerprint") != view.get("fingerprint") {
            own.push("its `SELECT` has changed".to_owned());
        }
        changes.extend(own.iter().map(|change| format!("in {name}: {change}")));
    }
    for name in old.all("event").difference(&new.all("event")) {
        changes.push(format!("no view reads the events named {name} any more, unless that is a `#[serde(alias)]`"));
    }
    for (fact, value) in new.flat.facts.iter().filter(|(fact, value)| old.flat.get(fact) != *value) {
        let effect = if matches!(*fact, "context" | "aggregate") {
            ": BREAKS queries, and the old tables stay behind"
        } else {
            ""
        };
        changes.push(format!("the {fact} is {value}, and was {}{effect}", old.flat.get(fact)));
    }
    if changes.is_empty() {
        changes.push("the file has lines that do not belong, or has them in another order".to_owned());
    }
    changes
}

/// Whether this is the view of a `rows` field that every row must have.
fn fails_without_key(view: &View) -> bool {
    view.source
        .parent()
        .is_some_and(|(parent, field, _)| parent.nodes[field].is_required() && !are_events(parent.nodes))
}

/// The columns that read a key anew, which an earlier column had read.
fn returned_keys(snapshot: &Snapshot<'_>, old: &Section<'_>, new: &Section<'_>, view: &View) -> Vec<String> {
    let retired =
        Vec::from_iter(snapshot.retired.iter().filter(|(view, _)| *view == new.view_name()).map(|retired| &retired.1));
    let returned = new.columns.iter().zip(view.columns()).filter_map(|(Column { name, ty, .. }, column)| {
        let is_its_key = |earlier: &&Column<'_>| has_same_key(column, earlier.expression);
        let earlier =
            retired.iter().copied().find(is_its_key).filter(|_| !old.columns.iter().any(|old| is_its_key(&old)))?;
        let effect = if earlier.ty == *ty {
            "reads those values"
        } else {
            "FAILS on each of those values that it does not hold"
        };
        Some(format!(
            "{name} {ty} reads the RETIRED key of {} {}: old rows may still have that key, and the column {effect}. \
             If the meaning or the unit has changed, use a new key",
            earlier.name, earlier.ty
        ))
    });
    returned.collect()
}

fn column_changes(old: &Section<'_>, new: &Section<'_>, view: &View) -> Vec<String> {
    let mut changes = Vec::new();
    let removed = Vec::from_iter(old.columns.iter().filter(|column| new.column(column.name).is_none()));
    changes.extend(
        removed.iter().map(|Column { name, ty, .. }| format!("removed {name} {ty}: BREAKS queries that read it")),
    );
    let old_expressions = Vec::from_iter(old.columns.iter().map(|column| column.expression));
    for (Column { name, ty, expression, variants }, column) in new.columns.iter().zip(view.columns()) {
        let effect = match view.is_folded() {
            true => "FAILS, until the follower has refolded the row,",
            false => effect_of_missing_key(column, &old_expressions),
        };
        let covers = |old: &Column<'_>| old.ty == *ty && reads_all_keys_of(expression, old.expression);
        changes.extend(match old.column(name) {
            None if old.columns.iter().any(covers) => {
                Some(format!("added {name} {ty}: reads old rows through its alias, or the same key"))
            }
            None => {
                let hint = match removed.first() {
                    _ if view.is_folded() => String::new(),
                    _ if effect == "FAILS" => {
                        "; add `#[serde(alias)]`, `#[serde(default)]` or `#[sink(nullable)]`, or rebuild".to_owned()
                    }
                    Some(removed) => format!("; if it is a RENAME, as of {}, add `#[serde(alias)]`", removed.name),
                    None => String::new(),
                };
                Some(format!("added {name} {ty}: {effect} on old rows that lack its key{hint}"))
            }
            Some(old) if old.ty != *ty => Some(format!(
                "retyped {name} from {} to {ty}: may BREAK queries, and FAILS on each old value that the new type does \
                 not hold; if the unit has changed, use a new key",
                old.ty
            )),
            Some(old) if old.expression != *expression && covers(old) => {
                Some(format!("{name} reads another key, and old rows through its alias"))
            }
            Some(old) if old.expression != *expression => Some(format!(
                "{name} reads another key or form: it {effect} on old rows unless a `#[serde(alias)]` covers them"
            )),
            Some(_) => None,
        });
        if let Some(old) = old.column(name) {
            for gone in old.variants.iter().filter(|variant| !variants.contains(variant)) {
                changes.push(format!(
                    "{name} lost the variant {gone}: old rows keep that name, and the columns of the variants' \
                     fields FAIL on those rows, unless the name is a `#[serde(alias)]`"
                ));
            }
            let added = variants.iter().filter(|variant| !old.variants.contains(variant));
            changes.extend(added.map(|variant| format!("{name} gained the variant {variant}")));
        }
    }
    changes
}

/// Whether two expressions are the same, except that `new` may look under more keys.
fn reads_all_keys_of(new: &str, old: &str) -> bool {
    let (new, old) = (parts(new), parts(old));
    new.len() == old.len() && new.iter().zip(&old).all(|(new, old)| old.iter().all(|text| new.contains(text)))
}

/// Cuts an expression at its string literals. A key with aliases, which is written
/// `if(JSONHas(.., 'key'), 'key', 'alias')`, gives one part with all of them.
fn parts(mut sql: &str) -> Vec<Vec<&str>> {
    const ALIASES: &str = "if(JSONHas(";
    let mut parts = Vec::new();
    while let Some(start) = [sql.find('\''), sql.find(ALIASES)].into_iter().flatten().min() {
        parts.push(vec![&sql[..start]]);
        sql = &sql[start..];
        // Quotes inside a literal are escaped as `\x27`, so every second piece between quotes is a literal.
        let (mut keys, mut len) = (Vec::new(), 0);
        // `depth` is the depth of parentheses. `condition` is the depth of the `JSONHas` whose arguments are being
        // skipped.
        let (mut depth, mut condition) = (0_usize, None);
        'part: for (index, piece) in sql.split_inclusive('\'').enumerate() {
            if index % 2 == 1 {
                keys.extend(condition.is_none().then_some(piece));
                len += piece.len();
                if depth == 0 {
                    break;
                }
                continue;
            }
            for (at, byte) in piece.bytes().enumerate() {
                len += 1;
                if byte == b'(' {
                    condition = condition.or(piece[..at].ends_with("JSONHas").then_some(depth));
                    depth += 1;
                } else if byte == b')' {
                    depth = depth.saturating_sub(1);
                    condition.take_if(|outer| *outer == depth);
                    if depth == 0 {
                        break 'part;
                    }
                }
            }
        }
        parts.push(keys);
        sql = &sql[len..];
    }
    parts.push(vec![sql]);
    parts
}

#[cfg(test)]
mod tests {
    use super::reads_all_keys_of;

    #[test]
    fn only_an_alias_at_the_same_place_covers_a_key() {
        let aliased = "f(s, 'x', if(JSONHas(s, 'x', 'a)'), 'a)', if(JSONHas(s, 'x', 'b'), 'b', 'c')), 'UInt8')";
        for (old, is_covered) in [
            ("f(s, 'x', 'a)', 'UInt8')", true),
            ("f(s, 'x', if(JSONHas(s, 'x', 'c'), 'c', 'b'), 'UInt8')", true),
            ("f(s, 'x', 'x', 'UInt8')", false),
            ("f(s, 'b', 'UInt8')", false),
            ("g(s, 'x', 'b', 'UInt8')", false),
            ("f(s, 'x", false),
        ] {
            assert_eq!(reads_all_keys_of(aliased, old), is_covered, "{old}");
        }
    }
}
