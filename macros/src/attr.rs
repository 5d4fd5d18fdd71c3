//! Parses `#[sink(..)]`. The module `valid` checks whether each attribute is allowed where it is written.

use std::fmt::Display;
use std::str::FromStr;

use proc_macro2::{Ident, TokenTree};
use serde_derive_internals::Ctxt;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Error, LitInt, LitStr, Path, Result, Token, Type};

/// The attributes of a state.
pub const STATE: &[&str] =
    &["context", "aggregate", "revision", "fingerprint", "stored", "history_views", "timeline", "events", "comments"];
/// The attributes of an event.
pub const EVENT: &[&str] = &["name", "revision", "view"];
/// The attributes that say what a value's column is.
pub const COLUMN: &[&str] = &["as", "nullable", "low_cardinality", "scale", "truncate", "precision", "column"];
/// The other attributes of a field.
pub const FIELD: &[&str] = &["skip", "omit", "not_secret", "expand", "rows", "rename"];

#[derive(Clone, Default)]
pub struct Attrs {
    /// Every known name that was written, even if its value was wrong.
    pub given: Vec<Ident>,
    pub context: Option<LitStr>,
    pub aggregate: Option<LitStr>,
    pub revision: Option<u32>,
    pub fingerprint: Option<LitStr>,
    /// Whether `stored` has the value `all`.
    pub stores_all: bool,
    pub events: Vec<Type>,
    /// Each type in `types(..)`, with the type that says what it writes.
    pub types: Vec<(Type, Type)>,
    pub name: Option<LitStr>,
    pub view: Option<LitStr>,
    pub krate: Option<Path>,
    pub rename: Option<LitStr>,
    pub as_type: Option<Type>,
    pub scale: Option<u8>,
    pub precision: Option<u8>,
}

impl Attrs {
    pub fn parse(cx: &Ctxt, attrs: &[Attribute]) -> Self {
        let mut this = Self::default();
        for attr in attrs.iter().filter(|attr| attr.path().is_ident("sink")) {
            let list = attr.parse_args_with(|input: ParseStream<'_>| {
                while !input.is_empty() {
                    if let Err(error) = this.parse_one(input) {
                        cx.syn_error(error);
                    }
                    // Skips to the next comma after a mistake, so that later mistakes are reported too.
                    while !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                        input.parse::<TokenTree>()?;
                    }
                }
                Ok(())
            });
            if let Err(error) = list {
                cx.syn_error(error);
            }
        }
        this
    }

    fn parse_one(&mut self, input: ParseStream<'_>) -> Result<()> {
        let key = input.call(Ident::parse_any)?;
        let name = key.to_string();
        let known = [STATE, FIELD, COLUMN, &["name", "view", "content", "nested", "types", "crate"]].concat();
        if !known.contains(&name.as_str()) {
            let message = format!("unknown attribute `{name}`: expected one of {}", known.join(", "));
            return Err(Error::new(key.span(), message));
        }
        if self.has(&name) {
            return Err(Error::new(key.span(), format!("`{name}` is given twice: remove one")));
        }
        self.given.push(key.clone());

        match name.as_str() {
            "context" => self.context = Some(name_value(input, &key)?),
            "aggregate" => self.aggregate = Some(name_value(input, &key)?),
            "name" => self.name = Some(name_value(input, &key)?),
            "view" => self.view = Some(name_value(input, &key)?),
            "events" => self.events = types(input, &key)?,
            "types" => self.types = pairs(input, &key)?,
            "rename" => self.rename = Some(name_value(input, &key)?),
            "fingerprint" => self.fingerprint = Some(value(input, &key, "\"..\"")?),
            "crate" => self.krate = Some(value::<LitStr>(input, &key, "\"path\"")?.parse()?),
            "as" => self.as_type = Some(value(input, &key, "Type")?),
            "revision" => self.revision = Some(number(input, &key)?),
            "scale" => self.scale = Some(number(input, &key)?),
            "precision" => self.precision = Some(number(input, &key)?),
            "stored" if input.peek(Token![=]) => {
                if value::<Ident>(input, &key, "all")? != "all" {
                    return Err(Error::new(key.span(), "expected `stored` or `stored = all`"));
                }
                self.stores_all = true;
            }
            _ if input.peek(Token![=]) => return Err(Error::new(key.span(), format!("`{name}` takes no value"))),
            _ => {}
        }
        if input.is_empty() || input.peek(Token![,]) { Ok(()) } else { Err(input.error("expected `,`")) }
    }

    pub fn get(&self, name: &str) -> Option<&Ident> {
        self.given.iter().find(|key| *key == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Whether the attributes ask for no column.
    pub fn skips(&self) -> bool {
        self.has("skip") || self.has("omit")
    }

    /// Whether the attributes ask for the columns of a collection's elements.
    pub fn reads_elements(&self) -> bool {
        self.has("column") || self.has("rows")
    }

    /// Copies the column attributes of a newtype, `outer`, to these attributes of the field inside the newtype.
    pub fn inherit(&mut self, cx: &Ctxt, outer: &Self) {
        for key in outer.given.iter().filter(|key| COLUMN.iter().any(|name| key == name)) {
            if self.has(&key.to_string()) {
                cx.error_spanned_by(key, format!("`{key}` is given on the type and on its field: remove one"));
            }
            self.given.push(key.clone());
        }
        self.scale = self.scale.or(outer.scale);
        self.precision = self.precision.or(outer.precision);
    }
}

fn value<T: Parse>(input: ParseStream<'_>, key: &Ident, example: &str) -> Result<T> {
    let value = input.parse::<Token![=]>().and_then(|_| input.parse());
    value.map_err(|_| Error::new(key.span(), format!("expected `{key} = {example}`")))
}

/// `= Type` or `= [A, B]`
fn types(input: ParseStream<'_>, key: &Ident) -> Result<Vec<Type>> {
    let parse = || {
        input.parse::<Token![=]>()?;
        if !input.peek(syn::token::Bracket) {
            return Ok(vec![input.parse()?]);
        }
        let list;
        syn::bracketed!(list in input);
        Ok(Vec::from_iter(list.parse_terminated(Type::parse, Token![,])?))
    };
    parse().map_err(|_: Error| Error::new(key.span(), format!("expected `{key} = Type` or `{key} = [A, B]`")))
}

/// `(A = B, C = D)`
fn pairs(input: ParseStream<'_>, key: &Ident) -> Result<Vec<(Type, Type)>> {
    let pair = |input: ParseStream<'_>| Ok((input.parse()?, input.parse::<Token![=]>().and_then(|_| input.parse())?));
    let parse = || {
        let list;
        syn::parenthesized!(list in input);
        Ok(Vec::from_iter(list.parse_terminated(pair, Token![,])?))
    };
    parse().map_err(|_: Error| Error::new(key.span(), format!("expected `{key}(Id = String, ..)`")))
}

fn name_value(input: ParseStream<'_>, key: &Ident) -> Result<LitStr> {
    let name: LitStr = value(input, key, "\"..\"")?;
    if name.value().is_empty() {
        return Err(Error::new(name.span(), format!("`{key}` is empty: give it a name")));
    }
    Ok(name)
}

fn number<N: FromStr<Err: Display>>(input: ParseStream<'_>, key: &Ident) -> Result<N> {
    let literal: LitInt = value(input, key, "N")?;
    let number = literal.base10_parse();
    number.map_err(|_| Error::new(literal.span(), format!("`{key}` is out of range: give a small number, 0 or more")))
}
