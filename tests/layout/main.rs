//! The runtime's imports run one way, as the diagram in `docs/contributing.md` says, and the derive's copy of the
//! system columns agrees with the runtime.

// Each connector's source compiles here too. Only the public API is in reach, and no other connector.
#[expect(dead_code, unused_imports)]
#[path = "../../runtime/src/connectors/cqrs/mod.rs"]
mod outside_cqrs;
#[expect(dead_code, unused_imports)]
#[path = "../../runtime/src/connectors/postgres/mod.rs"]
mod outside_postgres;
#[path = "../../macros/src/system_columns.rs"]
mod system_columns;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use clickhouse_sink::{AggregateType, ClickHouseSink, FlatColumn, Scalar, SinkEvent, SinkOptions, SinkSchema};
use serde::Serialize;

/// A file may import from its own place in this list and from the places before it. Its place is the first entry
/// that its path starts with.
const PLACES: &[&str] = &[
    "error",
    "sql",
    "model",
    "column",
    "view",
    "schema",
    "dbt",
    "commit/json",
    "commit/row",
    "commit/check",
    "commit",
    "drift",
    "sink/lock",
    "sink/random",
    "sink/timers",
    "sink/meters",
    "sink/stats",
    "sink/block",
    "sink/server",
    "sink/fetch",
    "sink/fold",
    "sink/compare",
    "sink/fill",
    "sink/monitor",
    "sink/plan",
    "sink/write",
    "sink/checkpoint",
    "sink/amend",
    "sink/batcher",
    "sink/follower",
    "sink/fold_source",
    "sink/verify",
    "sink/guard",
    "sink/handle",
    "sink/pipeline",
    "sink/cli",
    "sink",
    "connectors",
    "testing",
];

type Module = Vec<String>;

/// Each file's module path and its code, without comments and unit tests.
fn read(folder: &Path, module: &[String], files: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let child = if name == "mod" { module.to_vec() } else { [module, &[name]].concat() };
        if path.is_dir() {
            read(&path, &child, files);
        } else if child != ["lib"] && child != ["private"] && child.last().unwrap() != "tests" {
            let text = fs::read_to_string(path).unwrap();
            let lines = text.split("#[cfg(test)]").next().unwrap().lines().map(str::trim);
            files.insert(child, Vec::from_iter(lines.filter(|line| !line.starts_with("//"))).join(" "));
        }
    }
}

/// Every path in the code that starts with `crate`, `super` or `self`, made absolute.
fn paths(module: &Module, code: &str) -> Vec<Module> {
    let mut paths = Vec::new();
    let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == ':' || c == '$';
    for (at, _) in ["crate::", "super::", "self::"].iter().flat_map(|start| code.match_indices(start)) {
        let (path, rest) = code[at..].split_at(code[at..].find(|c| !is_word(c)).unwrap());
        if code[..at].ends_with(is_word) || code[..at].ends_with("(in ") {
            continue;
        }
        let group = rest.strip_prefix('{').map_or("", |rest| rest.split('}').next().unwrap());
        for item in group.split(',') {
            let mut absolute = module.clone();
            for part in format!("{path}{}", item.trim()).split("::") {
                match part {
                    "crate" => absolute.clear(),
                    "super" => drop(absolute.pop()),
                    "self" => {}
                    name => absolute.push(name.to_owned()),
                }
            }
            paths.push(absolute);
        }
    }
    paths
}

#[test]
fn folders_import_one_way_and_no_files_import_each_other() {
    let mut files = BTreeMap::new();
    read(Path::new("../../runtime/src"), &[], &mut files);
    let rank = |module: &Module| {
        let path = module.join("/") + "/";
        PLACES.iter().position(|place| path.starts_with(&format!("{place}/"))).unwrap()
    };

    let mut imports = BTreeMap::new();
    for (module, code) in &files {
        let mut imported = BTreeSet::new();
        for path in paths(module, code) {
            let file = (1..=path.len()).rev().map(|len| path[..len].to_vec()).find(|file| files.contains_key(file));
            let file = file.unwrap_or_else(|| panic!("{module:?} imports {path:?} through lib.rs"));
            assert!(rank(&file) <= rank(module), "{module:?} imports {file:?}");
            imported.extend((file != *module).then_some(file));
        }
        imports.insert(module.clone(), imported);
    }
    assert!(imports.values().map(BTreeSet::len).sum::<usize>() > 100, "the imports were not found");

    // Removing the files that import none of the others leaves only cycles and what imports them.
    while let Some(leaf) = imports.iter().find(|(_, imported)| imported.iter().all(|one| !imports.contains_key(one))) {
        imports.remove(&leaf.0.clone());
    }
    assert!(imports.is_empty(), "there is a cycle among {:?}", imports.keys());
}

#[test]
fn the_derive_lists_the_system_columns_that_the_views_have() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", events = Paid)]
    struct Order {
        cents: u64,
    }

    #[derive(Serialize, SinkEvent)]
    struct Paid {
        cents: u64,
    }

    let objects = SinkSchema::of::<Order>(&SinkOptions::new("analytics")).unwrap().expected();
    for (view, listed) in
        [("sales_order_state_flat", system_columns::STATE), ("sales_order_event_paid", system_columns::EVENT)]
    {
        let columns = &objects.iter().find(|object| object.name == view).unwrap().columns;
        let names = Vec::from_iter(columns.iter().map(|(name, _)| name.as_str()));
        assert_eq!(names, [listed, &["cents"]].concat(), "{view}");
    }
}

#[test]
fn the_derive_knows_the_runtimes_limit_on_columns() {
    let is_accepted = |count: usize| {
        let columns = Vec::from_iter((0..count).map(|n| FlatColumn::new(format!("c{n}"), Scalar::Bool)));
        SinkSchema::new(AggregateType::new("sales", "order"), &SinkOptions::new("analytics"), columns, 0, false).is_ok()
    };
    assert!(is_accepted(system_columns::MAX_COLUMNS) && !is_accepted(system_columns::MAX_COLUMNS + 1));
}
