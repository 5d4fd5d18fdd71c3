//! The history's stored columns, computed on the client.
//!
//! For each insert, a server analyses the expression of every stored column that the insert does not have. With dozens
//! of events that takes half a second, however few the rows. So an insert carries each column whose JSON has the usual
//! form in all of its rows, and leaves any other column to the server. The stored values are the same either way.

pub(super) mod columns;
mod items;
mod tree;
mod values;
