use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::iter::successors;
use std::path::Path;
use std::{env, fs};

use crate::column::flat_column::FlatColumn;
use crate::column::node::{ROOT, Source};
use crate::model::shape::Form;
use crate::sql::writer::identifier;
use crate::view::state::ClickHouseSink;

const ACCEPT: &str = "CLICKHOUSE_SINK_ACCEPT";

/// Panics if the state's schema is not the one in this file, which you commit.
///
/// The message lists the columns and variants that were added, removed and retyped, says which of those break queries
/// or read as zero on old rows, and asks for a higher `revision`. With `CLICKHOUSE_SINK_ACCEPT=1` in the
/// environment, it writes the file instead.
#[track_caller]
pub fn assert_snapshot<T: ClickHouseSink>(path: impl AsRef<Path>) {
    let path = path.as_ref();
    let text = print::<T>();
    let old = match fs::read_to_string(path) {
        Ok(old) => Some(old),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => panic!("cannot read {}: {error}", path.display()),
    };
    let (old, new) = (old.as_deref().map(Snapshot::parse), Snapshot::parse(&text));
    if old.as_ref() == Some(&new) {
        return;
    }
    if env::var_os(ACCEPT).is_some_and(|value| !value.is_empty() && value != "0") {
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, &text));
        return written.unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
    }
    let Some(old) = old else {
        panic!("{} does not exist: run the test with {ACCEPT}=1 to write it, and commit it", path.display())
    };
    let raise = match old.get("revision").parse::<u32>() {
        Ok(revision) if T::REVISION <= revision && old.get("fingerprint") != new.get("fingerprint") => {
            format!("raise `revision` to {}, so that older writers yield, and ", revision as u64 + 1)
        }
        _ => String::new(),
    };
    panic!(
        "the schema of {} is not the one in {}:\n  - {}\nIf that is meant, {raise}run the test with {ACCEPT}=1",
        T::AGGREGATE_TYPE,
        path.display(),
        changes(&old, &new).join("\n  - ")
    );
}

/// The file is a stored format: `name: value` lines, and for each column its quoted name, its type, its
/// expression and the quoted names of any variants, with tabs between them.
fn print<T: ClickHouseSink>() -> String {
    let column = |column: &FlatColumn| {
        let variants: String = variants(column).iter().map(|name| format!("\t{}", identifier(name))).collect();
        format!("{}\t{}\t{}{variants}\n", identifier(column.name()), column.ty(), column.expression())
    };
    format!(
        "# The flat view of an aggregate. `assert_snapshot` of clickhouse-sink writes this file.\n\
         context: {}\naggregate: {}\nrevision: {}\nstored: {}\nfingerprint: {}\n\n{}",
        identifier(T::AGGREGATE_TYPE.context()),
        identifier(T::AGGREGATE_TYPE.aggregate()),
        T::REVISION,
        T::STORED,
        T::FLAT_FINGERPRINT,
        T::FLAT_COLUMNS.iter().map(column).collect::<String>()
    )
}

/// The names that an enum's column knows, aliases included.
fn variants(column: &FlatColumn) -> BTreeSet<&'static str> {
    let Source::Derived { nodes, first } = column.source else { return BTreeSet::new() };
    let of_node = |index: usize| match nodes[index].column {
        Some((_, Form::Tag(_, variants) | Form::Variant(variants) | Form::FlattenedVariant(variants))) => variants,
        _ => &[],
    };
    let indices = successors(Some(first), |&index| Some(nodes[index].next).filter(|&next| next != ROOT));
    indices.flat_map(of_node).copied().flatten().copied().collect()
}

#[derive(Default, PartialEq)]
struct Snapshot<'a> {
    facts: Vec<(&'a str, &'a str)>,
    columns: Vec<Column<'a>>,
}

#[derive(PartialEq)]
struct Column<'a> {
    name: &'a str,
    ty: &'a str,
    expression: &'a str,
    variants: Vec<&'a str>,
}

impl<'a> Snapshot<'a> {
    fn parse(text: &'a str) -> Self {
        let mut snapshot = Self::default();
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match line.split('\t').collect::<Vec<_>>()[..] {
                [name, ty, expression, ref variants @ ..] => {
                    snapshot.columns.push(Column { name, ty, expression, variants: variants.to_vec() })
                }
                _ => snapshot.facts.push(line.split_once(": ").unwrap_or((line, ""))),
            }
        }
        snapshot
    }

    fn get(&self, fact: &str) -> &str {
        self.facts.iter().find(|(name, _)| *name == fact).map_or("nothing", |(_, value)| value)
    }

    fn column(&self, name: &str) -> Option<&Column<'a>> {
        self.columns.iter().find(|column| column.name == name)
    }
}

fn changes(old: &Snapshot<'_>, new: &Snapshot<'_>) -> Vec<String> {
    let mut changes = Vec::new();
    for Column { name, ty, .. } in old.columns.iter().filter(|column| new.column(column.name).is_none()) {
        changes.push(format!("removed {name} {ty}: BREAKS queries that read it"));
    }
    for Column { name, ty, expression, variants } in &new.columns {
        let blank = if ty.contains("Nullable(") { "NULL" } else { "as ZERO" };
        changes.extend(match old.column(name) {
            None => Some(format!("added {name} {ty}: reads {blank} on old rows that lack its key")),
            Some(old) if old.ty != *ty => Some(format!(
                "retyped {name} from {} to {ty}: may BREAK queries, and an old value that does not fit reads {blank}, or as another",
                old.ty
            )),
            Some(old) if old.expression != *expression => Some(format!(
                "{name} reads another key or form: it reads {blank} on old rows unless a `#[serde(alias)]` covers them"
            )),
            Some(_) => None,
        });
        if let Some(old) = old.column(name) {
            for gone in old.variants.iter().filter(|variant| !variants.contains(variant)) {
                changes.push(format!(
                    "{name} lost the variant {gone}: old rows keep that name unless it is a `#[serde(alias)]`"
                ));
            }
            let added = variants.iter().filter(|variant| !old.variants.contains(variant));
            changes.extend(added.map(|variant| format!("{name} gained the variant {variant}")));
        }
    }
    for (fact, value) in new.facts.iter().filter(|(fact, value)| old.get(fact) != *value) {
        let effect = if matches!(*fact, "context" | "aggregate") {
            ": BREAKS queries, and the old tables stay behind"
        } else {
            ""
        };
        changes.push(format!("the {fact} is {value}, and was {}{effect}", old.get(fact)));
    }
    if changes.is_empty() {
        changes.push("the file has lines that do not belong, or has them in another order".to_owned());
    }
    changes
}
