//! Why a row does not fit its Rust type.

use std::fmt;

#[derive(Debug)]
pub(super) struct Misfit {
    pub(super) cause: String,
    /// The index of the column that was being read.
    pub(super) column: Option<usize>,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Misfit {}

impl serde::de::Error for Misfit {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self { cause: cause.to_string(), column: None }
    }

    fn missing_field(field: &'static str) -> Self {
        Self::custom(format_args!("the query has no column `{field}`"))
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::custom(format_args!("the query has two columns for the field `{field}`"))
    }
}
