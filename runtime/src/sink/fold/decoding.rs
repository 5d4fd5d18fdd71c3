//! Says why an event does not decode, and quotes nothing of its payload.

use std::borrow::Cow;

use super::log::RecordedEvent;
use crate::commit::json::scanner;
use crate::error::{Result, quoted_value_at, without_quoted_value};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// How serde's own messages start. Apart from the value that they quote, they have only names from the type.
const SERDES_OWN: [&str; 8] = [
    "invalid type: ",
    "invalid value: ",
    "invalid length ",
    "unknown variant `",
    "unknown field `",
    "missing field `",
    "duplicate field `",
    "data did not match any variant of ",
];

/// How many characters of any other message are shown.
const MAX_MESSAGE: usize = 300;
/// How deep in a payload a value is looked for, and how many equal values are named.
const MAX_DEPTH: usize = 16;
const MAX_PATHS: usize = 3;

/// One step into a JSON value.
#[derive(Clone)]
enum Step<'a> {
    Key(Cow<'a, str>),
    Index(usize),
}

impl RecordedEvent {
    /// Runs a decoder on this event. Use it in the `apply` of [`FoldSource::from_fns`](crate::FoldSource::from_fns).
    ///
    /// ```
    /// use clickhouse_sink::RecordedEvent;
    ///
    /// #[derive(Debug, serde::Deserialize)]
    /// struct Paid { card: String }
    ///
    /// let event = RecordedEvent::new("order-1", 2, std::time::UNIX_EPOCH, r#"{"card": 41111111}"#);
    /// let error = event.decode_with(|event| Ok(serde_json::from_str::<Paid>(&event.payload)?)).unwrap_err();
    /// assert_eq!(
    ///     error.to_string(),
    ///     r#"version 2 of "order-1" does not decode at `card` (invalid type: integer, expected a string)"#
    /// );
    /// ```
    ///
    /// # Errors
    ///
    /// If the decoder fails. The error names the stream, the version, the field's path and the expected type, and is
    /// safe to log: it has the decoder's message without any word of the payload. To tell a field's name from a map's
    /// key, the decoder is called again on altered copies of the event.
    pub fn decode_with<E>(&self, decode: impl Fn(&Self) -> Result<E, Cause>) -> Result<E> {
        decode(self).map_err(|cause| {
            let message = cause.to_string();
            let is_field = |key: &str| decode(&self.without_key(key)).err().is_none_or(|it| it.to_string() != message);
            let (text, end) = split_position(&message, &self.payload);
            let paths = Vec::from_iter(self.refused_values(text, end).iter().map(|path| spell(path, is_field)));
            let name = if self.name.is_empty() { String::new() } else { format!(" as {:?}", self.name) };
            let place = if paths.is_empty() { String::new() } else { format!(" at `{}`", paths.join("` or `")) };
            self.refuse(format_args!("does not decode{name}{place} ({})", self.safe_part_of(text, &cause)))
        })
    }

    /// The path of each value that the message may be about. `end` is where the parser had come to.
    ///
    /// Serde reads a tagged or a flattened type from a buffer, and then knows no position. The value that it quotes
    /// still shows the place.
    fn refused_values(&self, message: &str, end: Option<usize>) -> Vec<Vec<Step<'_>>> {
        let quoted = quoted_value_at(message).map(|quote| &message[quote..]);
        let is_quoted = |value: &str| match (quoted, scanner::string(value)) {
            (Some(quoted), Some(text)) => {
                quoted.starts_with(&format!("{text:?}")) || quoted.starts_with(&format!("`{text}`"))
            }
            (Some(quoted), None) => quoted[1..].strip_prefix(value).is_some_and(|rest| rest.starts_with('`')),
            (None, _) => value == "null" && message.starts_with("invalid type: null"),
        };
        let is_at_end = |value: &str| {
            let start = scanner::offset(&self.payload, value);
            // The parser stops before an object or a list that it does not expect, and after any other value.
            let is_unread = message.starts_with("invalid type: ") && value.starts_with(['{', '[']);
            end == Some(if is_unread { start } else { start + value.len() }) && (quoted.is_none() || is_quoted(value))
        };
        let mut paths = Vec::new();
        for is_wanted in [&is_at_end as &dyn Fn(&str) -> bool, &is_quoted] {
            if paths.is_empty() {
                search(self.payload.trim(), is_wanted, &mut Vec::new(), &mut paths);
            }
        }
        paths
    }

    /// A copy of the event in which this key, a slice of the payload, has another name of the same length.
    fn without_key(&self, key: &str) -> Self {
        let (mut copy, start) = (self.clone(), scanner::offset(&self.payload, key));
        copy.payload.replace_range(start..start + key.len(), &"_".repeat(key.len()));
        copy
    }

    /// A message of serde's own loses the value that it quotes. Any other message may quote the payload in any way, and
    /// loses each word that the payload has.
    fn safe_part_of(&self, message: &str, cause: &Cause) -> String {
        let is_serdes =
            |cause: &serde_json::Error| !cause.is_data() || SERDES_OWN.iter().any(|it| message.starts_with(it));
        let shown = without_quoted_value(message.to_owned());
        if cause.downcast_ref().is_some_and(is_serdes) {
            return shown;
        }
        let unescaped = scanner::tokens(&self.payload).filter(|token| token.contains('\\')).filter_map(scanner::string);
        let payload =
            (String::from_utf8_lossy(self.payload_bytes()).into_owned() + &String::from_iter(unescaped)).to_lowercase();
        let is_separator = |c: char| !c.is_alphanumeric();
        // A short word is part of most texts, so it counts only as a whole word.
        let is_in_payload = |word: &str| match word.len() {
            0 => false,
            1 | 2 => payload.split(is_separator).any(|other| other == word),
            _ => payload.contains(word),
        };
        let hide = |piece: &str| {
            let word = piece.trim_end_matches(is_separator);
            if is_in_payload(&word.to_lowercase()) { format!("*{}", &piece[word.len()..]) } else { piece.to_owned() }
        };
        format!("{shown:.MAX_MESSAGE$}").split_inclusive(is_separator).map(hide).collect()
    }
}

/// Takes the " at line 1 column 7" of `serde_json` off a message, and gives that place as an index into the payload.
pub(super) fn split_position<'a>(message: &'a str, payload: &str) -> (&'a str, Option<usize>) {
    let split = || {
        let (text, position) = message.rsplit_once(" at line ")?;
        let (line, column) = position.split_once(" column ")?;
        let earlier_lines = payload.split_inclusive('\n').take(line.parse::<usize>().ok()?.checked_sub(1)?);
        Some((text, earlier_lines.map(str::len).sum::<usize>().checked_add(column.parse().ok()?)))
    };
    split().unwrap_or((message, None))
}

/// Adds the paths of the wanted values inside this JSON, which is at `path`.
fn search<'a>(json: &'a str, is_wanted: &dyn Fn(&str) -> bool, path: &mut Vec<Step<'a>>, all: &mut Vec<Vec<Step<'a>>>) {
    let members = scanner::members(json).into_iter().flatten().map(|(key, value)| (Step::Key(key), value));
    let elements =
        scanner::elements(json).into_iter().flatten().enumerate().map(|(at, value)| (Step::Index(at), value));
    for (step, value) in members.chain(elements) {
        path.push(step);
        if all.len() < MAX_PATHS && is_wanted(value) {
            all.push(path.clone());
        } else if path.len() < MAX_DEPTH {
            search(value, is_wanted, path, all);
        }
        path.pop();
    }
}

/// A path such as `Paid.lines[2].cents`. A map's key is part of the payload, and is shown as `*`.
fn spell(path: &[Step<'_>], is_field: impl Fn(&str) -> bool) -> String {
    let is_name = |key: &str| {
        key.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && key.len() < 32
            && key.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
    };
    let steps = String::from_iter(path.iter().map(|step| match step {
        Step::Key(Cow::Borrowed(key)) if is_name(key) && is_field(key) => format!(".{key}"),
        Step::Key(_) => ".*".to_owned(),
        Step::Index(index) => format!("[{index}]"),
    }));
    steps.trim_start_matches('.').to_owned()
}
