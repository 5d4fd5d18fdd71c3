//! What a rebuild's staging table must have in common with its live table.

use std::collections::BTreeSet;

use super::retention::Retention;
use crate::sql::lexer::{Token, find_punct, normalize, split_list, tokenize};

/// A table's definition, as `system.tables` prints it.
pub(crate) struct Definition {
    pub(crate) create: String,
    pub(crate) engine_full: String,
}

impl Definition {
    /// What follows the engine and its arguments: the keys, the TTL and the settings.
    pub(crate) fn clauses(&self) -> &str {
        // The engine has parentheses if it has arguments, and every replicated engine has arguments.
        find_punct(&self.engine_full, ')').map_or("", |at| &self.engine_full[at + 1..])
    }

    pub(crate) fn retention(&self) -> Retention {
        Retention::of(&self.engine_full)
    }

    /// Whether the tables can exchange partitions, and have kept their rows for equally long.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        self.elements() == other.elements() && self.retention() == other.retention()
    }

    /// Each index and projection, and the name and type of each column.
    fn elements(&self) -> BTreeSet<Vec<String>> {
        let tokens = tokenize(&self.create[find_punct(&self.create, '(').unwrap_or(0)..]);
        let mut depth = 0;
        let end = tokens.iter().position(|token| {
            depth += token.nesting();
            depth == 0
        });
        let ends_type = |token: &Token| {
            ["DEFAULT", "MATERIALIZED", "COMMENT", "CODEC", "STATISTICS", "TTL", "SETTINGS"]
                .iter()
                .any(|end| token.is(end))
        };
        let elements = split_list(tokens.get(1..end.unwrap_or(0)).unwrap_or_default());
        let elements = elements.filter(|element| !element.first().is_some_and(|first| first.is("CONSTRAINT")));
        elements.filter_map(|element| element.split(ends_type).next()).map(normalize).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(elements: &str, ttl: &str) -> Definition {
        let engine_full = format!("ReplicatedReplacingMergeTree('/a)', 'r') ORDER BY a {ttl} SETTINGS b = 1");
        Definition { create: format!("CREATE TABLE d.`t(` ({elements}) ENGINE = {engine_full}"), engine_full }
    }

    #[test]
    fn only_what_a_swap_depends_on_is_compared() {
        let live = table("`a` String, `b` Map(String, UInt8)", "");
        assert_eq!(live.clauses(), " ORDER BY a  SETTINGS b = 1");
        assert!(
            live.matches(&table("`a` String COMMENT 'x', `b` Map(String, UInt8) CODEC(LZ4), CONSTRAINT c CHECK a", ""))
        );
        for other in [
            table("`a` String, `b` Map(String, UInt16)", ""),
            table("`a` String, `b` Map(String, UInt8), INDEX i a TYPE set(9) GRANULARITY 1", ""),
            table("`a` String, `b` Map(String, UInt8)", "TTL commit_time + toIntervalDay(1)"),
        ] {
            assert!(!live.matches(&other), "{}", other.create);
        }
    }
}
