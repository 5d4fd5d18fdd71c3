//! Whether a JSON value is one that its column's type holds.

use super::floats::MarkedCopy;
use super::time;
use crate::column::expression::{write_elements_at, write_repaired};
use crate::column::path::{Keys, Path};
use crate::column::scalar::JsonValue;
use crate::model::shape::{Form, Wrapper};
use crate::model::ty::{ColumnType, Scalar};
use crate::sql::condition::{all, any, only_if, unless};
use crate::sql::writer::{list, literal, render};

/// A place in the JSON that a column reads.
#[derive(Clone, Copy)]
pub(super) struct Leaf<'a> {
    pub(super) path: Path<'a>,
    pub(super) ty: ColumnType,
    pub(super) form: Form,
    /// Whether `as` describes the value. The value may then have any form that a commit accepts for the column.
    pub(super) is_declared: bool,
    pub(super) marked: &'a MarkedCopy,
}

impl Leaf<'_> {
    /// Whether the column holds the value. That is false for `null`, and where there is no value.
    pub(super) fn holds(self) -> String {
        if self.ty.is_array() || self.ty.is_map() {
            return self.holds_each_element();
        }
        let is_no_float = format!("{} != 'Double'", Path { json: &self.marked.json, ..self.path }.json_type());
        all([self.holds_scalar(), unless(!self.marked.is_extracted, self.in_marked_copy(is_no_float))])
    }

    /// A condition on the marked copy, which only an integer needs.
    fn in_marked_copy(self, is_no_float: String) -> String {
        unless(
            !self.ty.scalar.is_integer() || self.is_declared,
            any([format!("NOT {}", self.marked.exists), is_no_float]),
        )
    }

    fn holds_each_element(self) -> String {
        let (collection, is_map) = (Path { wrapper: Wrapper::None, ..self.path }, self.ty.is_map());
        let element =
            Self { path: Path { json: "e", keys: Keys::Given(&[]), ..self.path }, ty: self.ty.element(), ..self };
        let each = |condition: &str, path: Path<'_>| {
            let repaired = render(|out| write_repaired(out, if is_map { "r.2" } else { "r" }));
            let raw = render(|out| write_elements_at(out, path, self.ty.container));
            format!("arrayAll(e -> ifNull({condition}, 0), arrayMap(r -> {repaired}, {raw}))")
        };
        let is_no_float = format!("{} != 'Double'", element.path.json_type());
        all([
            format!("{} = '{}'", collection.json_type(), if is_map { "Object" } else { "Array" }),
            each(&any([only_if(self.ty.nullable, "e = 'null'"), element.holds_scalar()]), collection),
            self.in_marked_copy(each(&is_no_float, Path { json: &self.marked.json, ..collection })),
        ])
    }

    fn holds_scalar(self) -> String {
        let (json, form) = (self.json(), self.form);
        let (kind, text, value) = (self.path.json_type(), self.path.extracted("String"), json.sql(form));
        let converts = format!("isNotNull({})", json.nullable().sql(form));
        // The server gives a zero for what it cannot convert, so only a zero needs a second look.
        let fits = if self.ty.nullable { converts.clone() } else { any([&format!("{value} != 0"), &converts]) };
        let is_list_of =
            |length: u8| format!("({kind} = 'Array' AND JSONLength({}) = {length})", self.path.arguments());
        let float = self.path.extracted("Float64");
        match (self.ty.scalar, form) {
            (_, Form::Tag(tag, variants)) => any([
                is_one_of(&value, variants),
                format!("JSONType({}, {}) = 'String'", self.path.arguments(), literal(tag)),
            ]),
            (_, Form::Variant(variants)) => any([
                is_one_of(&value, variants),
                format!("{kind} = 'String'"),
                format!("({kind} = 'Object' AND JSONLength({}) = 1)", self.path.arguments()),
            ]),
            (_, Form::FlattenedVariant(variants)) => is_one_of(&value, variants),
            (_, Form::Number) => {
                format!("({kind} != 'Bool' AND isNotNull({}))", self.path.extracted("Nullable(Float64)"))
            }
            (_, Form::TimeDelta) => all([is_list_of(2), converts]),
            (_, Form::TimeOfDay) => any([format!("{kind} = 'String'"), is_list_of(4)]),
            (Scalar::Date32, _) => time::is_date(json, form),
            (Scalar::DateTime64(precision), _) => time::is_timestamp(json, form, precision),
            (Scalar::Decimal(_), _) => {
                any([format!("{value} != 0"), all([format!("match({text}, '[0-9]')"), converts])])
            }
            // Older servers take any letter for a hex digit.
            (Scalar::Uuid, _) => {
                all([format!("match({text}, '^[-0-9a-fA-F]+$')"), any([format!("notEmpty({value})"), converts])])
            }
            (Scalar::String, _) if self.is_declared => format!("{kind} != 'Null'"),
            (Scalar::String, _) => format!("{kind} = 'String'"),
            (Scalar::Bool, _) if self.is_declared => {
                any([format!("{kind} = 'Bool'"), format!("{} IN (0, 1)", self.path.extracted("Nullable(Float64)"))])
            }
            (Scalar::Bool, _) => format!("{kind} = 'Bool'"),
            (scalar @ (Scalar::Float32 | Scalar::Float64), _) => {
                // The server prints the float 1e20 as an integer, which it then reads as a string.
                let is_wide = format!("match({text}, '^-*[0-9]{{19,}}$')");
                let is_number = any([format!("{kind} IN ('Double', 'Int64', 'UInt64')"), is_wide]);
                let is_in_range = unless(scalar == Scalar::Float64, format!("isFinite({value})"));
                let is_special = if self.is_declared {
                    format!("NOT isFinite({float})")
                } else {
                    format!("{text} IN ('nan', 'inf', '-inf')")
                };
                any([all([if self.is_declared { fits } else { is_number }, is_in_range]), is_special])
            }
            _ if self.is_declared => all([fits, format!("{float} = trunc({float})")]),
            (scalar, _) => {
                // An integer past 64 bits is stored as a string.
                let is_wide = format!("(length({text}) > 19 AND {text} = toString({value}) AND {kind} = 'String')");
                let is_number = all([format!("{kind} IN ('Int64', 'UInt64')"), fits]);
                any([is_number, only_if(matches!(scalar, Scalar::Int128 | Scalar::UInt128), is_wide)])
            }
        }
    }

    fn json(&self) -> JsonValue<'_> {
        JsonValue { path: self.path, ty: self.ty }
    }
}

/// Whether `name` is the name or an alias of any of the variants.
pub(super) fn is_one_of(name: &str, variants: &[&[&str]]) -> String {
    let names = list(variants.iter().copied().flatten().map(|name| literal(name)));
    only_if(!variants.is_empty(), format!("{name} IN ({names})"))
}
