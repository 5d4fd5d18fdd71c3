//! Reads an engine's arguments, its TTL and its settings out of `engine_full`, and a view's source
//! and target out of its SQL.

use super::lexer::{Token, normalize, tokenize};
use crate::schema::ddl;

pub(super) struct Clauses(Vec<Token>);

/// When a table deletes its rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Expiry {
    Never,
    /// This many seconds after `commit_time`.
    After(u64),
    /// By a rule that cannot be compared with the TTL that this crate sets.
    Custom,
}

impl Clauses {
    pub(super) fn of(sql: &str) -> Self {
        Self(tokenize(sql))
    }

    /// The tokens after the first token that matches `start`, up to any of the keywords in `ends`.
    fn clause(&self, start: impl Fn(&Token) -> bool, ends: &[&str]) -> &[Token] {
        let after = self.0.iter().position(start).map_or(&[][..], |at| &self.0[at + 1..]);
        &after[..after.iter().position(|token| ends.iter().any(|end| token.is(end))).unwrap_or(after.len())]
    }

    /// The engine's arguments. If `replicated`, this leaves out the string literals, which are the replica's path and
    /// name.
    pub(super) fn engine_arguments(&self, replicated: bool) -> Vec<String> {
        let arguments = self.clause(|_| true, &["PARTITION", "PRIMARY", "ORDER", "SETTINGS"]).iter();
        normalize(
            &arguments.filter(|token| !(replicated && matches!(token, Token::Literal(_)))).cloned().collect::<Vec<_>>(),
        )
    }

    pub(super) fn setting(&self, name: &str) -> Option<u64> {
        match self.clause(|token| token.is(name), &[]) {
            [Token::Punct('='), Token::Word(value) | Token::Literal(value), ..] => value.parse().ok(),
            _ => None,
        }
    }

    /// The database and table after `TO`.
    pub(super) fn target(&self) -> Vec<String> {
        normalize(self.clause(|token| token.is("TO"), &[])).into_iter().take(2).collect()
    }

    /// The database and table that a `SELECT` reads, inside any subqueries.
    pub(super) fn source(&self) -> Vec<String> {
        let is_source = |tokens: &&[Token]| tokens[0].is("FROM") && tokens[2] == Token::Punct('.');
        self.0.windows(4).find(is_source).map(|tokens| normalize(&tokens[1..])).unwrap_or_default()
    }

    /// Each column that a `SELECT` names with `AS`, and the tokens of its expression.
    pub(super) fn columns(&self) -> Vec<(String, &[Token])> {
        let mut depth = 0;
        let items = self.0.split_inclusive(|token| {
            depth += token.nesting();
            depth == 0 && (*token == Token::Punct(',') || token.is("FROM"))
        });
        let mut columns = Vec::new();
        for item in items {
            if let [expression @ .., keyword, Token::Word(name) | Token::Quoted(name), _] = item
                && keyword.is("AS")
            {
                columns.push((name.clone(), expression));
            }
            if item.last().is_some_and(|last| last.is("FROM")) {
                break;
            }
        }
        columns
    }

    /// Whether the TTL has the form that a sink gives it, and no other rule.
    pub(super) fn has_sinks_ttl(&self) -> bool {
        let rules = normalize(self.clause(|token| token.is("TTL"), &["SETTINGS"]));
        matches!(self.ttl(), Expiry::After(seconds) if rules == normalize(&tokenize(&ddl::ttl(seconds))))
    }

    /// Whether a view's `CREATE` makes it run with its definer's grants.
    pub(super) fn has_definer_security(&self) -> bool {
        self.0.windows(2).any(|pair| pair[0].is("SECURITY") && pair[1].is("DEFINER"))
    }

    /// When rows are deleted. Rules that move or recompress rows do not count.
    pub(super) fn ttl(&self) -> Expiry {
        let mut depth = 0;
        let rules = self.clause(|token| token.is("TTL"), &["SETTINGS"]).split(|token| {
            depth += token.nesting();
            depth == 0 && *token == Token::Punct(',')
        });
        let deletes =
            |rule: &&[Token]| !rule.is_empty() && !rule.iter().any(|token| token.is("TO") || token.is("RECOMPRESS"));
        match Vec::from_iter(rules.filter(deletes))[..] {
            [] => Expiry::Never,
            [rule] => seconds(&normalize(rule)).map_or(Expiry::Custom, Expiry::After),
            _ => Expiry::Custom,
        }
    }
}

/// The seconds in a TTL rule. Reads the form of `ddl::ttl`, and the usual `toDateTime(commit_time) + INTERVAL 90 DAY`.
fn seconds(rule: &[String]) -> Option<u64> {
    let count: u64 = rule.iter().find_map(|word| word.parse().ok())?;
    if rule == normalize(&tokenize(&ddl::ttl(count))) {
        return Some(count);
    }
    let words: Vec<_> = rule.iter().map(String::as_str).collect();
    let (["commit_time", "+", unit, _] | ["toDateTime", "commit_time", "+", unit, _]) = words[..] else { return None };
    count.checked_mul(match unit {
        "toIntervalSecond" => 1,
        "toIntervalMinute" => 60,
        "toIntervalHour" => 3600,
        "toIntervalDay" => 86_400,
        "toIntervalWeek" => 7 * 86_400,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ttl_is_read_as_seconds_or_as_a_custom_rule() {
        let ttl = |rules: &str| {
            let clauses = Clauses::of(&format!("MergeTree ORDER BY a TTL {rules} SETTINGS b = 1"));
            (clauses.ttl(), clauses.has_sinks_ttl())
        };
        assert_eq!(ttl(&ddl::ttl(90)), (Expiry::After(90), true));
        assert_eq!(ttl(&(ddl::ttl(90) + ", commit_time TO DISK 'cold'")), (Expiry::After(90), false));
        assert_eq!(ttl("commit_time + toIntervalDay(2)"), (Expiry::After(172_800), false));
        assert_eq!(ttl("commit_time + toIntervalDay(2) WHERE deleted"), (Expiry::Custom, false));
        assert_eq!(Clauses::of("MergeTree ORDER BY a").ttl(), Expiry::Never);
    }
}
