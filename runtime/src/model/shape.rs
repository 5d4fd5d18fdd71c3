//! The data that the derives emit: what serde writes for a type, and for each of its fields.
//!
//! Building a shape never panics. An attribute that does not fit its type gives a shape that carries the error message,
//! so that `check_shape` can raise the error once, on the user's own tokens.

use super::ty::{ColumnType, Container, MAX_PRECISION, MAX_SCALE, Scalar};

/// For each variant of an enum, the variant's name and then its aliases.
pub type Variants = &'static [&'static [&'static str]];

/// Gives a field's `#[serde(default)]` as JSON, or `None` if that default cannot be known.
pub type DefaultJson = fn() -> Option<String>;

/// What serde writes for a type. A shape leaves out the type's fields, so that types may be recursive.
#[derive(Clone, Copy)]
pub struct Shape {
    pub(crate) kind: Kind,
    pub(crate) nullable: bool,
    low_cardinality: bool,
    /// Whether the shape comes from `#[sink(as = ..)]`, which the compiler cannot verify.
    pub(crate) declared: bool,
    /// With `#[sink(column)]`, the kind of collection. The other fields of this struct then describe an element.
    container: Container,
    /// With `#[sink(column)]`, whether the collection itself may be `null` or absent.
    is_optional_collection: bool,
    pub(crate) wrapper: Wrapper,
    /// `#[sink(truncate)]`: a decimal's digits past its scale may be cut.
    pub(crate) truncates: bool,
    /// Whether a function reads the value, so that serde's rules do not say what a missing key inside the value means.
    pub(crate) has_own_reader: bool,
    /// Whether that function also gets the `None` for a missing key of the value itself.
    pub(crate) converts_none: bool,
    /// The name of an enum's variant with `#[serde(other)]`.
    pub(crate) other: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Scalar(Scalar, Form),
    Struct,
    Enum(Tagging, Variants),
    /// A collection with `#[sink(rows)]`. Its one member describes an element.
    Rows(Container),
    /// An event type. Its members are the events.
    Events,
    /// JSON without a column, such as a collection or a skipped field.
    Opaque,
    /// An attribute does not suit the type; this is the error message.
    Invalid(&'static str),
}

/// How a column's value is spelled in the JSON.
#[derive(Clone, Copy)]
pub enum Form {
    /// The value's usual JSON form. A date or a timestamp is RFC 3339 text.
    Plain,
    /// RFC 3339 text and a time zone in brackets.
    #[cfg_attr(not(feature = "jiff"), allow(dead_code))]
    Zoned,
    /// The `time` crate's list of numbers, its own text, or RFC 3339 text.
    #[cfg_attr(not(feature = "time"), allow(dead_code))]
    TimeCrate,
    /// An object of seconds and nanoseconds.
    SystemTime,
    /// A list of seconds and nanoseconds.
    #[cfg_attr(not(feature = "chrono"), allow(dead_code))]
    TimeDelta,
    /// A time of day as the `time` crate's list of numbers, or its text.
    #[cfg_attr(not(feature = "time"), allow(dead_code))]
    TimeOfDay,
    /// A JSON number that is read into a `String` column.
    Number,
    /// A timestamp as whole seconds since 1970.
    UnixSeconds,
    /// A timestamp as milliseconds since 1970.
    UnixMillis,
    /// A timestamp as microseconds since 1970.
    UnixMicros,
    /// A timestamp as seconds since 1970, with a fraction.
    UnixFractionalSeconds,
    /// An internally or adjacently tagged enum, whose variant's name is under this key.
    Tag(&'static str, Variants),
    /// An externally tagged enum: the variant's name as a string, or an object with that name as its only key.
    Variant(Variants),
    /// An externally tagged enum that is flattened, so that the variant's key is among the keys of other fields.
    FlattenedVariant(Variants),
}

/// The JSON object that wraps the value of an enum with `#[sink(content)]`.
#[derive(Clone, Copy)]
pub(crate) enum Wrapper {
    None,
    /// `{"Variant": value}`
    AnyKey,
    /// `{.., key: value}`
    Key(&'static str),
}

/// How serde marks an enum's variant.
#[derive(Clone, Copy)]
pub enum Tagging {
    /// `{"Variant": ..}`
    External,
    /// `{tag: "Variant", ..}`
    Internal(&'static str),
    /// `{tag: "Variant", content: ..}`
    Adjacent(&'static str, &'static str),
    /// The JSON does not name the variant.
    Untagged,
}

impl Tagging {
    pub(crate) const fn tag(self) -> Option<&'static str> {
        match self {
            Self::Internal(tag) | Self::Adjacent(tag, _) => Some(tag),
            Self::External | Self::Untagged => None,
        }
    }
}

impl Shape {
    /// JSON without a column.
    pub const OPAQUE: Self = Self::of(Kind::Opaque);
    /// A struct with named fields.
    pub const STRUCT: Self = Self::of(Kind::Struct);
    /// An event type.
    pub const EVENTS: Self = Self::of(Kind::Events);

    const fn of(kind: Kind) -> Self {
        Self {
            kind,
            nullable: false,
            low_cardinality: false,
            declared: false,
            container: Container::None,
            is_optional_collection: false,
            wrapper: Wrapper::None,
            truncates: false,
            has_own_reader: false,
            converts_none: false,
            other: None,
        }
    }

    pub(crate) const fn scalar(scalar: Scalar, form: Form) -> Self {
        Self::of(Kind::Scalar(scalar, form))
    }

    /// An enum.
    pub const fn variants(tagging: Tagging, variants: Variants) -> Self {
        Self { low_cardinality: true, ..Self::of(Kind::Enum(tagging, variants)) }
    }

    /// Makes the column Nullable if `nullable`: for an `Option`, `#[sink(nullable)]`, and a key that may be absent. The
    /// elements of a collection do not become Nullable, because an absent collection reads as empty.
    pub const fn nullable_if(mut self, nullable: bool) -> Self {
        match self.container {
            Container::None => self.nullable |= nullable,
            _ => self.is_optional_collection |= nullable,
        }
        self
    }

    /// `#[sink(as = ..)]`
    pub const fn declared(mut self) -> Self {
        self.declared = true;
        self
    }

    /// Applies `#[sink(nullable)]` to a type that must have a column of its own.
    pub const fn nullable_column(self) -> Self {
        match self.column(false) {
            Some(_) => self.nullable_if(true),
            None => self.invalid(
                "this type has no column to make `nullable`: remove the attribute, or add `expand` to a struct",
            ),
        }
    }

    /// Checks that a type with `#[sink(rename = ..)]` has a column to name.
    pub const fn renamed(self) -> Self {
        match self.column(false) {
            Some(_) => self,
            None => self.invalid("this type has no column of its own to `rename`: rename the fields inside it"),
        }
    }

    /// `#[sink(low_cardinality)]`
    pub const fn low_cardinality(self) -> Self {
        match self.column(false) {
            Some((ColumnType { scalar: Scalar::String, .. }, _)) => Self { low_cardinality: true, ..self },
            _ => self.invalid("`low_cardinality` is for strings: remove it"),
        }
    }

    /// `#[sink(scale = N)]`
    pub const fn scale(self, scale: u8) -> Self {
        if scale > MAX_SCALE {
            return self.invalid("a decimal has at most 28 digits after the point: lower `scale`");
        }
        Self { kind: Kind::Scalar(Scalar::Decimal(scale), Form::Plain), ..self }
    }

    /// `#[sink(truncate)]`
    pub const fn truncate(self) -> Self {
        match self.kind {
            Kind::Scalar(Scalar::Decimal(_), Form::Plain) => Self { truncates: true, ..self },
            _ => self.invalid("`truncate` is for decimals with a `scale`: remove it"),
        }
    }

    /// `#[serde(deserialize_with)]` on the value's field or variant.
    pub const fn own_reader(self) -> Self {
        Self { has_own_reader: true, ..self }
    }

    /// `#[serde(from)]` or `try_from` on the type.
    pub const fn converted(self) -> Self {
        Self { converts_none: self.is_optional(), ..self.own_reader() }
    }

    /// `#[serde(other)]` on the enum's variant of this name.
    pub const fn other(self, name: &'static str) -> Self {
        Self { other: Some(name), ..self }
    }

    /// `#[sink(precision = N)]`
    pub const fn precision(self, precision: u8) -> Self {
        match self.kind {
            Kind::Scalar(_, Form::UnixSeconds | Form::UnixMillis | Form::UnixMicros | Form::UnixFractionalSeconds) => {
                self.invalid("a Unix time has the precision of its unit: remove `precision`")
            }
            Kind::Scalar(Scalar::DateTime64(_), _) if precision > MAX_PRECISION => {
                self.invalid("a timestamp has at most 9 digits after the point: lower `precision`")
            }
            Kind::Scalar(Scalar::DateTime64(_), form) => {
                Self { kind: Kind::Scalar(Scalar::DateTime64(precision), form), ..self }
            }
            _ => self.invalid("`precision` is for timestamps: remove it (a decimal takes `scale`)"),
        }
    }

    /// `#[sink(expand)]`
    pub const fn expanded(self) -> Self {
        match self.kind {
            _ if self.has_members() => self,
            _ => self.invalid("`expand` is for structs with named fields and for enums: remove it"),
        }
    }

    /// `#[sink(as = ..)]` on a state.
    pub const fn whole_state(self) -> Self {
        match self.kind {
            _ if self.has_members() => self,
            _ => {
                self.invalid("`as` on a state must name a struct with named fields or an enum: change the type in `as`")
            }
        }
    }

    /// Checks that the value can be flattened, which puts its keys among the keys of the enclosing object.
    pub const fn flattened(self) -> Self {
        match (self.kind, self.container) {
            (Kind::Scalar(..) | Kind::Rows(_), _) | (_, Container::Array | Container::Map) => self.invalid(
                "serde writes this value without a key of its own, so no column can find it: \
                 make it a named field, or add `#[sink(skip)]`",
            ),
            _ => self,
        }
    }

    /// `#[sink(column)]`, on the shape of an element.
    pub const fn column_of(self, container: Container) -> Self {
        match (self.column(false), self.container) {
            (Some(_), Container::None) => Self { container, ..self },
            _ => self.invalid(
                "`column` is for a list, set or map of scalars: \
                 use `rows` for a collection of structs, or remove `column`",
            ),
        }
    }

    /// `#[sink(rows)]`, on the shape of an element.
    pub const fn rows_of(self, container: Container) -> Self {
        if self.has_members() {
            return Self::of(Kind::Rows(container));
        }
        self.invalid(
            "`rows` is for a list, set or map of structs or enums: \
             use `column` for a collection of scalars, or remove `rows`",
        )
    }

    /// `#[sink(content)]`, on the shape of what each variant holds.
    pub const fn content_of(self, tagging: Tagging) -> Self {
        let wrapper = match tagging {
            Tagging::External => Wrapper::AnyKey,
            Tagging::Adjacent(_, content) => Wrapper::Key(content),
            Tagging::Internal(_) | Tagging::Untagged => Wrapper::None,
        };
        match (self.kind, self.container, self.wrapper) {
            (Kind::Scalar(..), Container::None, Wrapper::None) => Self { wrapper, ..self },
            _ => {
                self.invalid("`content` is for variants that each hold a string, a number or another scalar: remove it")
            }
        }
    }

    /// Whether the value may be `null` or absent.
    pub(crate) const fn is_optional(&self) -> bool {
        if let Container::None = self.container { self.nullable } else { self.is_optional_collection }
    }

    const fn has_members(self) -> bool {
        matches!((self.kind, self.container), (Kind::Struct | Kind::Enum(..), Container::None))
    }

    const fn invalid(self, message: &'static str) -> Self {
        match self.kind {
            Kind::Invalid(_) => self,
            _ => Self::of(Kind::Invalid(message)),
        }
    }

    pub(crate) const fn column(&self, flattened: bool) -> Option<(ColumnType, Form)> {
        let (scalar, form) = match self.kind {
            Kind::Scalar(scalar, form) => (scalar, form),
            Kind::Enum(Tagging::External, variants) if flattened => (Scalar::String, Form::FlattenedVariant(variants)),
            Kind::Enum(Tagging::External, variants) => (Scalar::String, Form::Variant(variants)),
            Kind::Enum(Tagging::Internal(tag) | Tagging::Adjacent(tag, _), variants) => {
                (Scalar::String, Form::Tag(tag, variants))
            }
            _ => return None,
        };
        Some((
            ColumnType {
                scalar,
                nullable: self.nullable,
                low_cardinality: self.low_cardinality,
                container: self.container,
            },
            form,
        ))
    }
}

/// Fails the build if an attribute does not fit the type.
#[track_caller]
pub const fn check_shape(shape: Shape) {
    if let Kind::Invalid(message) = shape.kind {
        panic!("{}", message);
    }
}

/// A field of a struct or variant, or a variant of an enum.
#[derive(Clone, Copy)]
pub struct Member {
    pub(crate) key: &'static str,
    /// The field's name in Rust, or else its key.
    pub(crate) ident: &'static str,
    pub(crate) aliases: &'static [&'static str],
    pub(crate) rename: Option<&'static str>,
    pub(crate) shape: Shape,
    pub(crate) role: Role,
    pub(crate) members: &'static [Member],
    /// Serde may leave the key out.
    pub(crate) optional: bool,
    /// What serde reads for a missing key.
    pub(crate) default: Option<DefaultJson>,
    /// Whether the member is a field of a tuple. Its key is then its position, counted from 1.
    pub(crate) is_position: bool,
    pub(crate) doc: &'static str,
    /// Whether the field has `secret` or `not_secret`.
    pub(crate) says_if_secret: bool,
    /// Whether an old row must have the key, where the field's attributes say so.
    pub(crate) needs_key: Option<bool>,
}

/// Where a member's value is in the JSON, and which columns the member's own members give.
#[derive(Clone, Copy)]
pub enum Role {
    /// The value is under the member's key, and gives at most one column.
    Field,
    /// The value is under the member's key. Its members become columns, with this member's name as their prefix.
    Expand,
    /// The value's keys are among the keys of the enclosing object.
    Flatten,
    /// The value is all that a variant holds. A struct gives its fields' columns, and a scalar gives one column named
    /// after the variant.
    Content,
    /// A variant, whose members are its fields.
    Variant,
}

impl Member {
    /// A field under this key.
    pub const fn new(key: &'static str, shape: Shape) -> Self {
        Self {
            key,
            ident: key,
            aliases: &[],
            rename: None,
            shape,
            role: Role::Field,
            members: &[],
            optional: false,
            default: None,
            is_position: false,
            doc: "",
            says_if_secret: false,
            needs_key: None,
        }
    }

    /// Sets the name in Rust of a field whose key differs from it.
    pub const fn ident(self, ident: &'static str) -> Self {
        Self { ident, ..self }
    }

    /// `clickhouse_sink::secret` or `#[sink(not_secret)]`
    pub const fn says_if_secret(self) -> Self {
        Self { says_if_secret: true, ..self }
    }

    /// Serde needs the key under `deserialize_with` without a `default`, even for an `Option`. With
    /// `#[sink(nullable)]`, a row without the key reads NULL whatever serde would do.
    pub const fn needs_key(self, needs_key: bool) -> Self {
        Self { needs_key: Some(needs_key), ..self }
    }

    /// `#[serde(alias)]`
    pub const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    /// `#[sink(rename)]`
    pub const fn rename(self, name: &'static str) -> Self {
        Self { rename: Some(name), ..self }
    }

    /// `#[serde(skip_serializing_if)]`
    pub const fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// A bare `#[serde(default)]`, on the field or on its struct.
    pub const fn with_default(self, default: DefaultJson) -> Self {
        Self { default: Some(default), ..self }
    }

    /// Marks the member as a field of a tuple.
    pub const fn by_position(self) -> Self {
        Self { is_position: true, ..self }
    }

    /// Sets the member's doc comment.
    pub const fn doc(self, doc: &'static str) -> Self {
        Self { doc, ..self }
    }

    /// Gives the member a role, and members of its own.
    pub const fn nest(self, role: Role, members: &'static [Member]) -> Self {
        Self { role, members, ..self }
    }

    /// The member's own members.
    pub const fn members(&self) -> &'static [Member] {
        self.members
    }

    /// The name of the member's column, or the prefix of its members' columns.
    pub(crate) const fn name(&self) -> &'static str {
        match (self.rename, self.role, self.shape.kind) {
            (Some(name), ..) => name,
            (None, Role::Flatten, Kind::Enum(Tagging::Internal(tag) | Tagging::Adjacent(tag, _), _)) => tag,
            _ => self.key,
        }
    }
}
