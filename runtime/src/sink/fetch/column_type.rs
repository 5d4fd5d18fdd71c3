//! The type of a result's column, and how many bytes each of its values has.

use std::cell::Cell;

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
    Text(Option<usize>, Spelling),
    Uuid(Spelling),
    Ipv4,
    Ipv6,
    Enum {
        bytes: usize,
        names: Vec<(i128, String)>,
    },
    /// Days since 1970. Only the wider of the two types is signed.
    Date {
        bytes: usize,
    },
    /// Ticks since 1970, with this many digits of a second. Only the wider of the two types is signed.
    Timestamp {
        bytes: usize,
        precision: u8,
        spelling: Spelling,
    },
    Nullable(Box<Type>),
    Array(Box<Type>),
    Map(Box<[Type; 2]>),
    Tuple(Vec<Field>),
}

/// A column, or an element of a tuple. An element's name may be empty.
pub(super) struct Field {
    pub(super) name: String,
    pub(super) ty: Type,
}

/// Which of a value's equal spellings the Rust type accepts. `DateTime<Utc>` needs a `Z` that `NaiveDateTime` refuses,
/// and both ask for a string. So the first value tries each spelling in turn, and settles on one for all rows.
#[derive(Default)]
pub(super) struct Spelling {
    pub(super) index: Cell<u8>,
    pub(super) is_settled: Cell<bool>,
}

impl Type {
    /// `None` for a type that cannot be read.
    pub(super) fn parse(name: &str) -> Option<Self> {
        Self::of(&tokenize(name), 0)
    }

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
                Some(Field { name: name.clone(), ty: inner(ty)? })
            }
            _ => Some(Field { name: String::new(), ty: inner(tokens)? }),
        };
        Some(match (name.as_str(), &arguments[..]) {
            ("Nothing", []) => Self::Nothing,
            ("Bool", []) => Self::Bool,
            ("Float32", []) => Self::Float32,
            ("Float64", []) => Self::Float64,
            ("Decimal", [digits, scale]) => {
                let bytes =
                    [(9, 4), (18, 8), (38, 16), (76, 32)].iter().find(|(most, _)| number(digits) <= Some(*most))?.1;
                Self::Decimal { bytes, scale: number(scale).filter(|&scale| scale <= 76)? }
            }
            ("String", []) => Self::Text(None, Spelling::default()),
            ("FixedString", [length]) => {
                Self::Text(Some(number(length).filter(|&length| length > 0)?), Spelling::default())
            }
            ("UUID", []) => Self::Uuid(Spelling::default()),
            ("IPv4", []) => Self::Ipv4,
            ("IPv6", []) => Self::Ipv6,
            ("Enum8" | "Enum16", values) => Self::Enum {
                bytes: if name == "Enum8" { 1 } else { 2 },
                names: values.iter().map(|value| enum_value(value)).collect::<Option<_>>()?,
            },
            ("Date", []) => Self::Date { bytes: 2 },
            ("Date32", []) => Self::Date { bytes: 4 },
            ("DateTime", _) => Self::Timestamp { bytes: 4, precision: 0, spelling: Spelling::default() },
            ("DateTime64", [precision, ..]) => {
                let precision = number(precision).filter(|&digits| digits <= 9)?;
                Self::Timestamp { bytes: 8, precision, spelling: Spelling::default() }
            }
            ("LowCardinality", [ty]) | ("SimpleAggregateFunction", [_, ty]) => inner(ty)?,
            ("Nullable", [ty]) => Self::Nullable(Box::new(inner(ty)?)),
            ("Array", [ty]) => Self::Array(Box::new(inner(ty)?)),
            ("Map", [key, value]) => Self::Map(Box::new([inner(key)?, inner(value)?])),
            ("Tuple", fields @ [_, ..]) => Self::Tuple(fields.iter().map(field).collect::<Option<_>>()?),
            (name, []) => {
                let bits: usize = name.trim_start_matches('U').strip_prefix("Int")?.parse().ok()?;
                Self::Integer {
                    bytes: Some(bits / 8).filter(|bytes| (1..=32).contains(bytes))?,
                    is_signed: name.starts_with('I'),
                }
            }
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
            Self::Uuid(_) | Self::Ipv6 => 16,
            Self::Integer { bytes, .. }
            | Self::Decimal { bytes, .. }
            | Self::Text(Some(bytes), _)
            | Self::Enum { bytes, .. }
            | Self::Date { bytes }
            | Self::Timestamp { bytes, .. } => *bytes,
            Self::Text(None, _) => return take_text(input),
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

fn number<T: std::str::FromStr>(tokens: &[Token]) -> Option<T> {
    if let [Token::Word(digits)] = tokens { digits.parse().ok() } else { None }
}

fn enum_value(tokens: &[Token]) -> Option<(i128, String)> {
    match tokens {
        [Token::Literal(name), _, Token::Punct('-'), digits @ ..] => Some((-number::<i128>(digits)?, name.clone())),
        [Token::Literal(name), _, digits @ ..] => Some((number(digits)?, name.clone())),
        _ => None,
    }
}
