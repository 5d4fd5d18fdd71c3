//! The input, as serde will write it.

use std::collections::BTreeSet;

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use serde_derive_internals::ast::{self, Data, Style};
use serde_derive_internals::attr::{self as serde, Identifier, TagType};
use serde_derive_internals::name::{MultiName, Name};
use serde_derive_internals::{self as internals, Ctxt};
use syn::ext::IdentExt;
use syn::{DeriveInput, Type};

use crate::attr::{Attrs, EVENT};
use crate::generics::mentions;

#[derive(Clone, Copy, PartialEq)]
pub enum Derive {
    State,
    Field,
    Event,
}

pub struct Input<'a> {
    pub derive: Derive,
    pub item: &'a DeriveInput,
    pub attrs: &'a Attrs,
    pub body: Body<'a>,
    /// The variants that serde skips, and so refuses to serialize, with their names.
    pub unwritten: Vec<(&'a Ident, String)>,
    /// In an enum of events, the variants with `#[sink(nested)]`. The body does not have them.
    pub nested: Vec<Variant<'a>>,
    /// Serde's name for the type.
    pub serde_name: String,
    /// Whether serde reads the type through `from` or `try_from`.
    pub is_converted: bool,
    /// Serde's name for the variant with `#[serde(other)]`.
    pub other: Option<String>,
}

pub enum Body<'a> {
    /// `#[sink(as = ..)]` or `#[sink(skip)]` on the type says what is written.
    Declared,
    /// A newtype or a transparent struct.
    Wrapper(Box<Field<'a>>),
    Struct {
        fields: Vec<Field<'a>>,
        tag: Option<String>,
    },
    Enum {
        tagging: Tagging,
        variants: Vec<Variant<'a>>,
    },
    /// An enum with `#[sink(content)]`, and the field of its first variant.
    Content(Box<Field<'a>>, Tagging),
    /// A struct that is an event. It is read as the one variant of an enum: internally tagged if the struct
    /// has a `tag`, and otherwise untagged.
    Event(Box<Variant<'a>>, Tagging),
    /// A tuple struct or a unit struct, or a type that the derive has reported an error for.
    Opaque,
}

pub enum Tagging {
    External,
    Internal(String),
    Adjacent(String, String),
    Untagged,
}

pub struct Variant<'a> {
    pub ident: &'a Ident,
    pub attrs: Attrs,
    pub name: String,
    pub aliases: Vec<String>,
    pub is_untagged: bool,
    pub is_unit: bool,
    /// Whether a function reads the variant.
    pub has_own_reader: bool,
    /// `None` where the content is a tuple, or is written by a function.
    pub fields: Option<Vec<Field<'a>>>,
}

pub struct Field<'a> {
    pub original: &'a syn::Field,
    /// The field's name, or its index in a tuple.
    pub member: syn::Member,
    pub attrs: Attrs,
    pub key: String,
    pub aliases: Vec<String>,
    pub place: Place,
    /// Whether this is a field of a tuple. `key` is then its position, counted from 1.
    pub is_position: bool,
    /// Serde may leave the key out.
    pub optional: bool,
    /// What serde reads if the JSON lacks the key.
    pub default: Option<SerdeDefault>,
    /// Whether a function serializes the field, in place of the type's `Serialize`.
    pub has_serialize_with: bool,
    /// That function, if serde's own attributes name it.
    pub serialize_with: Option<syn::ExprPath>,
    /// Whether a function reads the field, in place of the type's `Deserialize`.
    pub has_own_reader: bool,
    /// Whether the `serialize_with` function is named like `clickhouse_sink::secret`.
    pub is_named_secret: bool,
    /// That function, unless another attribute says what the field's column is.
    pub secret: Option<syn::ExprPath>,
    /// Whether the field gets no column, because of its own attributes or its variant's.
    pub skipped: bool,
}

/// A `#[serde(default)]` that applies to a field.
#[derive(Clone, Copy, PartialEq)]
pub enum SerdeDefault {
    /// `default = ".."`, on the field or on its struct.
    Function,
    /// The `Default` of the field's type.
    OfField,
    /// The field's value in the `Default` of its struct.
    OfStruct,
}

/// Where a field's value is in the JSON.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// Under the field's key.
    Keyed,
    /// The value's keys are among the keys of the enclosing object.
    Flattened,
    /// The value is all that a newtype variant holds.
    Content,
    /// The value is all that its type holds, as in a newtype struct.
    Whole,
}

impl<'a> Input<'a> {
    pub fn read(cx: &Ctxt, item: &'a DeriveInput, attrs: &'a Attrs, derive: Derive) -> Self {
        let private = Ident::new("__private", Span::call_site());
        let (mut unwritten, mut name, mut other) = (Vec::new(), String::new(), None);
        let is_declared = (attrs.has("as") || attrs.has("skip")) && !attrs.has("content");
        let mut body = if is_declared && derive != Derive::Event {
            refuse_attrs_within(cx, item, "the attribute on the type says what is written");
            Body::Declared
        } else if let syn::Data::Union(union) = &item.data {
            cx.error_spanned_by(union.union_token, "serde cannot describe a union: use a struct or an enum");
            Body::Opaque
        } else {
            ast::Container::from_ast(cx, item, internals::Derive::Serialize, &private).map_or(
                Body::Opaque,
                |container| {
                    name = serde_name(container.attrs.name());
                    if let Data::Enum(variants) = &container.data {
                        let catch_all = variants.iter().find(|variant| variant.attrs.other());
                        other = catch_all.map(|variant| serde_name(variant.attrs.name()));
                        let skipped = variants.iter().filter(|variant| variant.attrs.skip_serializing());
                        unwritten
                            .extend(skipped.map(|variant| (&variant.original.ident, serde_name(variant.attrs.name()))));
                    }
                    read_body(cx, &container, attrs, derive)
                },
            )
        };
        let nested = match &mut body {
            Body::Enum { variants, .. } if derive == Derive::Event => {
                variants.extract_if(.., |variant| variant.attrs.has("nested")).collect()
            }
            _ => Vec::new(),
        };
        let is_converted = has_any_of(&item.attrs, "serde", &["from", "try_from"]);
        Self { derive, item, attrs, body, unwritten, nested, serde_name: name, is_converted, other }
    }

    pub fn fields_mut(&mut self) -> Vec<&mut Field<'a>> {
        match &mut self.body {
            Body::Event(variant, _) => variant.fields.iter_mut().flatten().collect(),
            Body::Wrapper(field) | Body::Content(field, _) => vec![field],
            Body::Struct { fields, .. } => fields.iter_mut().collect(),
            Body::Enum { variants, .. } => {
                variants.iter_mut().flat_map(|variant| &mut variant.fields).flatten().collect()
            }
            Body::Declared | Body::Opaque => Vec::new(),
        }
    }

    /// The fields of the struct, or of each variant.
    pub fn field_lists(&self) -> Vec<&[Field<'a>]> {
        match &self.body {
            Body::Event(variant, _) => Vec::from_iter(variant.fields.as_deref()),
            Body::Wrapper(field) | Body::Content(field, _) => vec![std::slice::from_ref(field)],
            Body::Struct { fields, .. } => vec![fields],
            Body::Enum { variants, .. } => variants.iter().filter_map(|variant| variant.fields.as_deref()).collect(),
            Body::Declared | Body::Opaque => Vec::new(),
        }
    }

    /// The variants of an enum. A struct that is an event counts as one variant.
    pub fn variants(&self) -> &[Variant<'a>] {
        match &self.body {
            Body::Enum { variants, .. } => variants,
            Body::Event(variant, _) => std::slice::from_ref(&**variant),
            _ => &[],
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field<'a>> {
        self.field_lists().into_iter().flatten()
    }
}

impl Variant<'_> {
    /// The type that a newtype variant holds, if serde writes that type as it is.
    pub fn content_type(&self) -> Option<&Type> {
        match self.fields.as_deref()? {
            [field] if field.original.ident.is_none() && !field.is_position && !field.has_serialize_with => {
                Some(&field.original.ty)
            }
            _ => None,
        }
    }

    /// The name that the variant is stored under as an event.
    pub fn event_name(&self) -> String {
        self.attrs.name.as_ref().map_or_else(|| self.name.clone(), syn::LitStr::value)
    }
}

impl Field<'_> {
    /// What an error about the field points at.
    pub fn tokens(&self) -> TokenStream {
        self.original.ident.as_ref().map_or_else(|| self.original.ty.to_token_stream(), Ident::to_token_stream)
    }

    /// The type that decides the column.
    pub fn written_type(&self) -> &Type {
        self.attrs.as_type.as_ref().unwrap_or(&self.original.ty)
    }

    /// The field's name in Rust, or its key if it has no name.
    pub fn ident(&self) -> String {
        self.original.ident.as_ref().map_or_else(|| self.key.clone(), |ident| ident.unraw().to_string())
    }

    pub fn column_name(&self) -> String {
        self.attrs.rename.as_ref().map_or_else(|| self.key.clone(), syn::LitStr::value)
    }

    /// Whether the JSON that the sink writes always has the field's key.
    pub fn is_always_written(&self) -> bool {
        // On a field with `skip`, the serializing function may be `secret` without the derive knowing.
        let may_be_secret = self.has_serialize_with && self.skipped;
        self.place == Place::Keyed && !(self.optional || may_be_secret || self.attrs.has("omit"))
    }

    /// Applies the `default` of the field's struct.
    fn inherit_default(&mut self, of_struct: &serde::Default) {
        match of_struct {
            serde::Default::None => {}
            serde::Default::Default => self.default = self.default.or(Some(SerdeDefault::OfStruct)),
            serde::Default::Path(_) => self.default = Some(SerdeDefault::Function),
        }
    }

    /// Whether the members of the field's type may become columns.
    pub fn is_nested(&self) -> bool {
        let has_members = self.place != Place::Keyed || self.attrs.has("expand") || self.attrs.has("rows");
        has_members && !self.skipped && !self.attrs.has("scale") && !self.attrs.has("column")
    }
}

fn read_body<'a>(cx: &Ctxt, container: &ast::Container<'a>, attrs: &Attrs, derive: Derive) -> Body<'a> {
    let ident = &container.ident;
    let serde = &container.attrs;
    let is_state = derive == Derive::State;
    let refusal = match &container.data {
        _ if derive == Derive::Event && (serde.type_into().is_some() || serde.remote().is_some()) => {
            "serde writes this type as another type: derive `SinkEvent` on that other type"
        }
        _ if serde.type_into().is_some() && is_state => {
            "serde writes this type as another type: name that other type with `#[sink(as = ..)]`"
        }
        _ if serde.type_into().is_some() => {
            "serde writes this type as another type: \
             name that other type with `#[sink(as = ..)]`, or add `#[sink(skip)]`"
        }
        _ if serde.remote().is_some() && is_state => {
            "a `remote` definition is not a state: derive `SinkField` here, and `ClickHouseSink` on a wrapper"
        }
        _ if !matches!(serde.identifier(), Identifier::No) => {
            "serde cannot write an identifier enum: remove this derive"
        }
        Data::Struct(Style::Newtype | Style::Tuple | Style::Unit, _) if is_state && !serde.transparent() => {
            "a state needs named fields, which name its columns: use a struct with braces, or an enum"
        }
        _ => "",
    };
    if !refusal.is_empty() {
        cx.error_spanned_by(ident, refusal);
        return Body::Opaque;
    }

    if let (Derive::Event, Data::Struct(style, fields)) = (derive, &container.data) {
        let tagging = if let TagType::Internal { tag } = serde.tag() {
            Tagging::Internal(tag.clone())
        } else {
            Tagging::Untagged
        };
        let mut event = read_event_struct(cx, container, *style, fields, attrs);
        event.fields.iter_mut().flatten().for_each(|field| field.inherit_default(serde.default()));
        return Body::Event(Box::new(event), tagging);
    }

    let wrap = |field| {
        let mut field = read_field(cx, field, if is_state { Place::Flattened } else { Place::Whole });
        (field.optional, field.default) = (false, None);
        if !is_state {
            field.attrs.inherit(cx, attrs);
        }
        Body::Wrapper(Box::new(field))
    };
    match &container.data {
        Data::Struct(_, fields) if serde.transparent() => {
            fields.iter().find(|field| field.attrs.transparent()).map_or(Body::Opaque, wrap)
        }
        Data::Struct(Style::Newtype, fields) => wrap(&fields[0]),
        Data::Struct(Style::Tuple | Style::Unit, _) => {
            refuse_attrs_within(cx, container.original, "a tuple has no columns");
            Body::Opaque
        }
        Data::Struct(Style::Struct, fields) => {
            let mut fields = read_fields(cx, fields);
            fields.iter_mut().for_each(|field| field.inherit_default(serde.default()));
            let tag = if let TagType::Internal { tag } = serde.tag() { Some(tag.clone()) } else { None };
            Body::Struct { fields, tag }
        }
        Data::Enum(variants) => {
            let tagging = match serde.tag() {
                TagType::External => Tagging::External,
                TagType::Internal { tag } => Tagging::Internal(tag.clone()),
                TagType::Adjacent { tag, content } => Tagging::Adjacent(tag.clone(), content.clone()),
                TagType::None => Tagging::Untagged,
            };
            let written = variants.iter().filter(|variant| !variant.attrs.skip_serializing());
            let mut variants: Vec<_> = written.map(|variant| read_variant(cx, variant, &tagging, derive)).collect();
            if let (Derive::Field, Some(content)) = (derive, attrs.get("content")) {
                return read_content(cx, content, variants, tagging, attrs);
            }
            let names: BTreeSet<_> = variants.iter().map(|variant| variant.name.clone()).collect();
            for variant in &mut variants {
                variant.aliases.retain(|alias| !names.contains(alias));
            }
            Body::Enum { tagging, variants }
        }
    }
}

fn read_variant<'a>(cx: &Ctxt, variant: &ast::Variant<'a>, tagging: &Tagging, derive: Derive) -> Variant<'a> {
    let ident = &variant.original.ident;
    let attrs = Attrs::parse(cx, &variant.original.attrs);
    // A derive cannot see whether the type derives `SinkEvent` too, so `SinkField` accepts an event's attributes.
    let allowed = if derive == Derive::State { Vec::new() } else { [EVENT, &["nested"]].concat() };
    for key in attrs.given.iter().filter(|key| *key != "skip" && !allowed.iter().any(|name| key == name)) {
        let others = if derive == Derive::Event { "`name`, `revision`, `view`, `nested` and " } else { "" };
        cx.error_spanned_by(key, format!("`{key}` does not belong on a variant, which takes only {others}`skip`"));
    }
    // An event is identified by its stored name, so an event's variant needs no tag.
    let is_untagged = variant.attrs.untagged() || matches!(tagging, Tagging::Untagged);
    if is_untagged && !matches!(tagging, Tagging::Untagged) && derive != Derive::Event {
        cx.error_spanned_by(
            ident,
            "an untagged variant among tagged ones has no name in the JSON: tag it, \
             or say what the enum is written as with `#[sink(as = ..)]` or `#[sink(skip)]` on the enum",
        );
    }
    let has_serialize_with = variant.attrs.serialize_with().is_some();
    if has_serialize_with && !attrs.has("skip") {
        cx.error_spanned_by(ident, "a function writes this variant, so its fields are not known: add `#[sink(skip)]`");
    }

    let name = serde_name(variant.attrs.name());
    let mut fields = match variant.style {
        _ if has_serialize_with => None,
        Style::Tuple if derive == Derive::Event && !attrs.has("skip") => Some(read_positions(cx, &variant.fields)),
        Style::Tuple => None,
        Style::Newtype if variant.fields[0].attrs.skip_serializing() => Some(Vec::new()),
        Style::Newtype => {
            let has_own_value = match tagging {
                _ if is_untagged => derive == Derive::Event,
                tagging => !matches!(tagging, Tagging::Internal(_)),
            };
            let place = if has_own_value { Place::Content } else { Place::Flattened };
            Some(vec![Field { key: name.clone(), aliases: Vec::new(), ..read_field(cx, &variant.fields[0], place) }])
        }
        Style::Struct | Style::Unit => Some(read_fields(cx, &variant.fields)),
    };
    match &mut fields {
        Some(fields) => fields.iter_mut().for_each(|field| field.skipped |= attrs.has("skip")),
        None if derive == Derive::Field && !has_serialize_with && names_each_position(&variant.original.fields) => {}
        None => refuse_attrs(cx, &variant.original.fields, "this variant has no columns"),
    }
    let (aliases, has_own_reader) = (values(variant.attrs.aliases()), variant.attrs.deserialize_with().is_some());
    let is_unit = matches!(variant.style, Style::Unit);
    Variant { ident, attrs, name, aliases, is_untagged, is_unit, has_own_reader, fields }
}

fn read_event_struct<'a>(
    cx: &Ctxt,
    container: &ast::Container<'a>,
    style: Style,
    fields: &[ast::Field<'a>],
    attrs: &Attrs,
) -> Variant<'a> {
    let name = serde_name(container.attrs.name());
    let content = |field| Field { key: name.clone(), aliases: Vec::new(), ..read_field(cx, field, Place::Content) };
    let fields = match style {
        _ if attrs.has("skip") => {
            refuse_attrs_within(cx, container.original, "the event has no columns");
            // The payload still has the named fields, which may be secret.
            let has_names = matches!(style, Style::Struct) && !container.attrs.transparent();
            has_names
                .then(|| read_fields(cx, fields).into_iter().map(|field| Field { skipped: true, ..field }).collect())
        }
        _ if container.attrs.transparent() => {
            Some(fields.iter().filter(|field| field.attrs.transparent()).map(content).collect())
        }
        Style::Newtype => Some(fields.iter().map(content).collect()),
        Style::Tuple => Some(read_positions(cx, fields)),
        Style::Struct | Style::Unit => Some(read_fields(cx, fields)),
    };
    let old_name = Some(container.attrs.name().deserialize_name().value.clone()).filter(|old_name| *old_name != name);
    let (ident, attrs) = (&container.original.ident, attrs.clone());
    Variant {
        ident,
        attrs,
        name,
        aliases: Vec::from_iter(old_name),
        is_untagged: false,
        is_unit: false,
        has_own_reader: false,
        fields,
    }
}

/// The fields of a tuple in an event.
fn read_positions<'a>(cx: &Ctxt, fields: &[ast::Field<'a>]) -> Vec<Field<'a>> {
    let mut fields = read_fields(cx, fields);
    for (position, field) in (1..).zip(&mut fields) {
        (field.key, field.aliases, field.is_position) = (u32::to_string(&position), Vec::new(), true);
        if field.optional {
            let message = "`skip_serializing_if` would move the fields after this one: give the fields names";
            cx.error_spanned_by(field.tokens(), message);
        } else if !field.skipped && !field.attrs.has("rename") {
            let message =
                "a tuple's field has no name for its column: add `#[sink(rename = \"..\")]` or `#[sink(skip)]`";
            cx.error_spanned_by(field.tokens(), message);
        }
    }
    fields
}

/// Whether each field of a tuple variant has the `rename` or `skip` that `SinkEvent` requires. `SinkField` accepts
/// those attributes, so that a type may derive both traits.
fn names_each_position(fields: &syn::Fields) -> bool {
    fields.iter().all(|field| {
        let cx = Ctxt::new();
        let attrs = Attrs::parse(&cx, &field.attrs);
        cx.check().is_ok() && !attrs.has("omit") && (attrs.has("rename") || attrs.has("skip"))
    })
}

fn read_content<'a>(
    cx: &Ctxt,
    content: &Ident,
    variants: Vec<Variant<'a>>,
    tagging: Tagging,
    attrs: &Attrs,
) -> Body<'a> {
    if let Tagging::Internal(_) = tagging {
        cx.error_spanned_by(content, "serde cannot write a scalar beside an internal tag: remove `content`");
    }
    let mut first: Option<Field<'a>> = None;
    let spelling = |field: &Field<'_>| field.original.ty.to_token_stream().to_string();
    for Variant { ident, fields, .. } in variants {
        let field = fields.and_then(|fields| fields.into_iter().next()).filter(|field| field.original.ident.is_none());
        let Some(field) = field.filter(|field| !field.skipped) else {
            cx.error_spanned_by(ident, "with `content`, each variant holds one value, as in `Short(String)`");
            continue;
        };
        refuse_attrs(cx, [field.original], "with `content` the enum's own attributes describe the column");
        match &first {
            Some(first) if !attrs.has("as") && (spelling(first) != spelling(&field) || field.has_serialize_with) => {
                let message = "with `content`, all variants hold one type: name what they are written as with `as`";
                cx.error_spanned_by(&field.original.ty, message);
            }
            Some(_) => {}
            None => first = Some(field),
        }
    }
    let Some(mut field) = first else { return Body::Opaque };
    field.place = Place::Whole;
    field.attrs.inherit(cx, attrs);
    field.attrs.as_type.clone_from(&attrs.as_type);
    Body::Content(Box::new(field), tagging)
}

fn serde_name(name: &MultiName) -> String {
    name.serialize_name().value.clone()
}

fn read_fields<'a>(cx: &Ctxt, fields: &[ast::Field<'a>]) -> Vec<Field<'a>> {
    let mut written = Vec::new();
    for field in fields {
        let read = read_field(cx, field, if field.attrs.flatten() { Place::Flattened } else { Place::Keyed });
        if !field.attrs.skip_serializing() {
            written.push(read);
        } else if let (Some(key), false) = (read.attrs.given.first(), read.skipped) {
            cx.error_spanned_by(key, format!("`{key}` has no effect, as serde skips this field: remove it"));
        }
    }
    // An alias never reads what is written for another field.
    let keyed = written.iter().filter(|field| field.place == Place::Keyed);
    let keys: BTreeSet<_> = keyed.map(|field| field.key.clone()).collect();
    for field in &mut written {
        field.aliases.retain(|alias| !keys.contains(alias));
    }
    written
}

fn read_field<'a>(cx: &Ctxt, field: &ast::Field<'a>, place: Place) -> Field<'a> {
    let attrs = Attrs::parse(cx, &field.original.attrs);
    // `#[serde_as]` turns its attributes into serde's, but perhaps after this derive has run.
    let serde_as = |direction| has_any_of(&field.original.attrs, "serde_as", &["as", direction]);
    let is_secret =
        |function: &&syn::ExprPath| function.path.segments.last().is_some_and(|last| last.ident == "secret");
    let named_secret = field.attrs.serialize_with().filter(is_secret);
    let secret = named_secret.filter(|_| !attrs.has("as") && !attrs.skips()).cloned();
    Field {
        original: field.original,
        member: field.member.clone(),
        key: field.attrs.name().serialize_name().value.clone(),
        aliases: if place == Place::Keyed { values(field.attrs.aliases()) } else { Vec::new() },
        place,
        is_position: false,
        optional: field.attrs.skip_serializing_if().is_some(),
        default: match field.attrs.default() {
            serde::Default::None => None,
            serde::Default::Default => Some(SerdeDefault::OfField),
            serde::Default::Path(_) => Some(SerdeDefault::Function),
        },
        has_serialize_with: serde_as("serialize_as") || field.attrs.serialize_with().is_some(),
        has_own_reader: serde_as("deserialize_as") || field.attrs.deserialize_with().is_some(),
        is_named_secret: named_secret.is_some(),
        serialize_with: field.attrs.serialize_with().cloned(),
        skipped: attrs.skips() || secret.is_some(),
        secret,
        attrs,
    }
}

/// Whether an attribute with this path has any of these words.
fn has_any_of(attrs: &[syn::Attribute], path: &str, words: &[&str]) -> bool {
    let mut with_path = attrs.iter().filter(|attr| attr.path().is_ident(path));
    with_path.any(|attr| mentions(attr.to_token_stream(), &|word| words.iter().any(|wanted| word == wanted)))
}

fn values(names: &BTreeSet<Name>) -> Vec<String> {
    names.iter().map(|name| name.value.clone()).collect()
}

fn refuse_attrs_within(cx: &Ctxt, item: &DeriveInput, reason: &str) {
    match &item.data {
        syn::Data::Struct(data) => refuse_attrs(cx, &data.fields, reason),
        syn::Data::Enum(data) => data.variants.iter().for_each(|variant| refuse_attrs(cx, &variant.fields, reason)),
        syn::Data::Union(data) => refuse_attrs(cx, &data.fields.named, reason),
    }
}

/// An attribute that would be ignored is a mistake: an ignored `omit` would leak a secret.
fn refuse_attrs<'a>(cx: &Ctxt, fields: impl IntoIterator<Item = &'a syn::Field>, reason: &str) {
    for field in fields {
        for key in Attrs::parse(cx, &field.attrs).given.iter().filter(|key| *key != "skip" && *key != "not_secret") {
            cx.error_spanned_by(key, format!("`{key}` has no effect, as {reason}: remove it"));
        }
    }
}
