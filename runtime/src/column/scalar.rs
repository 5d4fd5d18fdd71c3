//! The SQL that reads one JSON value as a scalar.

use super::path::{Keys, Path};
use crate::model::shape::{Form, Variants};
use crate::model::ty::{ColumnType, Scalar, is_wide};
use crate::sql::writer::{SqlWriter, render};

/// Ends a call of `extract` for the first string in a variant's JSON.
const FIRST_STRING: &str = r#", '^[{]*("([^"\\\\]|\\\\.)*")'), "#;

/// One value in the JSON, to be read as `ty`.
#[derive(Clone, Copy)]
pub(super) struct JsonValue<'a> {
    pub(super) path: Path<'a>,
    pub(super) ty: ColumnType,
}

/// Whether `JSONExtract` reads this scalar in this form, with no further conversion.
pub(super) const fn is_plain(scalar: Scalar, form: Form) -> bool {
    matches!(form, Form::Plain | Form::Number)
        && !matches!(scalar, Scalar::DateTime64(_) | Scalar::Date32 | Scalar::Decimal(_))
}

impl JsonValue<'_> {
    pub(super) fn sql(&self, form: Form) -> String {
        render(|out| self.write(out, form))
    }

    /// The same value, read as NULL where the server cannot convert it.
    pub(super) fn nullable(self) -> Self {
        Self { ty: self.ty.nullable(), ..self }
    }

    /// The type that [`write`](Self::write) expects of a [parsed](Keys::Parsed) value. It is `None` for a form that
    /// looks at its JSON in more than one way.
    pub(super) fn parsed_as(ty: ColumnType, form: Form) -> Option<ColumnType> {
        match (ty.scalar, form) {
            (_, Form::Tag(_, variants)) => Some(ColumnType { nullable: ty.nullable && !has_aliases(variants), ..ty }),
            (_, Form::Variant(variants)) => {
                let is_like_an_object = variants.iter().copied().flatten().any(|name| name.starts_with('{'));
                (!is_like_an_object).then_some(ColumnType { nullable: ty.nullable && !has_aliases(variants), ..ty })
            }
            (_, Form::FlattenedVariant(_) | Form::TimeDelta | Form::TimeOfDay | Form::SystemTime | Form::TimeCrate) => {
                None
            }
            (Scalar::DateTime64(_), Form::UnixSeconds | Form::UnixMillis | Form::UnixMicros) => {
                Some(ColumnType { scalar: Scalar::Int64, ..ty })
            }
            (Scalar::DateTime64(_) | Scalar::Date32 | Scalar::Decimal(_), _) => Some(ColumnType::new(Scalar::String)),
            _ => Some(ty),
        }
    }

    pub(super) const fn write(&self, out: &mut SqlWriter<'_>, form: Form) {
        match (self.ty.scalar, form) {
            (_, Form::Tag(_, variants) | Form::Variant(variants) | Form::FlattenedVariant(variants)) => {
                self.variant_name(out, form, variants);
            }
            (_, Form::TimeDelta) => self.time_delta(out),
            (_, Form::TimeOfDay) => self.time_of_day(out),
            (Scalar::DateTime64(precision), _) => self.timestamp(out, form, precision),
            (Scalar::Date32, _) => self.date(out, form),
            (Scalar::Decimal(scale), _) => self.decimal(out, scale),
            _ => self.extract(out, None),
        }
    }

    /// Converts from text, because a decimal that is extracted as a number passes through a double.
    const fn decimal(&self, out: &mut SqlWriter<'_>, scale: u8) {
        out.texts(&[if is_wide(scale) { "toDecimal256" } else { "toDecimal128" }, self.or_null_or_zero(), "("]);
        self.string(out);
        out.text(", ");
        out.number(scale as u64);
        out.text(")");
    }

    /// Reads `[seconds, nanoseconds]` as a decimal number of seconds.
    const fn time_delta(&self, out: &mut SqlWriter<'_>) {
        out.text(if self.ty.nullable { "CAST(" } else { "CAST(ifNull(" });
        self.call(out, "toDecimal128(JSONExtract(", ", 1, 'Nullable(Int64)'), 9)");
        self.call(out, " + toDecimal128(JSONExtract(", ", 2, 'Int64'), 9) / 1000000000");
        out.text(if self.ty.nullable { ", " } else { ", 0), " });
        self.type_name(out);
        out.text(")");
    }

    /// Reads a time of day as `22:13:20.5`, from that text or from `[h, m, s, ns]`. The fraction always has at least
    /// one digit, as it does in the `time` crate's text.
    const fn time_of_day(&self, out: &mut SqlWriter<'_>) {
        out.text(
            "arrayMap((t, x) -> if(length(t) = 4, concat(leftPad(toString(t[1]), 2, '0'), ':', \
             leftPad(toString(t[2]), 2, '0'), ':', leftPad(toString(t[3]), 2, '0'), '.', \
             replaceRegexpOne(leftPad(toString(t[4]), 9, '0'), '0{1,8}$', '')), x), ",
        );
        self.call(out, "[JSONExtract(", ", 'Array(UInt32)')], [");
        self.extract(out, None);
        out.text("])[1]");
    }

    /// Uses `ifNull` and not `toDate32OrZero`, which gives 1900 where the type's zero is 1970.
    const fn date(&self, out: &mut SqlWriter<'_>, form: Form) {
        self.unless_nullable(out, "ifNull(");
        if let Form::TimeCrate = form {
            // `2023-11-14`, or `[year, day of the year]`.
            out.text("coalesce(toDate32OrNull(");
            self.string(out);
            out.text("), toDate32OrNull(fromModifiedJulianDayOrNull(toInt32(toModifiedJulianDayOrNull(");
            self.call(out, "concat(leftPad(toString(JSONExtract(", ", 1, 'Nullable(UInt16)')), 4, '0'), '-01-01'))");
            self.call(out, " + JSONExtract(", ", 2, 'UInt16') - 1))))");
        } else {
            out.text("toDate32OrNull(");
            self.string(out);
            out.text(")");
        }
        self.unless_nullable(out, ", toDate32(0))");
    }

    const fn timestamp(&self, out: &mut SqlWriter<'_>, form: Form, precision: u8) {
        match form {
            Form::UnixSeconds => {
                out.text("toDateTime64(");
                self.integer(out, None);
                out.text(", 0, 'UTC')");
            }
            Form::UnixMillis | Form::UnixMicros => {
                out.text(if precision == 3 { "fromUnixTimestamp64Milli(" } else { "fromUnixTimestamp64Micro(" });
                self.integer(out, None);
                out.text(", 'UTC')");
            }
            // The text of a float has the digits that were meant, which arithmetic on that float would lose.
            Form::UnixFractionalSeconds => {
                out.text("fromUnixTimestamp64Micro(");
                self.unless_nullable(out, "ifNull(");
                out.text("toInt64OrNull(replaceOne(toDecimalString(round(toDecimal256OrNull(");
                self.string(out);
                out.text(", 9), 6), 6), '.', ''))");
                self.unless_nullable(out, ", 0)");
                out.text(", 'UTC')");
            }
            // These two forms add up the ticks in an integer, because date arithmetic can throw.
            Form::SystemTime | Form::TimeCrate => {
                out.text("reinterpret(");
                match form {
                    Form::SystemTime => self.system_time_ticks(out, precision),
                    _ => self.time_crate_ticks(out, precision),
                }
                out.text(", 'DateTime64(");
                out.number(precision as u64);
                out.text(", ''UTC'')')");
            }
            _ => {
                begin_parse_timestamp(out, self.or_null_or_zero(), precision);
                if let Form::Zoned = form {
                    out.text("splitByChar('[', ");
                    self.string(out);
                    out.text(")[1]");
                } else {
                    self.string(out);
                }
                end_parse_timestamp(out, precision);
            }
        }
    }

    const fn system_time_ticks(&self, out: &mut SqlWriter<'_>, precision: u8) {
        self.integer(out, Some("secs_since_epoch"));
        out.text(" * ");
        out.number(ticks_per_second(precision));
        self.call(out, " + intDiv(JSONExtract(", ", 'nanos_since_epoch', 'Int64'), ");
        out.number(nanos_per_tick(precision));
        out.text(")");
    }

    /// Reads a timestamp of the `time` crate, as ticks. A cargo feature of `time` decides which of two forms is
    /// written:
    ///
    /// - the list `t`, which is `[year, day of the year, h, m, s, ns]`, with or without an offset's `h, m, s`;
    /// - the text `x`, which is `2023-11-14 22:13:20.5 +02:00:00` or RFC 3339.
    const fn time_crate_ticks(&self, out: &mut SqlWriter<'_>, precision: u8) {
        self.unless_nullable(out, "ifNull(");
        out.text(
            "arrayMap((t, x) -> if(length(t) > 5, \
             ((toInt32(toDate32OrNull(concat(leftPad(toString(t[1]), 4, '0'), '-01-01'))) + t[2] - 1) * 86400 \
             + (t[3] - t[7]) * 3600 + (t[4] - t[8]) * 60 + t[5] - t[9]) * ",
        );
        out.number(ticks_per_second(precision));
        out.text(" + intDiv(t[6], ");
        out.number(nanos_per_tick(precision));
        out.text("), reinterpretAsInt64(");
        // The server cannot parse an offset's seconds, so they are cut off and subtracted afterwards.
        begin_parse_timestamp(out, "OrNull", precision);
        out.text(r"replaceRegexpOne(x, ' ([+-]..:..):..\\z', '\\1')");
        end_parse_timestamp(out, precision);
        out.text(r") - toInt64OrZero(replaceRegexpOne(x, '^.* ([+-])..:..:(..)\\z', '\\1\\2')) * ");
        out.number(ticks_per_second(precision));
        self.call(out, "), [JSONExtract(", ", 'Array(Int64)')], [");
        self.string(out);
        out.text("])[1]");
        self.unless_nullable(out, ", 0)");
    }

    /// The variant's name. An alias in an older row reads as the current name.
    const fn variant_name(&self, out: &mut SqlWriter<'_>, form: Form, variants: Variants) {
        let aliased = has_aliases(variants);
        if aliased {
            out.text(if self.ty.nullable { "nullIf(transform(" } else { "transform(" });
        }
        let name = Self { ty: ColumnType { nullable: self.ty.nullable && !aliased, ..self.ty }, ..*self };
        match form {
            Form::Tag(tag, _) => name.extract(out, Some(tag)),
            Form::FlattenedVariant(_) => {
                out.text(if name.ty.nullable { "arrayFirstOrNull(k -> has(" } else { "arrayFirst(k -> has(" });
                names(out, variants, Spelling::Written);
                name.call(out, ", k), arrayPushBack(JSONExtractKeys(", "), ");
                name.string(out);
                out.text("))");
            }
            // Takes the first string in `"Paid"` or `{"Failed":..}`. An enum of unit variants is read this way too, in
            // case a newer writer adds a variant with data. The variant's data is not parsed again, because older
            // servers print a large float as an integer, which they then refuse to parse.
            _ if self.is_parsed() => {
                // As a `String`, an object is its JSON, and a string is without its quotes.
                name.call(out, "if(startsWith(", ", '{'), ");
                name.call(out, "JSONExtract(extract(", FIRST_STRING);
                name.type_name(out);
                name.call(out, "), ", ")");
            }
            _ => {
                name.call(out, "JSONExtract(extract(JSONExtractRaw(", ")");
                out.text(FIRST_STRING);
                name.type_name(out);
                out.text(")");
            }
        }
        if aliased {
            out.text(", ");
            names(out, variants, Spelling::Written);
            out.text(", ");
            names(out, variants, Spelling::Current);
            out.text(if self.ty.nullable { "), '')" } else { ")" });
        }
    }

    /// The value, or its member `key`, as the column's type.
    pub(super) const fn extract(&self, out: &mut SqlWriter<'_>, key: Option<&str>) {
        if self.is_parsed() {
            return self.path.write(out);
        }
        self.call(out, "JSONExtract(", ", ");
        if let Some(key) = key {
            out.literal(key);
            out.text(", ");
        }
        self.type_name(out);
        out.text(")");
    }

    /// The value as a `String`, which is empty if the JSON has no such value.
    const fn string(&self, out: &mut SqlWriter<'_>) {
        if self.is_parsed() { self.path.write(out) } else { self.call(out, "JSONExtract(", ", 'String')") }
    }

    const fn is_parsed(&self) -> bool {
        matches!(self.path.keys, Keys::Parsed)
    }

    /// The value, or its member `key`, as an `Int64` that is Nullable if the column is.
    const fn integer(&self, out: &mut SqlWriter<'_>, key: Option<&str>) {
        Self { ty: ColumnType { scalar: Scalar::Int64, ..self.ty }, ..*self }.extract(out, key);
    }

    const fn type_name(&self, out: &mut SqlWriter<'_>) {
        out.text(if self.ty.nullable { "'Nullable(" } else { "'" });
        self.ty.scalar.write(out, "''");
        out.text(if self.ty.nullable { ")'" } else { "'" });
    }

    const fn or_null_or_zero(&self) -> &'static str {
        if self.ty.nullable { "OrNull" } else { "OrZero" }
    }

    const fn unless_nullable(&self, out: &mut SqlWriter<'_>, sql: &str) {
        if !self.ty.nullable {
            out.text(sql);
        }
    }

    /// Writes `before`, then the arguments that lead a JSON function to the value, then `after`.
    const fn call(&self, out: &mut SqlWriter<'_>, before: &str, after: &str) {
        out.text(before);
        self.path.write(out);
        out.text(after);
    }
}

const fn ticks_per_second(precision: u8) -> u64 {
    10u64.pow(precision as u32)
}

const fn nanos_per_tick(precision: u8) -> u64 {
    10u64.pow(9 - precision as u32)
}

/// With a precision of 0, older servers parse into a `DateTime`, which spans only 1970 to 2106. So whole
/// seconds are parsed as milliseconds and then cut.
const fn begin_parse_timestamp(out: &mut SqlWriter<'_>, or_null_or_zero: &str, precision: u8) {
    if precision == 0 {
        out.text("toDateTime64(toStartOfSecond(");
    }
    out.texts(&["parseDateTime64BestEffort", or_null_or_zero, "("]);
}

const fn end_parse_timestamp(out: &mut SqlWriter<'_>, precision: u8) {
    if precision == 0 {
        return out.text(", 3, 'UTC')), 0, 'UTC')");
    }
    out.text(", ");
    out.number(precision as u64);
    out.text(", 'UTC')");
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

/// Writes an array with one element for each variant name and alias. With `Spelling::Current`, each alias is replaced
/// by its variant's current name.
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
