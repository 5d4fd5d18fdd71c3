//! A column's or a `rows` field's expression, together with its check.

use super::decimal::{has_digits_past_scale, may_be_too_fine};
use super::enums::name_or_other;
use super::quick::quick_read;
pub(crate) use super::structure::{MissingKeys, StoredRow};
use super::structure::{Reading, reading};
use super::time::suits_any_server;
use super::value::Leaf;
use crate::column::expression;
use crate::column::flat_column::FlatColumn;
use crate::column::node::{Node, ROOT, Source};
use crate::column::path::{Keys, Path};
use crate::column::state_parse::Parsed;
use crate::model::shape::{Form, Wrapper};
use crate::model::ty::{ColumnType, Container, Scalar};
use crate::sql::condition::{FALSE, TRUE, all, any, only_if, unless};
use crate::sql::fingerprint::Fingerprint;
use crate::sql::writer::{list, literal, render};

/// Whether the server parses JSON without simdjson. Its other parser reads about a fifth of all floats a little off.
pub(crate) const ROUNDS_FLOATS: &str = "JSONExtract('0.9868011474609375', 'Float64') != 64671 / 65536";

// The outcomes of a check. 0 means that the value is right.
const UNREADABLE: usize = 1;
const ROUNDED: usize = 2;
const FIRST_DEFAULT: usize = 3;

/// A value of each row, and what can be wrong with that value. Every field is SQL.
#[derive(Clone, Debug)]
pub(crate) struct Checked {
    /// The expression in the view's definition.
    value: String,
    /// Whether serde would fail to read the value from the row.
    is_unreadable: String,
    /// For a float, whether the value may be a little off. For a state's decimal, whether digits are cut. Unlike
    /// `is_unreadable`, this counts in a row of today's definition too.
    is_rounded: Option<String>,
    /// Each condition under which a default stands in for the value, with that default.
    defaults: Vec<(String, String)>,
    /// A condition under which the check is needless, and the value if that condition holds.
    quick: Option<(String, String)>,
    /// The column's type, or `None` for a `rows` field.
    ty: Option<ColumnType>,
    /// For an enum with `#[serde(other)]`, the variant that the name `v` reads as.
    variant: Option<String>,
}

impl Checked {
    pub(crate) fn column(column: &FlatColumn, row: StoredRow<'_>) -> Self {
        let ty = ColumnType { low_cardinality: false, ..column.ty };
        let read = |json: &str| render(|out| expression::write(out, ty, &column.source, json));
        let is_blank =
            format!("{}({})", if ty.container == Container::None { "isNull" } else { "empty" }, read(row.json));
        let (reading, quick) = match &column.source {
            Source::Derived { nodes, first } => {
                (reading(nodes, *first, row, &is_blank), quick_read(nodes, *first, row.marked))
            }
            Source::Keys(keys) => (reading_by_keys(keys, ty, row), None),
        };
        let mut checked = Self {
            quick: quick.map(|quick| (quick.condition, quick.value)),
            is_rounded: matches!(ty.scalar, Scalar::Float32 | Scalar::Float64).then(|| ROUNDS_FLOATS.to_owned()),
            ty: Some(column.ty),
            variant: name_or_other(column).filter(|_| row.missing_keys == MissingKeys::AsInSerde),
            ..Self::new(reading, row, read)
        };
        match has_digits_past_scale(column, row.json) {
            // An earlier release has accepted such digits under today's fingerprint.
            Some(is_cut) if column.scope() == ROOT => checked.is_rounded = Some(is_cut),
            Some(is_cut) => checked.is_unreadable = any([checked.is_unreadable, is_cut]),
            None => {}
        }
        checked
    }

    /// The elements of a `rows` field.
    pub(crate) fn elements(nodes: &[Node], field: usize, row: StoredRow<'_>) -> Self {
        let read =
            |json: &str| render(|out| expression::write_elements(out, nodes, field, nodes[field].container(), json));
        let is_blank = format!("empty({})", read(row.json));
        let mut checked = Self::new(reading(nodes, field, row, &is_blank), row, read);
        // Only a collection has elements.
        checked.skip_check_unless(&is_blank, &is_blank);
        checked
    }

    fn new(reading: Reading, row: StoredRow<'_>, read: impl Fn(&str) -> String) -> Self {
        Self {
            value: read(row.json),
            is_unreadable: format!("NOT ifNull({}, 0)", reading.is_readable),
            defaults: reading.defaults.into_iter().map(|default| (default.condition, read(&default.json))).collect(),
            is_rounded: None,
            quick: None,
            ty: None,
            variant: None,
        }
    }

    /// The SQL that gives `result` for the row's outcome, and `passed` if the value is right.
    fn by_outcome(&self, result: impl Fn(usize) -> String, passed: &str) -> String {
        let faults = self.is_rounded.iter().zip([ROUNDED]).chain([(&self.is_unreadable, UNREADABLE)]);
        let defaults = self.defaults.iter().map(|(condition, _)| condition).zip(FIRST_DEFAULT..);
        let branches = faults.chain(defaults).map(|(condition, outcome)| format!("{condition}, {}", result(outcome)));
        format!("multiIf({}, {passed})", list(branches))
    }

    /// Replaces each condition with the one that `is` gives for its outcome.
    fn read_outcome(&mut self, is: impl Fn(usize) -> String) {
        self.is_unreadable = is(UNREADABLE);
        self.is_rounded = self.is_rounded.as_ref().map(|_| is(ROUNDED));
        (FIRST_DEFAULT..).zip(&mut self.defaults).for_each(|(outcome, default)| default.0 = is(outcome));
    }

    /// The expression of a state's stored check. The check is empty if the value is right. Otherwise it has the outcome
    /// and the row's fingerprint, so that a query reads only a column that is nearly always empty.
    pub(crate) fn finding(&self) -> String {
        self.by_outcome(|outcome| format!("concat('{outcome} ', state_fingerprint)"), "''")
    }

    /// Whether [a view](Self::read_finding_from) of today's definition or a later one may heed the row's finding.
    pub(crate) fn may_heed_finding(&self, is_old: &str, parsed: Option<&Parsed>) -> String {
        // A commit may lack a key that has a default, and a later definition then shows that default.
        if !self.defaults.is_empty() {
            return TRUE.to_owned();
        }
        let value = parsed.map_or(&self.value, |parsed| &parsed.value);
        let suits_server = self.ty.and_then(|ty| suits_any_server(ty, value));
        let may_be_rounded = self.is_rounded.clone().map(|is_rounded| match (parsed, self.ty.map(|ty| ty.scalar)) {
            (Some(Parsed { member, .. }), Some(Scalar::Decimal(scale))) => may_be_too_fine(member, scale),
            _ => is_rounded,
        });
        let others = may_be_rounded.into_iter().chain(suits_server.map(|suits| format!("NOT {suits}")));
        any([is_old.to_owned()].into_iter().chain(others.map(|condition| format!("({condition})"))))
    }

    /// Takes the [finding](Self::finding) from this SQL, and not from the JSON. As in
    /// [`trust_rows_unless`](Self::trust_rows_unless), a finding in a row with one of today's fingerprints is ignored.
    pub(crate) fn read_finding_from(&mut self, finding: &str, todays: &[Fingerprint]) {
        let outcomes = [UNREADABLE].into_iter().chain((FIRST_DEFAULT..).take(self.defaults.len()));
        let ignored = outcomes.flat_map(|outcome| todays.iter().map(move |today| format!("'{outcome} {today}'")));
        let is_old = format!("{finding} NOT IN ('', {})", list(ignored));
        // Most columns can fail in one way only, and a second test of the finding adds a tenth to a query's time.
        let is_time = self.ty.is_some_and(|ty| ty.scalar.is_time());
        let has_one_outcome = self.defaults.is_empty() && !self.may_be_rounded() && !is_time;
        self.read_outcome(|outcome| unless(has_one_outcome, format!("startsWith({finding}, '{outcome} ')")));
        self.trust_rows_unless(&is_old);
    }

    /// Takes the value from this SQL, and not from the JSON.
    pub(crate) fn read_value_from(&mut self, value: String) {
        (self.value, self.quick) = (value, None);
    }

    /// Takes the value, with any default in its place, and both faults from this SQL.
    pub(crate) fn read_all_from(&mut self, value: String, is_unreadable: String, is_rounded: String) {
        self.read_value_from(value);
        self.defaults.clear();
        self.is_unreadable = is_unreadable;
        self.is_rounded = self.is_rounded.as_ref().and(Some(is_rounded));
    }

    /// Computes the value and its outcome in a subquery, so that only a row which leaves the subquery can fail. `carry`
    /// takes a part's name and SQL, and gives the SQL that reads the part outside the subquery.
    pub(crate) fn carry(&mut self, mut carry: impl FnMut(&str, String) -> String) {
        let value = &self.value;
        let value = match self.ty {
            // Aggregate functions skip NULL.
            Some(ColumnType { nullable: true, container: Container::None, .. }) => format!(
                "if({}, NULL, {})",
                carry("is_null", format!("isNull({value})")),
                carry("value", format!("assumeNotNull({value})"))
            ),
            _ => carry("value", value.clone()),
        };
        let outcome = carry("outcome", self.by_outcome(|outcome| outcome.to_string(), "0"));
        self.read_value_from(value);
        self.read_outcome(|code| format!("{outcome} = {code}"));
    }

    /// Checks only the rows of other definitions: a commit has checked each row of today's definition against this
    /// column. A commit cannot know which times the server will misread, so those times are checked in every row.
    pub(crate) fn trust_rows_unless(&mut self, is_old: &str) {
        let suits_server = self.ty.and_then(|ty| suits_any_server(ty, &self.value));
        self.skip_check_unless(
            &any([is_old, &suits_server.map_or(FALSE.to_owned(), |suits| format!("NOT {suits}"))]),
            is_old,
        );
    }

    fn skip_check_unless(&mut self, may_fail: &str, may_be_missing: &str) {
        self.is_unreadable = all([may_fail, &self.is_unreadable]);
        self.defaults.iter_mut().for_each(|default| default.0 = all([may_be_missing, &default.0]));
    }

    /// Whether a query of the column fails on the row.
    #[cfg(feature = "client")]
    pub(crate) fn fails(&self) -> String {
        let is_quick = self.quick.as_ref().map_or(FALSE, |(is_quick, _)| is_quick);
        let is_cut = self.is_rounded.as_deref().filter(|_| self.is_decimal()).unwrap_or(FALSE);
        format!("NOT {is_quick} AND {}", any([&self.is_unreadable, is_cut]))
    }

    /// The value or its default, whether the row is readable or not.
    pub(crate) fn unchecked(&self) -> String {
        let with_default = |value, (condition, default): &(_, _)| format!("if({condition}, {default}, {value})");
        self.defaults.iter().fold(self.value.clone(), with_default)
    }

    /// Whether serde would fail to read the value from the row.
    pub(crate) fn is_unreadable(&self) -> &str {
        &self.is_unreadable
    }

    fn is_decimal(&self) -> bool {
        self.ty.is_some_and(|ty| matches!(ty.scalar, Scalar::Decimal(_)))
    }

    /// Whether the value is a float, which a server may [round](ROUNDS_FLOATS), or a state's decimal.
    pub(crate) fn may_be_rounded(&self) -> bool {
        self.is_rounded.is_some()
    }

    /// The value or its default. An unreadable row fails the query with this message.
    pub(crate) fn or_throw(&self, message: &str) -> String {
        let rounded = "a float may be inexact, as the server parsed it without simdjson: set allow_simdjson = 1 in the \
                       profiles of the reader and the server, and rebuild the tables if the column is stored";
        let rounded = if self.is_decimal() { message } else { rounded };
        let faults = self.is_rounded.iter().zip([rounded]).chain([(&self.is_unreadable, message)]);
        let throws = list(faults.map(|(condition, message)| format!("throwIf({condition}, {})", literal(message))));
        // A tuple hands on its element without a copy, and with its type. `identity` keeps the optimizer from removing
        // the other elements.
        let value = format!("identity(({}, {throws})).1", self.with_other_variant(self.unchecked()));
        let value = match &self.quick {
            // With only two branches, the server would give up lazy evaluation for all that both branches depend on.
            Some((is_quick, quick)) => format!("multiIf({is_quick}, {quick}, materialize(1), {value}, {quick})"),
            None => value,
        };
        match self.ty.filter(|ty| ty.low_cardinality) {
            Some(ty) => format!("CAST({value}, {})", literal(&ty.to_string())),
            None => value,
        }
    }

    /// A variant can be removed without a change of the fingerprint, so this applies to every row.
    fn with_other_variant(&self, value: String) -> String {
        let (Some(variant), Some(ty)) = (&self.variant, self.ty) else { return value };
        match ty.container {
            Container::None => format!("arrayMap(v -> {variant}, [{value}])[1]"),
            Container::Array => format!("arrayMap(v -> {variant}, {value})"),
            Container::Map => format!("mapApply((k, v) -> (k, {variant}), {value})"),
        }
    }
}

/// A column that was made by hand says only whether it is Nullable. It accepts every form that `as` accepts.
fn reading_by_keys(keys: &[String], ty: ColumnType, row: StoredRow<'_>) -> Reading {
    let path = Path { json: row.json, keys: Keys::Given(keys), wrapper: Wrapper::None };
    let leaf = Leaf { path, ty, form: Form::Plain, is_declared: true, marked: row.marked };
    let is_absent = only_if(!ty.reads_zero_if_missing(), format!("{} = 'Null'", path.json_type()));
    Reading { is_readable: any([leaf.holds(), is_absent]), defaults: Vec::new() }
}
