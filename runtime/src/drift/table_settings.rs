//! How a table's TTL and settings can differ from the expected ones.

use super::clauses::{Clauses, Expiry};
use super::difference::{DifferenceKind as Kind, Severity};
use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use crate::schema::ddl;
use crate::schema::table::Table;
use crate::view::lineage::Occasion;

pub(super) fn check(cx: &mut ServerCheck<'_>, table: &Table, clauses: &Clauses) {
    if !(cx.schema.options().manual_ttl && table.kind.keeps_history()) {
        check_ttl(cx, table, clauses);
    }
    check_window(cx, table, clauses);
    check_window_age(cx, table, clauses);
    offer_compact_inserts(cx, table, clauses);
}

fn check_ttl(cx: &mut ServerCheck<'_>, table: &Table, clauses: &Clauses) {
    let expected = ddl::ttl_seconds(cx.schema.options(), table).map_or(Expiry::Never, Expiry::After);
    let live = clauses.ttl();
    if live == expected {
        return;
    }
    let keeps_longer = match (live, expected) {
        (Expiry::After(live), Expiry::After(expected)) => expected > live,
        (Expiry::After(_), Expiry::Never) => true,
        _ => false,
    };
    // A writer that is only rechecking, or is outdated, must not undo a TTL that was set for a newer writer.
    let is_current = cx.occasion == Occasion::StartUp && !cx.is_outdated();
    // An operator's TTL may be a legal limit, and may have rules that move rows.
    let risk = match (keeps_longer && clauses.has_sinks_ttl(), is_current) {
        (true, true) if expected == Expiry::Never => Risk::AutomaticWithWarning,
        (true, true) => Risk::Automatic,
        (true, false) => Risk::Offered,
        (false, _) => Risk::Destructive,
    };
    let change = match expected {
        // Each part stores its own expiry time, which the server must compute again.
        Expiry::After(seconds) => {
            format!("MODIFY TTL {} SETTINGS materialize_ttl_after_modify = 1", ddl::ttl(seconds))
        }
        _ => "REMOVE TTL".to_owned(),
    };
    let describe = |expiry| match expiry {
        Expiry::Never => "forever".to_owned(),
        Expiry::After(seconds) => format!("for {seconds} seconds"),
        Expiry::Custom => "by a custom TTL".to_owned(),
    };
    let hint = if table.kind.keeps_history() && expected == Expiry::Never {
        " (if that TTL is meant, give it to `history_ttl`, or set `manual_ttl(true)`)"
    } else {
        ""
    };
    // On a table that keeps no history, a TTL deletes rows that are still current.
    let severity = if table.kind.keeps_history() { Severity::Harmless } else { Severity::BreaksQueries };
    let fix = Fix::new(Phase::Alter, risk, [ddl::alter(cx.schema.options(), &table.name, &change)]);
    cx.report(
        Kind::Ttl,
        &table.name,
        severity,
        format!("keeps rows {}, not {}{hint}", describe(live), describe(expected)),
        Some(fix),
    );
}

fn check_window(cx: &mut ServerCheck<'_>, table: &Table, clauses: &Clauses) {
    let setting = ddl::window_setting(cx.schema.options());
    let (live, expected) = (clauses.setting(setting).unwrap_or(0), cx.schema.options().deduplication_window);
    if live == expected {
        return;
    }
    let risk = match live {
        _ if live > expected => Risk::Destructive,
        1.. if cx.is_outdated() => Risk::Offered,
        _ => Risk::Automatic,
    };
    let change = format!("MODIFY SETTING {setting} = {expected}");
    let fix = Fix::new(Phase::Alter, risk, [ddl::alter(cx.schema.options(), &table.name, &change)]);
    let severity = if live == 0 { Severity::BreaksWrites } else { Severity::Harmless };
    let detail = format!("has a deduplication window of {live}, not {expected}");
    cx.report(Kind::DeduplicationWindow, &table.name, severity, detail, Some(fix));
}

fn check_window_age(cx: &mut ServerCheck<'_>, table: &Table, clauses: &Clauses) {
    let (setting, expected) = ddl::WINDOW_AGE;
    if cx.schema.options().topology.replicated && clauses.setting(setting) < Some(expected) {
        let change = format!("MODIFY SETTING {setting} = {expected}");
        let fix = Fix::new(Phase::Alter, Risk::Automatic, [ddl::alter(cx.schema.options(), &table.name, &change)]);
        let detail = format!("may forget an insert in less than a week, as `{setting}` is not {expected}");
        cx.report(Kind::DeduplicationWindow, &table.name, Severity::Harmless, detail, Some(fix));
    }
}

/// An operator's own value stays.
fn offer_compact_inserts(cx: &mut ServerCheck<'_>, table: &Table, clauses: &Clauses) {
    let (setting, rows) = ddl::COMPACT_INSERTS;
    if table.wants_compact_inserts() && clauses.setting(setting).is_none() && !cx.is_outdated() {
        let change = format!("MODIFY SETTING {setting} = {rows}");
        let fix =
            Fix::new(Phase::Alter, Risk::AutomaticIfGranted, [ddl::alter(cx.schema.options(), &table.name, &change)]);
        cx.offer(format!("inserts into `{}` write a file for each stored column", table.name), fix);
    }
}
