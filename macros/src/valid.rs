//! Reports the mistakes that show in the syntax alone, without resolving any type. The runtime's `const` checks find
//! the other mistakes.

use std::collections::BTreeSet;

use serde_derive_internals::Ctxt;
use syn::{Data, GenericParam};

use crate::attr::{self, Attrs};
use crate::event::view_name;
use crate::generics::{contains_type, has_parameter};
use crate::model::{Body, Derive, Field, Input, Place, Tagging};
use crate::system_columns;

pub fn check(cx: &Ctxt, input: &Input<'_>) {
    match input.derive {
        Derive::State => check_state(cx, input),
        Derive::Field => check_field_type(cx, input),
        Derive::Event => check_event_type(cx, input),
    }
    for field in input.fields() {
        check_field(cx, input, field);
    }
    for fields in input.field_lists() {
        check_names(cx, input, fields);
    }
}

fn check_state(cx: &Ctxt, input: &Input<'_>) {
    let Input { item, attrs, .. } = input;
    let missing: Vec<_> = ["context", "aggregate"]
        .iter()
        .filter(|name| !attrs.has(name))
        .map(|name| format!("{name} = \"..\""))
        .collect();
    if !missing.is_empty() {
        let message = format!(
            "add `#[sink({})]`: the tables are named after `context` and `aggregate`, not after the type",
            missing.join(", ")
        );
        cx.error_spanned_by(&item.ident, message);
    }

    let names_variant = matches!(&input.body, Body::Enum { tagging, .. } if !matches!(tagging, Tagging::Untagged));
    let own: &[&str] = if names_variant { &["crate", "types", "as", "rename"] } else { &["crate", "types", "as"] };
    allow_only(cx, attrs, &[attr::STATE, own], "does not belong on a state: put it on a field");

    let is_generic = item.generics.type_params().next().is_some() || item.generics.const_params().next().is_some();
    if let (Some(pin), true) = (attrs.get("fingerprint"), is_generic) {
        cx.error_spanned_by(
            pin,
            "a generic state has a fingerprint for each type: remove `fingerprint`, \
             and compare `FLAT_FINGERPRINT` of the types that you use in a test",
        );
    }
    if input.fields().any(|field| field.attrs.has("omit")) {
        for ty in input.fields().filter(|field| !field.attrs.has("omit")).map(|field| &field.original.ty) {
            if contains_type(ty, &item.ident) {
                cx.error_spanned_by(
                    ty,
                    "`omit` does not reach the copies of the state in this field, which would be sent whole: \
                     omit this field too, or give the secret `#[serde(serialize_with = \"clickhouse_sink::secret\")]`",
                );
            }
        }
    }
    for ty in attrs.events.iter().filter(|ty| has_parameter(ty, &item.generics)) {
        cx.error_spanned_by(ty, "the number of views cannot depend on a type parameter: use a concrete event type");
    }
    let nested = input.fields().filter(|field| field.is_nested()).map(Field::written_type);
    for ty in nested.chain(&attrs.as_type).filter(|ty| has_parameter(ty, &item.generics)) {
        cx.error_spanned_by(
            ty,
            "the number of columns cannot depend on a type parameter: \
             use a concrete type, hold it in a plain named field, or add `#[sink(skip)]`",
        );
    }
}

fn check_event_type(cx: &Ctxt, input: &Input<'_>) {
    let Input { item, attrs, .. } = input;
    let state = if attrs.has("context") { &[attr::STATE, &["rename"]].concat() } else { &Vec::new() };
    let (own, complaint): (&[&str], _) = match input.body {
        Body::Enum { .. } => (&[], "does not belong on an enum of events: put it on a variant or a field"),
        _ => (&["name", "revision", "view", "skip"], "does not belong on an event: put it on a field, or remove it"),
    };
    allow_only(cx, attrs, &[state, own, &["crate", "types", "nullable"]], complaint);
    if let Some(parameter) = item.generics.params.iter().find(|param| !matches!(param, GenericParam::Lifetime(_))) {
        cx.error_spanned_by(parameter, "an event's views cannot depend on a type parameter: use a concrete type");
    }
    for variant in &input.nested {
        allow_only(cx, &variant.attrs, &[&["nested"]], "does not belong beside `nested`: put it on an inner event");
        for field in variant.fields.iter().flatten() {
            allow_only(cx, &field.attrs, &[], "has no effect under `nested`: put it on a field of an inner event");
        }
        if variant.content_type().is_none() {
            cx.error_spanned_by(variant.ident, "a `nested` variant holds one type of events, as in `Pay(PayEvent)`");
        }
    }
    if let Body::Enum { variants, .. } = &input.body {
        let mut views = BTreeSet::new();
        for variant in variants {
            let view = view_name(variant);
            if !views.insert(view.clone()) {
                let cause =
                    if variant.event_name().is_ascii() { "" } else { ", as each letter outside a-z becomes `_`" };
                let message = format!(
                    "two events give the view `_event_{view}`{cause}: \
                     name one of the views with `#[sink(view = \"..\")]`, which leaves the event's own name as it is"
                );
                cx.error_spanned_by(variant.ident, message);
            }
        }
    }
}

fn check_field_type(cx: &Ctxt, input: &Input<'_>) {
    let attrs = input.attrs;
    // With `context`, the type is a state too, and the `ClickHouseSink` derive checks the state's attributes.
    let state = if attrs.has("context") { &[attr::STATE, &["rename"]].concat() } else { &Vec::new() };
    // A struct may be an event too.
    let event = if matches!(input.item.data, Data::Struct(_)) { attr::EVENT } else { &[] };
    let column: &[&str] = match input.body {
        Body::Declared | Body::Wrapper(_) => attr::COLUMN,
        Body::Content(..) => &[attr::COLUMN, &["content"]].concat(),
        // An enum whose `content` is wrong already has its error.
        Body::Opaque if matches!(input.item.data, Data::Enum(_)) => &["nullable", "content"],
        _ => &["nullable"],
    };
    allow_only(
        cx,
        attrs,
        &[state, column, event, &["crate", "types", "skip"]],
        "does not belong on this type: put it on a field, or remove it",
    );
    check_skip(cx, attrs, &["crate", "name", "revision", "view"]);
}

fn check_field(cx: &Ctxt, input: &Input<'_>, field: &Field<'_>) {
    let attrs = &field.attrs;
    allow_only(cx, attrs, &[attr::FIELD, attr::COLUMN], "does not belong on a field: put it on the state");
    check_skip(cx, attrs, &["skip", "omit", "not_secret"]);

    if field.has_serialize_with && !field.skipped && !attrs.has("as") {
        cx.error_spanned_by(
            field.tokens(),
            "a function writes this field, so its column is not known: \
             name a type that has the same JSON, as in `#[sink(as = String)]`, `as = Decimal` or `as = UnixMillis`, \
             or add `#[sink(skip)]`",
        );
    }
    if let Some(omit) = attrs.get("omit") {
        if input.derive != Derive::State {
            cx.error_spanned_by(
                omit,
                "`omit` works only on a state's own fields: \
                 use `#[serde(serialize_with = \"clickhouse_sink::secret\")]` here",
            );
        } else if field.place != Place::Keyed {
            cx.error_spanned_by(
                omit,
                "`omit` needs a field with a key of its own: name the field, and do not flatten it",
            );
        }
    }
    if field.secret.is_some() {
        for key in attrs.given.iter().filter(|key| *key != "not_secret") {
            cx.error_spanned_by(key, format!("`{key}` describes a column, and a secret has none: remove it"));
        }
    }
    if let Some(key) = attrs.get("not_secret").filter(|_| field.is_named_secret || attrs.has("omit")) {
        cx.error_spanned_by(key, "the field is kept secret, and `not_secret` says that it is not: remove one");
    }
    if field.skipped {
        return;
    }
    if let Some(expand) = attrs.get("expand") {
        if field.place != Place::Keyed {
            cx.error_spanned_by(expand, "`expand` needs a field with a key of its own: remove it");
        } else if attrs.has("scale") {
            cx.error_spanned_by(expand, "a decimal has no fields to `expand`: remove `expand` or `scale`");
        }
    }
    if let Some(rows) = attrs.get("rows") {
        if let Some(other) = ["column", "expand", "scale", "truncate", "precision", "low_cardinality"]
            .iter()
            .find(|name| attrs.has(name))
        {
            cx.error_spanned_by(rows, format!("`rows` gives a view, and `{other}` describes a column: remove one"));
        } else if matches!(field.place, Place::Whole) {
            cx.error_spanned_by(
                rows,
                "a view is named by the field that holds this type: put `#[sink(rows, as = Vec<..>)]` there",
            );
        }
    } else if let (Some(column), true) = (attrs.get("column"), attrs.has("expand")) {
        cx.error_spanned_by(
            column,
            "a collection has no fields to `expand`: use `rows` in place of `column` and `expand`",
        );
    }
    if let (Some(rename), Place::Whole) = (attrs.get("rename"), field.place) {
        cx.error_spanned_by(rename, "a newtype's column is named by the field that holds it: put `rename` there");
    }
}

fn check_names(cx: &Ctxt, input: &Input<'_>, fields: &[Field<'_>]) {
    let mut keys = BTreeSet::new();
    if let Body::Struct { tag: Some(tag), .. } = &input.body {
        keys.insert(tag);
    }
    let mut columns = BTreeSet::new();
    for field in fields.iter().filter(|field| field.place == Place::Keyed) {
        let column = field.column_name();
        let message = if !keys.insert(&field.key) {
            format!("serde writes the key `{}` twice: give one of the fields `#[serde(rename = \"..\")]`", field.key)
        } else if field.skipped || field.attrs.has("expand") || field.attrs.has("rows") {
            continue;
        } else if column.is_empty() {
            "a column needs a name: add `#[sink(rename = \"..\")]` or `#[sink(skip)]`".to_owned()
        } else if input.derive == Derive::State && system_columns::STATE.contains(&column.as_str()) {
            format!("`{column}` is a system column of the flat view: add `#[sink(rename = \"..\")]` or `#[sink(skip)]`")
        } else if input.derive == Derive::Event && system_columns::EVENT.contains(&column.as_str()) {
            format!(
                "`{column}` is a system column of an event's view: add `#[sink(rename = \"..\")]` or `#[sink(skip)]`"
            )
        } else if !columns.insert(column.clone()) {
            format!(
                "two fields give the column `{column}`: \
                 give one of the fields `#[sink(rename = \"..\")]` or `#[sink(skip)]`"
            )
        } else {
            continue;
        };
        cx.error_spanned_by(field.tokens(), message);
    }
}

/// Refuses attributes that describe a column next to `skip` or `omit`, which say that there is no column.
fn check_skip(cx: &Ctxt, attrs: &Attrs, harmless: &[&str]) {
    let Some(skip) = attrs.get("omit").or(attrs.get("skip")) else { return };
    for key in attrs.given.iter().filter(|key| *key != skip && !harmless.iter().any(|name| key == name)) {
        cx.error_spanned_by(key, format!("`{key}` describes a column, and `{skip}` says there is none: remove one"));
    }
}

fn allow_only(cx: &Ctxt, attrs: &Attrs, allowed: &[&[&str]], complaint: &str) {
    let allowed = allowed.concat();
    for key in attrs.given.iter().filter(|key| !allowed.iter().any(|name| key == name)) {
        cx.error_spanned_by(key, format!("`{key}` {complaint}"));
    }
}
