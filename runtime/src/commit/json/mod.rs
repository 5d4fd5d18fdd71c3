//! Writes the JSON of a state or an event, and reads and edits that text.

pub(crate) mod copies;
pub(crate) mod default;
pub(crate) mod edit;
pub(crate) mod nested;
pub(crate) mod scanner;
pub(crate) mod secret;
pub(crate) mod serializer;
pub(crate) mod sets;
pub(crate) mod writer;
