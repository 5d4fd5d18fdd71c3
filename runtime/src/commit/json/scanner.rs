//! Looks into JSON text without building a tree. Every token and value is a slice of that text.
//!
//! The text comes from `serde_json`, so it is valid and is not validated again. That makes this scanner several times
//! faster than `serde_json`'s `RawValue`, which matters because every commit is scanned.

use std::borrow::Cow;

/// The text of a JSON string, or `None` for any other value.
#[inline]
pub(crate) fn string(value: &str) -> Option<Cow<'_, str>> {
    let text = value.strip_prefix('"')?.strip_suffix('"')?;
    // Unlike `any`, a fold is vectorized.
    if text.bytes().fold(false, |is_escaped, byte| is_escaped | (byte == b'\\')) {
        unescape(value)
    } else {
        Some(Cow::Borrowed(text))
    }
}

#[cold]
fn unescape(value: &str) -> Option<Cow<'_, str>> {
    serde_json::from_str(value).ok().map(Cow::Owned)
}

/// The key and value of every member, if the value is an object.
#[inline]
pub(crate) fn members(value: &str) -> Option<impl Iterator<Item = (Cow<'_, str>, &str)>> {
    let mut scanner = Scanner::inside(value, b'{')?;
    Some(std::iter::from_fn(move || {
        let key = scanner.value()?;
        let key = if scanner.had_escape { unescape(key)? } else { Cow::Borrowed(key.get(1..key.len() - 1)?) };
        Some((key, scanner.value()?))
    }))
}

/// The elements, if the value is a list.
pub(crate) fn elements(value: &str) -> Option<impl Iterator<Item = &str>> {
    let mut scanner = Scanner::inside(value, b'[')?;
    Some(std::iter::from_fn(move || scanner.value()))
}

/// The value under this key of an object.
pub(crate) fn member<'a>(object: &'a str, key: &str) -> Option<&'a str> {
    members(object)?.find_map(|(name, value)| (name == key).then_some(value))
}

/// The first key of an object.
pub(crate) fn first_key(object: &str) -> Option<Cow<'_, str>> {
    string(Scanner::inside(object, b'{')?.token()?)
}

/// Each bracket, string, number and word in turn, without the commas, colons and white space between them.
pub(crate) fn tokens(json: &str) -> impl Iterator<Item = &str> {
    let mut scanner = Scanner { json, at: 0, had_escape: false };
    std::iter::from_fn(move || scanner.token())
}

/// Where a value starts in the text that it is a slice of.
pub(crate) fn offset(json: &str, value: &str) -> usize {
    value.as_ptr().addr() - json.as_ptr().addr()
}

struct Scanner<'a> {
    json: &'a str,
    /// The index of the first byte that is not read yet.
    at: usize,
    /// Whether the last token was a string with a backslash.
    had_escape: bool,
}

impl<'a> Scanner<'a> {
    /// A scanner that has read the opening bracket, if the JSON starts with that bracket.
    #[inline]
    fn inside(json: &'a str, bracket: u8) -> Option<Self> {
        (json.as_bytes().first() == Some(&bracket)).then_some(Self { json, at: 1, had_escape: false })
    }

    #[inline(always)]
    fn token(&mut self) -> Option<&'a str> {
        let start = self.skip_token()?;
        self.json.get(start..self.at)
    }

    /// The next key or whole value. It is `None` at a closing bracket.
    #[inline(always)]
    fn value(&mut self) -> Option<&'a str> {
        let start = self.skip_token()?;
        match self.json.as_bytes()[start] {
            b'{' | b'[' => self.skip_content()?,
            b'}' | b']' => return None,
            _ => {}
        }
        self.json.get(start..self.at)
    }

    /// Moves past the next token, and returns the index of its first byte.
    #[inline(always)]
    fn skip_token(&mut self) -> Option<usize> {
        let (bytes, mut start) = (self.json.as_bytes(), self.at);
        // Only a `RawValue` has white space.
        while let b',' | b':' | ..=b' ' = bytes.get(start)? {
            start += 1;
        }
        self.had_escape = false;
        self.at = match bytes[start] {
            b'"' => self.string_end(start + 1)?,
            b'{' | b'[' | b'}' | b']' => start + 1,
            _ => start + bytes[start..].iter().take_while(|byte| !matches!(byte, b',' | b'}' | b']' | ..=b' ')).count(),
        };
        Some(start)
    }

    /// After an opening bracket, moves past the bracket that closes it.
    fn skip_content(&mut self) -> Option<()> {
        let mut depth = 1;
        while depth > 0 {
            match self.json.as_bytes()[self.skip_token()?] {
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        Some(())
    }

    /// The index after the closing quote of the string whose text starts at `at`.
    #[inline(always)]
    fn string_end(&mut self, mut at: usize) -> Option<usize> {
        const ONES: u64 = u64::MAX / 255;
        let bytes = self.json.as_bytes();
        loop {
            // Passes over eight bytes at a time, up to the first quote or backslash.
            if let Some(chunk) = bytes.get(at..)?.first_chunk() {
                let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
                let word = u64::from_le_bytes(*chunk);
                let found = zero_bytes(word ^ (ONES * u64::from(b'"'))) | zero_bytes(word ^ (ONES * u64::from(b'\\')));
                if found == 0 {
                    at += 8;
                    continue;
                }
                at += found.trailing_zeros() as usize / 8;
            }
            match bytes.get(at)? {
                b'"' => return Some(at + 1),
                b'\\' => (at, self.had_escape) = (at + 2, true),
                _ => at += 1,
            }
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub(in crate::commit) fn random(rng: &mut fastrand::Rng, depth: u8) -> Value {
        const TEXTS: [&str; 9] = ["", "a", "x", "x2", "\\", "\"x\":{", "x],", "longer than é 8 \\\\", "1234567\"\n"];
        match rng.u8(..if depth == 0 { 2 } else { 5 }) {
            0 => rng.choice([json!(7), json!(-0.5), json!(null), json!(true)]).unwrap(),
            1 => json!(rng.choice(TEXTS)),
            2 => (0..rng.u8(..3)).map(|_| random(rng, depth - 1)).collect(),
            _ => (0..rng.u8(..5)).map(|_| (rng.choice(TEXTS).unwrap(), random(rng, depth - 1))).collect(),
        }
    }

    fn rebuild(json: &str) -> Value {
        match (members(json), elements(json), string(json)) {
            (Some(members), ..) => members.map(|(key, value)| (key, rebuild(value))).collect(),
            (_, Some(elements), _) => elements.map(rebuild).collect(),
            (.., Some(text)) => json!(text),
            _ => serde_json::from_str(json).unwrap(),
        }
    }

    #[test]
    fn it_agrees_with_serde_json_and_never_panics_on_a_part() {
        let mut rng = fastrand::Rng::with_seed(2);
        for round in 0..3000 {
            let value = random(&mut rng, 4);
            let json = if round % 2 == 0 { format!("{value}") } else { format!("{value:#}") };
            assert_eq!(rebuild(&json), value);
            let part = json.get(..rng.usize(..json.len())).unwrap_or_default();
            assert!(members(part).map_or(0, Iterator::count) <= value.as_object().map_or(0, |all| all.len()));
        }
    }
}
