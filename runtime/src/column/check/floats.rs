//! Tells the float 20.0 from the integer 20 inside extracted JSON.
//!
//! The server prints the JSON that it extracts anew, and prints 20.0 as 20. So a view extracts its elements and
//! payloads a second time, from a *marked copy* of the row in which 20.0 is 20.5. Only a row with such a float has a
//! marked copy. The copy serves to test types, and never gives a value.

/// The SQL for the marked copy of some JSON text.
pub(crate) struct MarkedCopy {
    /// Whether the row has a marked copy.
    pub(crate) exists: String,
    pub(crate) json: String,
    /// Whether the server has extracted the JSON from another document.
    pub(super) is_extracted: bool,
}

impl MarkedCopy {
    /// The copy of JSON text that is as the writer wrote it.
    pub(crate) fn of(json: &str) -> Self {
        // The search for one needle is faster, and rules out most rows.
        Self {
            exists: format!("(position({json}, '.0') > 0 AND multiSearchAny({json}, ['.0,', '.0}}', '.0]']))"),
            json: format!(r"replaceRegexpAll({json}, '[.]0([],}}])', '.5\\1')"),
            is_extracted: false,
        }
    }

    /// A copy that a subquery has extracted into this column, which is empty for a row without a copy.
    pub(crate) fn in_column(column: &str) -> Self {
        Self { exists: format!("notEmpty({column})"), json: column.to_owned(), is_extracted: true }
    }
}
