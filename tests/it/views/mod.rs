//! The views of the history, the events and the lists.
