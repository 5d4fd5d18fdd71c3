//! Reads a query's result into serde types.
//!
//! The result comes as `RowBinaryWithNamesAndTypes`. Unlike any text format, that is the same in every profile and time
//! zone, so a query needs to change no setting, which an account with `readonly = 1` could not do.

mod cell;
mod column_type;
mod misfit;
mod names;
mod number;
mod reply;
mod row;
pub(crate) mod rows;
mod scalar;
mod spelling;
