//! Writes JSON as `serde_json` does, except for what ClickHouse would misread.
//!
//! One number past 64 bits, or nesting past 1024 levels, can make the server reject a whole document,
//! and then every column reads zero. So such numbers become strings, and depth has a limit.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter};

use super::copies::{Copies, StateType};
use super::secret::WithholdSecrets;
use super::serializer::{Adapter, Context, MAX_BYTES, TOO_LARGE};
use super::sets::{self, Place};
use super::{edit, scanner};
use crate::model::omit::Omit;

const MAX_DEPTH: usize = 512;

/// How serde's own errors start, which name only types.
const SERDES_OWN: [&str; 6] = [
    "the enum variant ",
    "cannot serialize tagged newtype variant ",
    "can only flatten structs and maps",
    "path contains invalid UTF-8",
    "SystemTime must be later than UNIX_EPOCH",
    "lock poison error",
];

/// Stands for the value of a secret member until the member is removed. It is not a JSON value.
const SECRET_MARK: &str = "#";

/// What the serializer met in a value.
pub(crate) struct Written {
    pub(crate) met_omitted_fields: bool,
    pub(crate) copies: Copies,
    /// The numbers of the lists that have the order of a hash table.
    sets: Vec<usize>,
}

impl Written {
    /// Adds the places of those lists, and keeps `places` in order. `json` is what was written.
    #[inline]
    pub(crate) fn note_sets(&self, json: &[u8], root: Place, places: &mut Vec<Place>) {
        if !self.sets.is_empty() {
            places.extend(sets::places(&String::from_utf8_lossy(json), root, &self.sets));
            places.sort_unstable();
            places.dedup();
        }
    }
}

/// Appends the value's JSON. `omit` has the value's own omitted fields, and `state` is the type whose copies to note.
pub(crate) fn write<T: Serialize + ?Sized>(
    out: &mut Vec<u8>,
    value: &T,
    omit: &'static Omit,
    state: Option<StateType>,
) -> Result<Written, String> {
    let (start, context) = (out.len(), Context::new(omit, state));
    let formatter = ClickHouseFormatter { context: &context, depth: 0, in_key: false };
    let _withhold = WithholdSecrets::start();
    let mut serializer = serde_json::Serializer::with_formatter(Limited(out), formatter);
    Adapter::root(value, &context).serialize(&mut serializer).map_err(|error| describe(&error, &context))?;
    if context.has_secrets.get() {
        remove_secrets(out, start);
    }
    let copies = context.copies.take();
    Ok(Written { met_omitted_fields: context.omitted.get() >= omit.keys.len(), copies, sets: context.sets.take() })
}

/// Why a value cannot be serialized. A message of the value's own `Serialize` is left out, as it may quote the value.
#[cold]
fn describe(error: &serde_json::Error, context: &Context) -> String {
    let message = error.to_string();
    let is_safe = !error.is_data() || context.has_refused.get() || SERDES_OWN.iter().any(|it| message.starts_with(it));
    match context.field.get() {
        _ if is_safe => message,
        "" => "its own `Serialize` has failed: `serde_json::to_string` gives the cause".to_owned(),
        field => {
            format!("a `Serialize` has failed at or after the field `{field}`: `serde_json::to_string` gives the cause")
        }
    }
}

fn remove_secrets(out: &mut Vec<u8>, start: usize) {
    let edits = edit::remove_members(&String::from_utf8_lossy(&out[start..]), |members| {
        (0..members.len()).filter(|&at| members[at].value == SECRET_MARK).collect()
    });
    edit::apply(out, start, edits);
}

/// A buffer that refuses to grow past the size of a commit.
pub(crate) struct Limited<'a>(pub(crate) &'a mut Vec<u8>);

impl Write for Limited<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.0.len() + bytes.len() > MAX_BYTES {
            return Err(too_large());
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cold]
fn too_large() -> io::Error {
    io::Error::other(TOO_LARGE)
}

struct ClickHouseFormatter<'a> {
    context: &'a Context,
    depth: usize,
    /// Whether a key is being written. `serde_json` itself quotes a number that is a key.
    in_key: bool,
}

impl ClickHouseFormatter<'_> {
    #[inline]
    fn open<W: Write + ?Sized>(&mut self, out: &mut W, bracket: u8) -> io::Result<()> {
        self.depth += 1;
        self.context.lists.update(|lists| lists + usize::from(bracket == b'['));
        if self.depth > MAX_DEPTH {
            return Err(io::Error::other(format!("its JSON is more than {MAX_DEPTH} levels deep")));
        }
        out.write_all(&[bracket])
    }

    #[inline]
    fn close<W: Write + ?Sized>(&mut self, out: &mut W, bracket: u8) -> io::Result<()> {
        self.depth = self.depth.saturating_sub(1);
        self.context.closed.update(|closed| closed + 1);
        out.write_all(&[bracket])
    }
}

impl Formatter for ClickHouseFormatter<'_> {
    #[inline]
    fn write_null<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        if self.context.is_secret_next.take() {
            self.context.has_secrets.set(true);
            return out.write_all(SECRET_MARK.as_bytes());
        }
        out.write_all(b"null")
    }

    fn write_i128<W: Write + ?Sized>(&mut self, out: &mut W, value: i128) -> io::Result<()> {
        self.write_number_str(out, &value.to_string())
    }

    fn write_u128<W: Write + ?Sized>(&mut self, out: &mut W, value: u128) -> io::Result<()> {
        self.write_number_str(out, &value.to_string())
    }

    #[inline]
    fn write_f32<W: Write + ?Sized>(&mut self, out: &mut W, value: f32) -> io::Result<()> {
        // ClickHouse reads an `f32` through a double. This is the only `f32` whose shortest spelling
        // then rounds to its neighbour.
        if value.abs() == 7.038_531e-26 {
            return CompactFormatter.write_f64(out, value.into());
        }
        CompactFormatter.write_f32(out, value)
    }

    /// Also reached by a `Number` under `serde_json`'s feature `arbitrary_precision`.
    fn write_number_str<W: Write + ?Sized>(&mut self, out: &mut W, number: &str) -> io::Result<()> {
        if self.in_key || is_read_exactly(number) {
            out.write_all(number.as_bytes())
        } else {
            write!(out, "\"{number}\"")
        }
    }

    /// A `RawValue` is valid JSON that has bypassed every other method.
    fn write_raw_fragment<W: Write + ?Sized>(&mut self, out: &mut W, json: &str) -> io::Result<()> {
        if json.len() > MAX_BYTES {
            return Err(too_large());
        }
        let mut written = 0;
        for token in scanner::tokens(json) {
            let start = scanner::offset(json, token);
            out.write_all(&json.as_bytes()[written..start])?;
            written = start + token.len();
            match token.as_bytes()[0] {
                bracket @ (b'[' | b'{') => self.open(out, bracket)?,
                b']' => self.close(out, b']')?,
                b'}' => {
                    self.context.state.inspect(|_| self.context.note_copy());
                    self.close(out, b'}')?;
                }
                b'-' | b'0'..=b'9' => self.write_number_str(out, token)?,
                _ => {
                    // Parsing a string refuses half a surrogate pair, as ClickHouse would.
                    serde_json::from_str::<serde_json::Value>(token)?;
                    out.write_all(token.as_bytes())?;
                }
            }
        }
        if json[written..].trim().is_empty() { Ok(()) } else { Err(io::Error::other("a raw value is not JSON")) }
    }

    #[inline]
    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b'[')
    }

    #[inline]
    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b']')
    }

    #[inline]
    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b'{')
    }

    #[inline]
    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b'}')
    }

    #[inline]
    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.in_key = true;
        CompactFormatter.begin_object_key(out, first)
    }

    #[inline]
    fn end_object_key<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.in_key = false;
        Ok(())
    }
}

/// Whether ClickHouse keeps the number's value: as a 64-bit integer, or through a double.
fn is_read_exactly(number: &str) -> bool {
    if !number.contains(['.', 'e', 'E']) {
        return number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok();
    }
    let digits = significant_digits;
    number.parse::<f64>().is_ok_and(|double| double.is_finite() && digits(&format!("{double:e}")) == digits(number))
}

/// A number's digits, without the exponent and the zeros at either end.
pub(crate) fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}
