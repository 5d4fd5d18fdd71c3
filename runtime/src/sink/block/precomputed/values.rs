//! The values of one column, or the elements of one `rows` field, in the `Native` format.

use crate::column::node::Node;
use crate::commit::check::value::Value;
use crate::commit::json::scanner;
use crate::model::ty::{ColumnType, Container, Scalar, is_wide};
use crate::sink::block::strings::write_string;

/// An *item* is a state, an event or an element of a `rows` field. A method returns `None` for what has no usual form.
pub(super) struct Values {
    /// `None` for a `rows` field.
    ty: Option<ColumnType>,
    container: Container,
    /// How many items are complete.
    items: usize,
    /// How many elements the items have in all.
    elements: u64,
    /// How many elements the complete items have.
    complete_elements: u64,
    /// Where each item's elements end.
    pub(super) offsets: Vec<u8>,
    /// Each element's key or, in a `rows` field that is a list, its index.
    pub(super) positions: Vec<u8>,
    nulls: Vec<u8>,
    scalars: Vec<u8>,
}

impl Values {
    pub(super) fn of(node: &Node) -> Self {
        let (ty, container) = (node.column.map(|(ty, _)| ty), node.container());
        let [offsets, positions, nulls, scalars] = Default::default();
        Self { ty, container, items: 0, elements: 0, complete_elements: 0, offsets, positions, nulls, scalars }
    }

    pub(super) fn parts(&self) -> [&[u8]; 4] {
        [&self.offsets, &self.positions, &self.nulls, &self.scalars]
    }

    /// Completes this many items. An item that has given no value is NULL, or empty.
    #[inline]
    pub(super) fn complete(&mut self, items: usize) -> Option<()> {
        while self.items < items {
            if self.container == Container::None {
                self.write(Value::Null)?;
            } else {
                self.offsets.extend(self.elements.to_le_bytes());
                self.complete_elements = self.elements;
            }
            self.items += 1;
        }
        Some(())
    }

    /// Starts the next element in the item with this index.
    pub(super) fn push_element(&mut self, item: usize, key: Option<&str>) -> Option<()> {
        self.complete(item)?;
        self.elements += 1;
        match key {
            Some(key) => write_string(&mut self.positions, key),
            None if self.ty.is_some() => {}
            None => self.positions.extend(u32::try_from(self.elements - self.complete_elements).ok()?.to_le_bytes()),
        }
        Some(())
    }

    /// Adds the value of the item with this index, or of that item's latest element.
    #[inline]
    pub(super) fn push(&mut self, item: usize, value: Value<'_>) -> Option<()> {
        if self.container == Container::None {
            self.complete(item)?;
            self.items += 1;
        }
        self.write(value)
    }

    #[inline]
    fn write(&mut self, value: Value<'_>) -> Option<()> {
        let (ty, is_null) = (self.ty?, matches!(value, Value::Null));
        self.nulls.extend(ty.nullable.then_some(u8::from(is_null)));
        match value {
            // An empty string is one zero byte.
            Value::Null if ty.nullable => self.write_integer(0, ty.scalar),
            Value::String(json) => write_string(&mut self.scalars, scanner::string(json)?.as_bytes()),
            Value::Variant(name) => write_string(&mut self.scalars, name.as_bytes()),
            Value::Integer(number) => self.write_integer(number, ty.scalar),
            Value::Float(json) => self.write_integer(float_bits(json, ty.scalar)?.into(), ty.scalar),
            Value::Uuid(text) => {
                let digits = text.chars().filter_map(|c| c.to_digit(16));
                let bits = digits.fold(0, |bits, digit| bits << 4 | u128::from(digit));
                self.write_integer(bits.rotate_left(64).cast_signed(), ty.scalar);
            }
            Value::Null | Value::Unusual => return None,
        }
        Some(())
    }

    #[inline]
    fn write_integer(&mut self, number: i128, scalar: Scalar) {
        let width = match scalar {
            Scalar::Bool | Scalar::Int8 | Scalar::UInt8 | Scalar::String => 1,
            Scalar::Int16 | Scalar::UInt16 => 2,
            Scalar::Int32 | Scalar::UInt32 | Scalar::Float32 | Scalar::Date32 => 4,
            Scalar::Int64 | Scalar::UInt64 | Scalar::Float64 | Scalar::DateTime64(_) => 8,
            Scalar::Decimal(scale) if is_wide(scale) => 32,
            Scalar::Int128 | Scalar::UInt128 | Scalar::Uuid | Scalar::Decimal(_) => 16,
        };
        self.scalars.extend(&[number, number >> 127].map(i128::to_le_bytes).as_flattened()[..width]);
    }
}

fn float_bits(json: &str, scalar: Scalar) -> Option<u64> {
    // In an element, the server reads -0.0 as 0.
    let is_usual = |float: &f64| json.contains(['.', 'e']) && float.is_finite() && float.to_bits() != 1 << 63;
    let float = json.parse().ok().filter(is_usual)?;
    Some(if scalar == Scalar::Float32 { (float as f32).to_bits().into() } else { float.to_bits() })
}
