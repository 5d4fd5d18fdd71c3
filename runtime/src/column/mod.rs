//! From a shape to typed columns, and the expressions that read them.

pub(crate) mod check;
pub(crate) mod commit_column;
pub(crate) mod expression;
pub(crate) mod flat_column;
pub(crate) mod layout;
pub(crate) mod node;
pub(crate) mod path;
mod scalar;
pub(crate) mod state_parse;
pub(crate) mod stored;
pub(crate) mod table_column;
