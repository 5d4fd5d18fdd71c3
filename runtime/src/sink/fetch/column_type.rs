//! The type of a result's column, and how many bytes each of its values has.

use std::collections::HashMap;

use clickhouse_types::data_types::{DataTypeNode, DecimalType, EnumType};

use crate::sql::lexer::{Token, split_list, tokenize};

/// No query has a deeper type, and a reply that is not ClickHouse's must not overflow the stack.
const MAX_DEPTH: u8 = 32;

pub(super) enum Type {
    Nothing,
    Bool,
    Integer {
        bytes: usize,
        is_signed: bool,
    },
    Float32,
    Float64,
    Decimal {
        bytes: usize,
        scale: u8,
    },
    /// A `String` or, with its length, a `FixedString`.
    Text(Option<usize>),
    Uuid,
    Ipv4,
    Ipv6,
    Enum {
        bytes: usize,
        names: HashMap<i16, String>,
    },
    /// Days since 1970. Only the wider of the two types is signed.
    Date {
        bytes: usize,
    },
    /// Ticks since 1970, with this many digits of a second. Only the wider of the two types is signed.
    Timestamp {
        bytes: usize,
        precision: u8,
    },
    Nullable(Box<Type>),
    Array(Box<Type>),
    Map(Box<[Type; 2]>),
    Tuple(Vec<Field>),
}

/// A column, or an element of a tuple. An element's name may be empty.
pub(super) struct Field {
    pub(super) name: String,
    /// A second name under which the value is given.
    pub(super) alias: Option<String>,
    pub(super) ty: Type,
}

impl Type {
    /// `None` for a type that cannot be read.
    pub(super) fn parse(name: &str) -> Option<Self> {
        Self::of(&tokenize(name), 0)
    }

    /// The official parser knows neither `Nothing` nor a tuple with names, so the types that may hold those are taken
    /// apart here.
    fn of(tokens: &[Token], depth: u8) -> Option<Self> {
        let (name, arguments) = match tokens {
            _ if depth > MAX_DEPTH => return None,
            [Token::Word(name)] => (name, Vec::new()),
            [Token::Word(name), Token::Punct('('), inner @ .., Token::Punct(')')] => {
                (name, split_list(inner).collect())
            }
            _ => return None,
        };
        let inner = |tokens: &[Token]| Self::of(tokens, depth + 1);
        let field = |tokens: &&[Token]| match tokens {
            [Token::Word(name) | Token::Quoted(name), ty @ ..] if matches!(ty.first(), Some(Token::Word(_))) => {
                Some(Field { name: name.clone(), alias: None, ty: inner(ty)? })
            }
            _ => Some(Field { name: String::new(), alias: None, ty: inner(tokens)? }),
        };
        Some(match (name.as_str(), &arguments[..]) {
            ("Nothing", []) => Self::Nothing,
            ("LowCardinality", [ty]) | ("SimpleAggregateFunction", [_, ty]) => inner(ty)?,
            ("Nullable", [ty]) => Self::Nullable(Box::new(inner(ty)?)),
            ("Array", [ty]) => Self::Array(Box::new(inner(ty)?)),
            ("Map", [key, value]) => Self::Map(Box::new([inner(key)?, inner(value)?])),
            ("Tuple", fields @ [_, ..]) => Self::Tuple(fields.iter().map(field).collect::<Option<_>>()?),
            _ => Self::of_scalar(DataTypeNode::new(&text_of(tokens)).ok()?)?,
        })
    }

    fn of_scalar(node: DataTypeNode) -> Option<Self> {
        use DataTypeNode as Node;

        Some(match node {
            Node::Bool => Self::Bool,
            Node::UInt8 | Node::Int8 => Self::Integer { bytes: 1, is_signed: node == Node::Int8 },
            Node::UInt16 | Node::Int16 => Self::Integer { bytes: 2, is_signed: node == Node::Int16 },
            Node::UInt32 | Node::Int32 => Self::Integer { bytes: 4, is_signed: node == Node::Int32 },
            Node::UInt64 | Node::Int64 => Self::Integer { bytes: 8, is_signed: node == Node::Int64 },
            Node::UInt128 | Node::Int128 => Self::Integer { bytes: 16, is_signed: node == Node::Int128 },
            Node::UInt256 | Node::Int256 => Self::Integer { bytes: 32, is_signed: node == Node::Int256 },
            Node::Float32 => Self::Float32,
            Node::Float64 => Self::Float64,
            Node::Decimal(_, scale, DecimalType::Decimal32) => Self::Decimal { bytes: 4, scale },
            Node::Decimal(_, scale, DecimalType::Decimal64) => Self::Decimal { bytes: 8, scale },
            Node::Decimal(_, scale, DecimalType::Decimal128) => Self::Decimal { bytes: 16, scale },
            Node::Decimal(_, scale, DecimalType::Decimal256) => Self::Decimal { bytes: 32, scale },
            Node::String => Self::Text(None),
            Node::FixedString(length @ 1..) => Self::Text(Some(length)),
            Node::UUID => Self::Uuid,
            Node::IPv4 => Self::Ipv4,
            Node::IPv6 => Self::Ipv6,
            Node::Enum(width, names) => Self::Enum { bytes: if width == EnumType::Enum8 { 1 } else { 2 }, names },
            Node::Date => Self::Date { bytes: 2 },
            Node::Date32 => Self::Date { bytes: 4 },
            Node::DateTime(_) => Self::Timestamp { bytes: 4, precision: 0 },
            Node::DateTime64(digits, _) => Self::Timestamp { bytes: 8, precision: digits.to_string().parse().ok()? },
            _ => return None,
        })
    }

    /// Takes one value's bytes off the input. `None` if the input ends too early.
    #[inline]
    pub(super) fn take<'a>(&self, input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let start = *input;
        let length = match self {
            Self::Nothing => 0,
            Self::Bool => 1,
            Self::Float32 | Self::Ipv4 => 4,
            Self::Float64 => 8,
            Self::Uuid | Self::Ipv6 => 16,
            Self::Integer { bytes, .. }
            | Self::Decimal { bytes, .. }
            | Self::Text(Some(bytes))
            | Self::Enum { bytes, .. }
            | Self::Date { bytes }
            | Self::Timestamp { bytes, .. } => *bytes,
            Self::Text(None) => return take_text(input),
            _ => return self.skip_parts(input).map(|()| &start[..start.len() - input.len()]),
        };
        input.split_off(..length)
    }

    fn skip_parts(&self, input: &mut &[u8]) -> Option<()> {
        // Each element has at least one byte, so a wrong length cannot keep this busy.
        let count = |input: &mut &[u8]| take_length(input).filter(|&count| count <= input.len());
        match self {
            Self::Nullable(ty) if *input.split_off_first()? == 0 => ty.take(input).map(drop),
            Self::Array(ty) => (0..count(input)?).try_for_each(|_| ty.take(input).map(drop)),
            Self::Map(types) => {
                (0..count(input)?).try_for_each(|_| types.iter().try_for_each(|ty| ty.take(input).map(drop)))
            }
            Self::Tuple(fields) => fields.iter().try_for_each(|field| field.ty.take(input).map(drop)),
            _ => Some(()),
        }
    }
}

/// Takes a length in LEB128.
#[inline]
pub(super) fn take_length(input: &mut &[u8]) -> Option<usize> {
    let mut length = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = *input.split_off_first()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(length);
        }
    }
    None
}

#[inline]
pub(super) fn take_text<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_length(input)?;
    input.split_off(..length)
}

/// The type's text, as the server spells it.
fn text_of(tokens: &[Token]) -> String {
    String::from_iter(tokens.iter().map(|token| match token {
        Token::Word(word) | Token::Quoted(word) => word.clone(),
        Token::Literal(text) => format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'")),
        Token::Punct(',') => ", ".to_owned(),
        Token::Punct('=') => " = ".to_owned(),
        Token::Punct(mark) => mark.to_string(),
    }))
}
