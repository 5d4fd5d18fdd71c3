//! Removes the ids of erased aggregates from a follower's row. An id is often an e-mail address.

use serde_json::Value;

use super::parked::Parked;
use super::record::{Place, Position, Record};
use super::row::Contents;
use crate::sink::fold::log::StreamId;
use crate::sink::write::erasures::Selection;

/// What stands in place of a message that named an erased aggregate.
const ERASED: &str = "an error about an aggregate that was erased since";

/// A message may have only the start of a longer id.
const SHOWN_CHARS: usize = 64;

impl Contents {
    /// A position that names an aggregate gives way to an earlier position. The store no longer has that aggregate, so
    /// reading on from there leads to a position without it.
    pub(crate) fn erase(&mut self, erased: &Selection) {
        let names_erased = |position: &Option<String>| position.as_deref().is_some_and(|it| is_in_position(erased, it));
        self.samples.forget(|tenant, id| erased.contains(tenant, id));
        while names_erased(&self.checkpoint.position) {
            self.checkpoint.position = self.samples.rewind_last();
        }
        self.samples.merge_away(names_erased);
        self.before_rebuild
            .iter_mut()
            .for_each(|(_, position)| *position = position.take().filter(|it| !is_in_position(erased, it)));
        erase_message(erased, &mut self.freshness.last_error);

        if !self.fold.parked.is_empty() {
            let mut parked = Parked::parse(&self.fold.parked);
            parked.0.retain(|stream, _| !has_stream(erased, stream));
            self.fold.parked = parked.text();
        }
        if let Some(mut record) = Record::of(&self.fold) {
            record.erase(erased);
            self.fold.recheck = serde_json::to_string(&record).ok();
        }
    }
}

impl Record {
    fn erase(&mut self, erased: &Selection) {
        let is_erased = |key: Option<&StreamId>| key.is_some_and(|key| has_stream(erased, key));
        let names_erased = |position: &Position| position.after.as_deref().is_some_and(|it| is_in_position(erased, it));
        self.place = match self.place.take() {
            Some(Place::Tables { after, began_after })
                if is_erased(after.as_ref()) || is_erased(began_after.as_ref()) =>
            {
                Some(Place::START)
            }
            Some(Place::FirstKeys { after, until }) if is_erased(after.as_ref()) || is_erased(Some(&until)) => {
                Some(Place::START)
            }
            place => place,
        };
        for position in [&mut self.search, &mut self.tail].into_iter().flatten().filter(|it| names_erased(it)) {
            *position = Position::default();
        }
        for names in [&mut self.missing, &mut self.extra] {
            names.named.retain(|stream| !has_stream(erased, stream));
        }
        self.failure.iter_mut().for_each(|message| erase_message(erased, message));
        self.erasures += 1;
    }
}

/// In a store without tenants, the fold may have given the aggregate its tenant.
fn has_stream(erased: &Selection, (tenant, id): &StreamId) -> bool {
    erased.contains(tenant, id) || tenant.is_empty() && erased.names().any(|name| name == id)
}

fn erase_message(erased: &Selection, message: &mut String) {
    let is_shown = |name: &str| match name.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => message.contains(&name[..end]),
        None => has_word(message, name),
    };
    if !message.is_empty() && erased.names().any(|name| is_shown(name) || is_shown(&name.escape_debug().to_string())) {
        ERASED.clone_into(message);
    }
}

/// A position is any text. In JSON only the strings count, as the numbers there would often equal a numeric id.
fn is_in_position(erased: &Selection, position: &str) -> bool {
    fn is_in_json(erased: &Selection, json: &Value) -> bool {
        let is_number = |name: &str| name.bytes().all(|byte| byte.is_ascii_digit());
        let is_in = |text: &str| erased.names().any(|name| text == name || !is_number(name) && has_word(text, name));
        match json {
            Value::String(text) => is_in(text),
            Value::Array(list) => list.iter().any(|value| is_in_json(erased, value)),
            Value::Object(members) => members.iter().any(|(key, value)| is_in(key) || is_in_json(erased, value)),
            _ => false,
        }
    }
    match serde_json::from_str(position) {
        Ok(json) => is_in_json(erased, &json),
        Err(_) => erased.names().any(|name| has_word(position, name)),
    }
}

/// Whether the text has this name, and not only as a part of a longer word or number.
fn has_word(text: &str, name: &str) -> bool {
    let is_whole = |(at, _): (usize, &str)| {
        !text[..at].ends_with(char::is_alphanumeric) && !text[at + name.len()..].starts_with(char::is_alphanumeric)
    };
    text.contains(name) && text.match_indices(name).any(is_whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_names_an_id_only_as_a_whole() {
        let names =
            |id: &str, position| is_in_position(&Selection::of_aggregates([(String::new(), id.into())]), position);
        let postgres = r#"[7,"","a\"@b.c",3,859509759,6,"1.5/16385",8]"#;
        assert_eq!(
            ["a\"@b.c", "7", "1", "16385", "x"].map(|id| names(id, postgres)),
            [true, false, false, false, false]
        );
        assert_eq!(["order-1", "order-12", "5"].map(|id| names(id, "order-12/3")), [false, true, false]);
    }
}
