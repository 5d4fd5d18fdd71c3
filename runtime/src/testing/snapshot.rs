use std::io::ErrorKind;
use std::path::Path;
use std::{env, fs};

use super::changes::changes;
use super::file::{Snapshot, print, print_retired};
use crate::view::state::ClickHouseSink;

const ACCEPT: &str = "CLICKHOUSE_SINK_ACCEPT";

/// Panics if the state's schema differs from the snapshot in this file. Commit the file with your code.
///
/// The message lists the views, columns and variants that were added, removed and retyped, says which of those changes
/// break queries or fail on old rows, and asks for a higher `revision`. With `CLICKHOUSE_SINK_ACCEPT=1` in the
/// environment, the function writes the file instead of panicking. The file remembers the keys that were retired, and
/// the message says when such a key returns.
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
    if old.as_ref().is_some_and(|old| old.has_schema_of(&new)) {
        return;
    }
    if env::var_os(ACCEPT).is_some_and(|value| !value.is_empty() && value != "0") {
        let text = text.clone() + &old.map(|old| print_retired(&old, &new)).unwrap_or_default();
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, &text));
        return written.unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
    }
    let Some(old) = old else {
        panic!("{} does not exist: run the test with {ACCEPT}=1 to write it, and commit it", path.display())
    };
    let raise = match old.flat.get("revision").parse::<u32>() {
        Ok(revision) if T::REVISION <= revision && old.all("fingerprint") != new.all("fingerprint") => {
            format!(
                "raise `revision` to {}, so that older writers leave the new views in place, and ",
                revision as u64 + 1
            )
        }
        _ => String::new(),
    };
    let views = Vec::from_iter(T::VIEWS.iter().map(|view| view.folded_if(T::__IS_FOLD)));
    panic!(
        "the schema of {} is not the one in {}:\n  - {}\nIf that is meant, {raise}run the test with {ACCEPT}=1",
        T::AGGREGATE_TYPE,
        path.display(),
        changes(&old, &new, &views).join("\n  - ")
    );
}
