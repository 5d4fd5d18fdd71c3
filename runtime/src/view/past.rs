//! Which commits the views of past states read, and when those views refuse to answer.

use crate::sql::writer::{list, literal};

/// Seconds or milliseconds.
const UNIX_TIME: &str = r"^[0-9]{1,13}([.][0-9]+)?$";
/// A number that was more likely meant as a year or a date, as in `2026` and `20260101`.
const DATE_AS_NUMBER: &str = r"^20[0-9]{2}([01][0-9][0-3][0-9])?$";
const WITH_ZONE: &str = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:]{8}([.][0-9]+)? ?(Z|UTC|[+-][0-9]{2}(:?[0-9]{2})?)$";
const WITHOUT_ZONE: &str = r"^[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}([T ][0-9:]{8}([.][0-9]+)?)?$";
const UTC_NAMES: &str = r"^(Etc/)?(UTC|UCT|GMT([+-]?0)?|Greenwich|Universal|Zulu)$";

/// The seconds from 1970 to 2300. A larger Unix time is in milliseconds.
const MAX_SECONDS: u64 = 10_413_792_000;

/// A view whose statement has this text fails every query.
pub(crate) const HAS_HOLES: &str = "cannot give a past state, because the history may lack commits";

/// The tables that the views read.
#[derive(Clone, Debug)]
pub(crate) struct Storage {
    pub(crate) database: String,
    /// The table that has the history's rows on each server.
    pub(crate) local_history: String,
    /// Whether the application promises that a commit always has one time.
    pub(crate) has_fixed_times: bool,
    /// While the history may lack commits, the name of the view that says so.
    pub(crate) holes_marker: Option<String>,
}

/// A scalar subquery for the time in the parameter `at`.
pub(super) fn time_in_parameter(view: &str, storage: &Storage) -> String {
    let is = |pattern: &str| format!("match(given, {})", literal(pattern));
    let parsed = format!(
        "if({}, fromUnixTimestamp64Milli(toInt64(unix * if(unix < {MAX_SECONDS}, 1000, 1)), 'UTC'), \
         parseDateTime64BestEffortOrNull(given, 3, 'UTC'))",
        is(UNIX_TIME)
    );
    let is_time = is(&[UNIX_TIME, WITH_ZONE, WITHOUT_ZONE].join("|"));
    let refusals = [
        (
            format!("NOT {is_time} OR {} OR isNull(parsed)", is(DATE_AS_NUMBER)),
            "cannot read its parameter as a time: give RFC 3339 text such as 2026-01-01T00:00:00Z, or a Unix time",
        ),
        (
            // The server passes `now()` and any other `DateTime` as text in the session's zone, without that zone.
            format!("{} AND NOT match(timezone(), {})", is(WITHOUT_ZONE), literal(UTC_NAMES)),
            "got a time without a zone, which is ambiguous outside a UTC session: give RFC 3339 text such as \
             2026-01-01T00:00:00Z, or a Unix time such as toUnixTimestamp(now())",
        ),
    ];
    let throws = refusals.map(|(condition, message)| throw(view, &condition, message));
    // As a subquery, the refusals run once, on the server that has the session, and also if no commit matches.
    format!(
        "(WITH upper(trimBoth({{at:String}})) AS given, toDecimal128OrZero(given, 3) AS unix, {parsed} AS parsed \
         SELECT identity((parsed, {}, {})).1 {})",
        list(throws),
        refuse_holes(view, storage),
        from_catalog(storage)
    )
}

/// A condition that is true, or fails the query if the history may lack commits.
pub(super) fn has_whole_history(view: &str, storage: &Storage) -> String {
    format!("(SELECT {} {}) = 0", refuse_holes(view, storage), from_catalog(storage))
}

/// A view sees a TTL by itself. It cannot look for the marker, as its reader may lack the grant to see that.
fn refuse_holes(view: &str, storage: &Storage) -> String {
    if let Some(marker) = &storage.holes_marker {
        let message = format!(
            "{HAS_HOLES}: it has had a TTL, or was turned off or dropped. Without a TTL and with the history on, \
             restart the follower of a fold, or raise FollowOptions::generation. If you write commits yourself, pass \
             them all to write_missing, and then drop the view {marker}"
        );
        return throw(view, "count() >= 0", &message);
    }
    let deletes = format!(
        "countIf(notEmpty({} AS rules) AND countMatches(rules, ' (TO|RECOMPRESS) ') <= countSubstrings(rules, ',')) > 0",
        ttl_rules()
    );
    let message = "cannot give a past state, because a TTL deletes commits from the history: remove the TTL and \
                   rebuild the tables";
    throw(view, &deletes, message)
}

fn throw(view: &str, condition: &str, message: &str) -> String {
    format!("throwIf({condition}, {})", literal(&format!("{view} {message}")))
}

fn from_catalog(Storage { database, local_history, .. }: &Storage) -> String {
    format!("FROM system.tables WHERE database = {} AND name = {}", literal(database), literal(local_history))
}

/// The TTL in a row of `system.tables`, without what is in parentheses or quotes. So each comma is between two rules,
/// and a rule deletes rows unless it has `TO` or `RECOMPRESS`.
fn ttl_rules() -> String {
    let parentheses = (0..6).fold(r"\([^()]*\)".to_owned(), |inner, _| format!(r"\((?:[^()]|{inner})*\)"));
    let pattern = literal(&format!("'[^']*'|{parentheses}"));
    format!("replaceRegexpAll(extract(engine_full, ' TTL (.*) SETTINGS '), {pattern}, '')")
}
