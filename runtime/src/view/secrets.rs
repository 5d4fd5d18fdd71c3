//! Checks at compile time that no event gives away what the state omits. A state gets its values from events.

use super::event::EventType;
use super::valid::fail_with;
use crate::model::omit::Omit;
use crate::model::shape::{Member, Role};

/// Fails the build if an event's field has the name of an omitted field, and does not say whether it is secret.
#[track_caller]
pub const fn check_secrets(omits: &[Omit], mut types: &[&EventType]) {
    while let ([ty, rest @ ..], [_, ..]) = (types, omits) {
        let (mut events, mut members, mut nested) = (ty.events, ty.members, ty.nested);
        while let ([event, other_events @ ..], [member, other_members @ ..]) = (events, members) {
            check_fields(omits, event.names[0], member.members);
            (events, members) = (other_events, other_members);
        }
        while let [variant, other_variants @ ..] = nested {
            check_secrets(omits, &[variant.ty]);
            nested = other_variants;
        }
        types = rest;
    }
}

#[track_caller]
const fn check_fields(omits: &[Omit], event: &str, mut members: &[Member]) {
    while let [member, rest @ ..] = members {
        let is_field = match member.role {
            Role::Field | Role::Expand => true,
            Role::Content => member.members.is_empty(),
            Role::Flatten | Role::Variant => false,
        };
        if is_field && !member.says_if_secret && (is_omitted(omits, member.key) || is_omitted(omits, member.ident)) {
            fail_with(&[
                "the state omits a field named like `",
                member.key,
                "`, and the event `",
                event,
                "` would store that value: give the event's field \
                 `#[serde(serialize_with = \"clickhouse_sink::secret\")]`, or `#[sink(not_secret)]` to store it",
            ]);
        }
        // A type in `as` may describe a copy of the state, from which a commit removes the omitted fields.
        if !member.shape.declared {
            check_fields(omits, event, member.members);
        }
        members = rest;
    }
}

const fn is_omitted(mut omits: &[Omit], name: &str) -> bool {
    while let [omit, rest @ ..] = omits {
        let mut index = 0;
        while index < omit.keys.len() {
            if look_alike(omit.keys[index], name) || look_alike(omit.idents[index], name) {
                return true;
            }
            index += 1;
        }
        omits = rest;
    }
    false
}

/// Whether two names differ only as serde's `rename_all` makes them differ.
const fn look_alike(a: &str, b: &str) -> bool {
    let (mut a, mut b) = (a.as_bytes(), b.as_bytes());
    loop {
        (a, b) = match (a, b) {
            ([b'_' | b'-', rest @ ..], _) => (rest, b),
            (_, [b'_' | b'-', rest @ ..]) => (a, rest),
            ([x, rest_a @ ..], [y, rest_b @ ..]) if x.eq_ignore_ascii_case(y) => (rest_a, rest_b),
            _ => return a.is_empty() && b.is_empty(),
        };
    }
}
