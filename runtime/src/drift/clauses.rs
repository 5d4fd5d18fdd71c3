//! Reads an engine's arguments, its TTL and its settings out of `engine_full`, and a view's source
//! and target out of its SQL.

use crate::model::calendar::SECONDS_PER_DAY;
use crate::schema::ddl;
use crate::sql::lexer::{Token, normalize, split_list, tokenize};

const DAY: u64 = SECONDS_PER_DAY as u64;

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

    /// The comment of the object that a `CREATE` makes. The columns' comments are inside parentheses.
    pub(super) fn comment(&self) -> Option<String> {
        let mut depth = 0;
        self.0.windows(2).find_map(|pair| {
            depth += pair[0].nesting();
            match pair {
                [keyword, Token::Literal(text)] if depth == 0 && keyword.is("COMMENT") => Some(text.clone()),
                _ => None,
            }
        })
    }

    /// When rows are deleted.
    pub(super) fn ttl(&self) -> Expiry {
        match self.deleting_rules()[..] {
            [] => Expiry::Never,
            [rule] => seconds(&normalize(rule)).map_or(Expiry::Custom, Expiry::After),
            _ => Expiry::Custom,
        }
    }

    /// For how many seconds a row is sure to be kept, if the table has a TTL. It is 0 for a rule of an unknown form.
    #[cfg(feature = "client")]
    pub(super) fn least_retention(&self) -> Option<u64> {
        /// The functions that round a time down, and by how many days at most.
        const ROUNDINGS: [(&str, u64); 8] = [
            ("toStartOfHour", 1),
            ("toDate", 1),
            ("toStartOfDay", 1),
            ("toMonday", 7),
            ("toStartOfWeek", 7),
            ("toStartOfMonth", 31),
            ("toStartOfQuarter", 92),
            ("toStartOfYear", 366),
        ];
        let at_least = |rule: &&[Token]| {
            let mut rule = normalize(rule.split(|token| token.is("WHERE")).next()?);
            let rounding = ROUNDINGS.iter().find(|(name, _)| rule.first().is_some_and(|first| first == name));
            rule.drain(..usize::from(rounding.is_some()));
            let by_calendar = [("toIntervalMonth", 28), ("toIntervalQuarter", 89), ("toIntervalYear", 365)];
            let kept = seconds(&rule).or_else(|| interval(&rule, &by_calendar.map(|(unit, days)| (unit, days * DAY))));
            Some(kept?.saturating_sub(rounding.map_or(0, |(_, days)| days * DAY)))
        };
        self.deleting_rules().iter().map(|rule| at_least(rule).unwrap_or(0)).min()
    }

    /// The rules of the TTL, without those that move or recompress rows.
    fn deleting_rules(&self) -> Vec<&[Token]> {
        let deletes =
            |rule: &&[Token]| !rule.is_empty() && !rule.iter().any(|token| token.is("TO") || token.is("RECOMPRESS"));
        split_list(self.clause(|token| token.is("TTL"), &["SETTINGS"])).filter(deletes).collect()
    }
}

/// The seconds in a TTL rule. Reads the form of `ddl::ttl`, and the usual `toDateTime(commit_time) + INTERVAL 90 DAY`.
fn seconds(rule: &[String]) -> Option<u64> {
    let count: u64 = rule.iter().find_map(|word| word.parse().ok())?;
    if rule == normalize(&tokenize(&ddl::ttl(count))) {
        return Some(count);
    }
    let units = [
        ("toIntervalSecond", 1),
        ("toIntervalMinute", 60),
        ("toIntervalHour", 3600),
        ("toIntervalDay", DAY),
        ("toIntervalWeek", 7 * DAY),
    ];
    interval(rule, &units)
}

/// The seconds in a rule that adds an interval to `commit_time`. `units` has the seconds of each unit to accept.
fn interval(rule: &[String], units: &[(&str, u64)]) -> Option<u64> {
    let words: Vec<_> = rule.iter().map(String::as_str).collect();
    let (["commit_time", "+", unit, count] | ["toDateTime", "commit_time", "+", unit, count]) = words[..] else {
        return None;
    };
    count.parse::<u64>().ok()?.checked_mul(units.iter().find(|(name, _)| *name == unit)?.1)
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

    #[test]
    fn a_columns_comment_is_not_the_views() {
        let comment = |rest| Clauses::of(&format!("CREATE VIEW v (`a` UInt8 COMMENT 'column') {rest}")).comment();
        assert_eq!(comment("AS (SELECT 1 AS a) COMMENT 'view'").as_deref(), Some("view"));
        assert_eq!(comment("COMMENT 'view' AS SELECT 1 AS a").as_deref(), Some("view"));
        assert_eq!(comment("AS SELECT 1 AS a"), None);
    }

    #[test]
    #[cfg(feature = "client")]
    fn no_rule_deletes_a_row_before_the_least_retention() {
        let least = |rules: &str| Clauses::of(&format!("MergeTree ORDER BY a TTL {rules}")).least_retention();
        assert_eq!(
            least("commit_time + toIntervalYear(1), commit_time + toIntervalDay(2) WHERE deleted"),
            Some(2 * DAY)
        );
        assert_eq!(least("toDateTime(commit_time) + toIntervalMonth(3)"), Some(84 * DAY));
        assert_eq!(least("toStartOfMonth(commit_time) + toIntervalYear(1)"), Some(334 * DAY));
        assert_eq!(least("toStartOfYear(commit_time) + toIntervalYear(1)"), Some(0));
        assert_eq!(least("commit_time TO DISK 'cold'"), None);
    }
}
