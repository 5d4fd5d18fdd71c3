//! A commit, its JSON, its limits and its row formats.

pub(crate) mod builder;
pub(crate) mod calendar;
pub(crate) mod cell;
pub(crate) mod check;
mod edit;
pub(crate) mod json;
pub(crate) mod owned_row;
pub(crate) mod raw;
pub(crate) mod row;
pub(crate) mod secret;
mod serializer;
mod times;
pub(crate) mod value;
pub(crate) mod walk;

pub use self::builder::Commit;
pub use self::secret::secret;
