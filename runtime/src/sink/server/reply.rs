//! Reads the rows of a successful reply.

use std::mem::{replace, take};

use serde::de::DeserializeOwned;

use super::failure::not_clickhouse;
use crate::error::Result;

/// A JSON list of the columns' names, and then one list for each row. The names come even when there is no row, so
/// a proxy's page or empty reply is never taken for a query's result.
pub(super) const FORMAT: &str = "JSONCompactEachRowWithNames";

/// Each row as a tuple or an array.
pub(super) fn rows<R: DeserializeOwned>(reply: &[u8]) -> Result<Vec<R>> {
    rows_without_names(after_names(reply)?)
}

/// What follows the line with the columns' names.
fn after_names(reply: &[u8]) -> Result<&[u8]> {
    let names = reply.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    serde_json::from_slice::<Vec<String>>(names).map_err(|_| not_clickhouse())?;
    Ok(&reply[names.len()..])
}

pub(crate) fn rows_without_names<R: DeserializeOwned>(lines: &[u8]) -> Result<Vec<R>> {
    String::from_utf8_lossy(lines)
        .lines()
        .map(|line| serde_json::from_str(line).map_err(|_| not_clickhouse()))
        .collect()
}

/// Cuts a reply that arrives in chunks into pieces of whole lines, without the line of the columns' names.
#[derive(Default)]
pub(super) struct Lines {
    unread: Vec<u8>,
    has_read_names: bool,
}

impl Lines {
    /// The lines that this chunk completes. `None` stands for the end of the reply.
    pub(super) fn push(&mut self, chunk: Option<&[u8]>) -> Result<Vec<u8>> {
        let lines = match chunk {
            None => take(&mut self.unread),
            Some(chunk) => {
                self.unread.extend_from_slice(chunk);
                let Some(end) = self.unread.iter().rposition(|&byte| byte == b'\n') else { return Ok(Vec::new()) };
                let rest = self.unread.split_off(end + 1);
                replace(&mut self.unread, rest)
            }
        };
        if replace(&mut self.has_read_names, true) { Ok(lines) } else { after_names(&lines).map(Vec::from) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_rows_differ_from_no_reply() {
        assert_eq!(rows::<(String, u64)>(b"[\"a\", \"b\"]\n[\"x\", 7]\n").unwrap(), [("x".to_owned(), 7)]);
        assert_eq!(rows::<[u8; 1]>(b"[\"a\"]\n").unwrap().len(), 0);
        for page in ["", "1\n", "<html>Please sign in</html>", "[\"a\"]\nOops"] {
            assert!(rows::<[u8; 1]>(page.as_bytes()).unwrap_err().is_transient(), "{page}");
        }
    }
}
