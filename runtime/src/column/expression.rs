//! The SQL that reads one column out of the JSON.
//!
//! This text is a stored format: fingerprints and the names of stored columns hash it. And no
//! expression may throw, whatever the JSON holds, or a stored column would fail older writers'
//! inserts.

use super::flat_column::{FlatColumn, Source};
use super::node::{Names, Node, ROOT};
use crate::model::shape::{Form, Variants};
use crate::model::ty::{ColumnType, Scalar, is_wide};
use crate::sql::writer::SqlWriter;

/// Writes the column's expression over the JSON in the column `state`.
pub(crate) const fn write(out: &mut SqlWriter<'_>, column: &FlatColumn, state: &str) {
    if column.ty.low_cardinality {
        out.text("toLowCardinality(");
    }
    match &column.source {
        Source::Keys(keys) => {
            Read { state, place: Place::Keys(keys.as_slice()), ty: column.ty }.write(out, Form::Plain);
        }
        Source::Derived { nodes, first } if nodes[*first].next == ROOT => guarded(out, nodes, *first, state),
        Source::Derived { nodes, first } => {
            out.text("coalesce(");
            guarded(out, nodes, *first, state);
            let mut index = nodes[*first].next;
            while index != ROOT {
                out.text(", ");
                guarded(out, nodes, index, state);
                index = nodes[index].next;
            }
            out.text(")");
        }
    }
    if column.ty.low_cardinality {
        out.text(")");
    }
}

/// A node's value, or NULL unless the tag of each enum around it names its variant.
const fn guarded(out: &mut SqlWriter<'_>, nodes: &[Node], index: usize, state: &str) {
    let Some((ty, form)) = nodes[index].column else { return };
    let mut guards = 0;
    let mut outer = nodes[index].parent;
    while outer != ROOT {
        let node = &nodes[outer];
        if let Some((tag, (name, aliases))) = node.guard {
            out.text("if(has([");
            out.literal(name);
            more_literals(out, aliases);
            out.text("], ");
            let ty = ColumnType::new(Scalar::String);
            Read { state, place: Place::Node(nodes, node.parent), ty }.extract(out, Some(tag));
            out.text("), ");
            guards += 1;
        }
        outer = node.parent;
    }
    Read { state, place: Place::Node(nodes, index), ty }.write(out, form);
    while guards > 0 {
        out.text(", NULL)");
        guards -= 1;
    }
}

#[derive(Clone, Copy)]
enum Place<'a> {
    Node(&'a [Node], usize),
    Keys(&'a [String]),
}

/// One value in the JSON, to be read as `ty`.
#[derive(Clone, Copy)]
struct Read<'a> {
    state: &'a str,
    place: Place<'a>,
    ty: ColumnType,
}

impl Read<'_> {
    const fn write(&self, out: &mut SqlWriter<'_>, form: Form) {
        match (self.ty.scalar, form) {
            (_, Form::Tag(_, variants) | Form::Variant(variants) | Form::FlattenedVariant(variants)) => {
                self.variant(out, form, variants);
            }
            (Scalar::DateTime64(_), Form::UnixSeconds) => self.fill(out, "toDateTime64($I, 0, 'UTC')"),
            (Scalar::DateTime64(_), Form::UnixMillis) => self.fill(out, "fromUnixTimestamp64Milli($I, 'UTC')"),
            (Scalar::DateTime64(_), Form::SystemTime) => self.fill(out, SYSTEM_TIME),
            (Scalar::DateTime64(_), Form::TimeCrate) => self.fill(out, TIME_CRATE_TIMESTAMP),
            (Scalar::DateTime64(_), Form::Zoned) => {
                self.fill(out, "$[parseDateTime64BestEffort$O(splitByChar('[', $S)[1]$]");
            }
            (Scalar::DateTime64(_), _) => self.fill(out, "$[parseDateTime64BestEffort$O($S$]"),
            (Scalar::Date32, Form::TimeCrate) => self.fill(out, TIME_CRATE_DATE),
            // `toDate32OrZero` gives 1900, and the type's zero is 1970.
            (Scalar::Date32, _) => self.fill(out, "$<toDate32OrNull($S)$>"),
            // Through text, as a decimal that is read as a number passes through a double.
            (Scalar::Decimal(scale), _) if is_wide(scale) => self.fill(out, "toDecimal256$O($S, $N)"),
            (Scalar::Decimal(_), _) => self.fill(out, "toDecimal128$O($S, $N)"),
            _ => self.extract(out, None),
        }
    }

    /// The variant's name; an alias in an older row reads as the name of today.
    const fn variant(&self, out: &mut SqlWriter<'_>, form: Form, variants: Variants) {
        let aliased = has_aliases(variants);
        if aliased {
            out.text(if self.ty.nullable { "nullIf(transform(" } else { "transform(" });
        }
        let read = Self { ty: ColumnType { nullable: self.ty.nullable && !aliased, ..self.ty }, ..*self };
        match form {
            Form::Tag(tag, _) => read.extract(out, Some(tag)),
            Form::FlattenedVariant(_) => {
                out.text(if read.ty.nullable { "arrayFirstOrNull(k -> has(" } else { "arrayFirst(k -> has(" });
                names(out, variants, Spelling::Written);
                read.fill(out, ", k), arrayPushBack(JSONExtractKeys($P), $S))");
            }
            // An enum of unit variants is read this way too, in case a newer writer adds one with data.
            _ => read.fill(out, VARIANT),
        }
        if aliased {
            out.text(", ");
            names(out, variants, Spelling::Written);
            out.text(", ");
            names(out, variants, Spelling::Current);
            out.text(if self.ty.nullable { "), '')" } else { ")" });
        }
    }

    const fn extract(&self, out: &mut SqlWriter<'_>, key: Option<&str>) {
        out.text("JSONExtract(");
        self.path(out);
        if let Some(key) = key {
            out.text(", ");
            out.literal(key);
        }
        out.text(", ");
        self.type_name(out, self.ty.scalar);
        out.text(")");
    }

    const fn type_name(&self, out: &mut SqlWriter<'_>, scalar: Scalar) {
        out.text(if self.ty.nullable { "'Nullable(" } else { "'" });
        scalar.write(out);
        out.text(if self.ty.nullable { ")'" } else { "'" });
    }

    /// Writes a template, in which `$` and a letter stand for:
    ///
    /// | | |
    /// |---|---|
    /// | `P` | the path: the first arguments of a JSON function |
    /// | `S`, `I` | the value as a string, as an integer |
    /// | `T`, `W` | the name of the column's type, of `Int64`; Nullable if the column is |
    /// | `O` | `OrNull` or `OrZero` |
    /// | `<`, `>` | around a Nullable value: the zero in its place, unless the column is Nullable |
    /// | `[`, `]` | around a call that parses a timestamp: the rest of its arguments |
    /// | `N` | the scale or precision |
    /// | `U`, `D` | ticks in a second, nanoseconds in a tick |
    const fn fill(&self, out: &mut SqlWriter<'_>, template: &str) {
        let digits = match self.ty.scalar {
            Scalar::DateTime64(digits) | Scalar::Decimal(digits) => digits as u32,
            _ => 0,
        };
        let nullable = self.ty.nullable;
        let mut plain = template.as_bytes();
        let mut unread = plain;
        while let [byte, rest @ ..] = unread {
            let (b'$', [letter, rest @ ..]) = (*byte, rest) else {
                unread = rest;
                continue;
            };
            out.bytes(plain.split_at(plain.len() - unread.len()).0);
            (plain, unread) = (rest, rest);
            match *letter {
                b'P' => self.path(out),
                b'S' => self.fill(out, "JSONExtract($P, 'String')"),
                b'I' => self.fill(out, "JSONExtract($P, $W)"),
                b'T' => self.type_name(out, self.ty.scalar),
                b'W' => self.type_name(out, Scalar::Int64),
                b'O' => out.text(if nullable { "OrNull" } else { "OrZero" }),
                b'<' | b'>' if nullable => {}
                b'<' => out.text("ifNull("),
                b'>' if matches!(self.ty.scalar, Scalar::Date32) => out.text(", toDate32(0))"),
                b'>' => out.text(", 0)"),
                // Asked for no digits, older servers parse into a `DateTime`, which spans only 1970 to 2106.
                b'[' if digits == 0 => out.text("toDateTime64(toStartOfSecond("),
                b']' if digits == 0 => out.text(", 3, 'UTC')), 0, 'UTC')"),
                b'[' => {}
                b']' => self.fill(out, ", $N, 'UTC')"),
                b'N' => out.number(digits as u64),
                b'U' => out.number(10u64.pow(digits)),
                b'D' => out.number(10u64.pow(9 - digits)),
                _ => unreachable!(),
            }
        }
        out.bytes(plain);
    }

    const fn path(&self, out: &mut SqlWriter<'_>) {
        match self.place {
            Place::Node(nodes, index) => path(out, nodes, index, self.state),
            Place::Keys(mut keys) => {
                out.text(self.state);
                while let [key, rest @ ..] = keys {
                    out.text(", ");
                    out.literal(key.as_str());
                    keys = rest;
                }
            }
        }
    }
}

/// The first string in `"Paid"` or `{"Failed":..}`. The rest is not parsed again: older servers print a
/// large float as an integer, which they then refuse.
const VARIANT: &str = r#"JSONExtract(extract(JSONExtractRaw($P), '^[{]*("([^"\\\\]|\\\\.)*")'), $T)"#;

// These two count ticks in an integer, which cannot throw as date arithmetic can.
const SYSTEM_TIME: &str = "reinterpret(\
    JSONExtract($P, 'secs_since_epoch', $W) * $U + intDiv(JSONExtract($P, 'nanos_since_epoch', 'Int64'), $D), \
    'DateTime64($N, ''UTC'')')";

/// `[year, day of the year, h, m, s, ns]` with an offset's `h, m, s` or without;
/// `2023-11-14 22:13:20.5 +02:00:00`; or RFC 3339. A cargo feature of `time` picks among the first two.
const TIME_CRATE_TIMESTAMP: &str = "reinterpret($<arrayMap((t, x) -> if(length(t) > 5, \
    ((toInt32(toDate32OrNull(concat(leftPad(toString(t[1]), 4, '0'), '-01-01'))) + t[2] - 1) * 86400 \
    + (t[3] - t[7]) * 3600 + (t[4] - t[8]) * 60 + t[5] - t[9]) * $U + intDiv(t[6], $D), \
    reinterpretAsInt64($[parseDateTime64BestEffortOrNull(replaceRegexpOne(x, ' ([+-]..:..):..\\\\z', '\\\\1')$]) \
    - toInt64OrZero(replaceRegexpOne(x, '^.* ([+-])..:..:(..)\\\\z', '\\\\1\\\\2')) * $U), \
    [JSONExtract($P, 'Array(Int64)')], [$S])[1]$>, 'DateTime64($N, ''UTC'')')";

/// `2023-11-14`, or `[year, day of the year]`.
const TIME_CRATE_DATE: &str = "$<coalesce(toDate32OrNull($S), \
    toDate32OrNull(fromModifiedJulianDayOrNull(toInt32(toModifiedJulianDayOrNull(\
    concat(leftPad(toString(JSONExtract($P, 1, 'Nullable(UInt16)')), 4, '0'), '-01-01')) \
    + JSONExtract($P, 2, 'UInt16') - 1))))$>";

/// The JSON, then each key down to the node. Of a key and its aliases, the first that the row has.
const fn path(out: &mut SqlWriter<'_>, nodes: &[Node], index: usize, state: &str) {
    if index == ROOT {
        return out.text(state);
    }
    let node = &nodes[index];
    path(out, nodes, node.parent, state);
    let Some(names): Option<Names> = node.key else { return };
    let (mut key, mut aliases) = names;
    let mut open = 0;
    out.text(", ");
    while let [alias, rest @ ..] = aliases {
        out.text("if(JSONHas(");
        path(out, nodes, node.parent, state);
        out.text(", ");
        out.literal(key);
        out.text("), ");
        out.literal(key);
        out.text(", ");
        (key, aliases) = (alias, rest);
        open += 1;
    }
    out.literal(key);
    while open > 0 {
        out.text(")");
        open -= 1;
    }
}

const fn more_literals(out: &mut SqlWriter<'_>, mut texts: &[&str]) {
    while let [text, rest @ ..] = texts {
        out.text(", ");
        out.literal(text);
        texts = rest;
    }
}

const fn has_aliases(mut variants: Variants) -> bool {
    while let [[_], rest @ ..] = variants {
        variants = rest;
    }
    !variants.is_empty()
}

#[derive(Clone, Copy)]
enum Spelling {
    Written,
    Current,
}

/// An array with one element for each name and alias.
const fn names(out: &mut SqlWriter<'_>, mut variants: Variants, spelling: Spelling) {
    out.text("[");
    let mut separator = "";
    while let [names, rest @ ..] = variants {
        let mut index = 0;
        while index < names.len() {
            out.text(separator);
            out.literal(match spelling {
                Spelling::Written => names[index],
                Spelling::Current => names[0],
            });
            separator = ", ";
            index += 1;
        }
        variants = rest;
    }
    out.text("]");
}
