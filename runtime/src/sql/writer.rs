//! Writing text at compile time or run time, and the one place where SQL is quoted.

use crate::sql::sha256::Sha256;

const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

/// Writes text to a buffer or to a hash, so that one `const fn` gives both a statement and its fingerprint.
pub(crate) enum SqlWriter<'a> {
    /// Writes to the buffer until it is full. `len` counts every byte, including the bytes that did not fit.
    Text {
        buffer: &'a mut [u8],
        len: usize,
    },
    Hash(&'a mut Sha256),
}

impl<'a> SqlWriter<'a> {
    pub(crate) const fn new(buffer: &'a mut [u8]) -> Self {
        Self::Text { buffer, len: 0 }
    }

    /// How many bytes were written as text, including those that the buffer had no space for.
    pub(crate) const fn len(&self) -> usize {
        match self {
            Self::Text { len, .. } => *len,
            Self::Hash(_) => 0,
        }
    }

    /// How many bytes of the buffer hold text.
    pub(crate) const fn filled(&self) -> usize {
        match self {
            Self::Text { buffer, len } if *len > buffer.len() => buffer.len(),
            Self::Text { len, .. } => *len,
            Self::Hash(_) => 0,
        }
    }

    pub(crate) const fn bytes(&mut self, mut bytes: &[u8]) {
        match self {
            Self::Hash(hash) => hash.update(bytes),
            Self::Text { buffer, len } => {
                while let [byte, rest @ ..] = bytes {
                    if *len < buffer.len() {
                        buffer[*len] = *byte;
                    }
                    *len += 1;
                    bytes = rest;
                }
            }
        }
    }

    pub(crate) const fn text(&mut self, text: &str) {
        // The const evaluator pays for each call, so this does not go through `bytes` to a hash.
        match self {
            Self::Hash(hash) => hash.update(text.as_bytes()),
            Self::Text { .. } => self.bytes(text.as_bytes()),
        }
    }

    pub(crate) const fn texts(&mut self, mut texts: &[&str]) {
        while let [text, rest @ ..] = texts {
            self.text(text);
            texts = rest;
        }
    }

    pub(crate) const fn number(&mut self, number: u64) {
        if number >= 10 {
            self.number(number / 10);
        }
        self.bytes(&[b'0' + (number % 10) as u8]);
    }

    /// Writes the text as part of a name that needs no quotes, with `_` for each character outside `A-Za-z0-9`.
    pub(crate) const fn name_part(&mut self, text: &str, lower_case: bool) {
        let mut bytes = text.as_bytes();
        while let [byte, rest @ ..] = bytes {
            match *byte {
                b'A'..=b'Z' if lower_case => self.bytes(&[*byte - b'A' + b'a']),
                b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' => self.bytes(&[*byte]),
                // A UTF-8 continuation byte: its character already gave one `_`.
                0x80..0xc0 => {}
                _ => self.text("_"),
            }
            bytes = rest;
        }
    }

    /// Writes the number as 16 lower-case hex digits.
    pub(crate) const fn hex(&mut self, number: u64) {
        macro_rules! digits {
            ($digits:ident: $($shift:literal)*) => { [$($digits[(number >> $shift & 15) as usize]),*] };
        }
        let digits = *HEX_DIGITS;
        self.bytes(&digits!(digits: 60u32 56u32 52u32 48u32 44u32 40u32 36u32 32u32 28u32 24u32 20u32 16u32 12u32 8u32 4u32 0u32));
    }

    pub(crate) const fn identifier(&mut self, name: &str) {
        self.bytes(b"`");
        self.escaped(name);
        self.bytes(b"`");
    }

    pub(crate) const fn literal(&mut self, text: &str) {
        self.bytes(b"'");
        self.escaped(text);
        self.bytes(b"'");
    }

    /// Writes each text as a string literal, with commas between them.
    pub(crate) const fn literals(&mut self, mut texts: &[&str]) {
        while let [text, rest @ ..] = texts {
            self.literal(text);
            self.text(if rest.is_empty() { "" } else { ", " });
            texts = rest;
        }
    }

    /// Writes text that is escaped for use inside quotes. Besides what SQL requires, this escapes `?`, which the
    /// official client takes for a bind parameter even inside quotes. It also escapes `;` and line ends, at which
    /// migration tools split scripts.
    pub(crate) const fn escaped(&mut self, text: &str) {
        let mut plain = text.as_bytes();
        let mut unread = plain;
        while let [byte, ref rest @ ..] = *unread {
            if let 0x7f | b'\\' | b'\'' | b'`' | b'?' | b';' | ..0x20 = byte {
                self.bytes(plain.split_at(plain.len() - unread.len()).0);
                self.bytes(&[b'\\', b'x', HEX_DIGITS[byte as usize >> 4], HEX_DIGITS[byte as usize & 15]]);
                plain = rest;
            }
            unread = rest;
        }
        self.bytes(plain);
    }
}

/// Returns the text that `write` writes. `write` runs twice: first to measure the text, then to fill the buffer.
pub(crate) fn render(write: impl Fn(&mut SqlWriter<'_>)) -> String {
    let mut measure = SqlWriter::new(&mut []);
    write(&mut measure);
    let mut buffer = vec![0; measure.len()];
    write(&mut SqlWriter::new(&mut buffer));
    String::from_utf8(buffer).expect("only whole characters are written")
}

pub(crate) fn identifier(name: &str) -> String {
    render(|out| out.identifier(name))
}

pub(crate) fn literal(text: &str) -> String {
    render(|out| out.literal(text))
}

/// The items, with commas between them.
pub(crate) fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let mut text = String::new();
    for (index, item) in items.into_iter().enumerate() {
        text += if index == 0 { "" } else { ", " };
        text += item.as_ref();
    }
    text
}

/// A `const` replacement for `a == b`.
pub(crate) const fn same_text(a: &str, b: &str) -> bool {
    let (mut a, mut b) = (a.as_bytes(), b.as_bytes());
    while let ([x, a_rest @ ..], [y, b_rest @ ..]) = (a, b) {
        if *x != *y {
            return false;
        }
        (a, b) = (a_rest, b_rest);
    }
    a.is_empty() && b.is_empty()
}

/// The most bytes in a message that is composed at compile time. A longer message is cut.
pub(crate) const MAX_MESSAGE: usize = 1024;

/// Fails the build, with the first `len` bytes of `message` as the error.
#[track_caller]
pub(crate) const fn fail(message: &[u8; MAX_MESSAGE], len: usize) -> ! {
    let mut len = if len < MAX_MESSAGE { len } else { MAX_MESSAGE };
    loop {
        match str::from_utf8(message.split_at(len).0) {
            Ok(text) => panic!("{}", text),
            Err(error) => len = error.valid_up_to(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_leaves_nothing_that_ends_a_string_or_a_statement() {
        assert_eq!(literal("a'b\\c?;\né"), r"'a\x27b\x5cc\x3f\x3b\x0aé'");
        assert_eq!(identifier("`"), r"`\x60`");
        assert_eq!(literal(""), "''");
    }
}
