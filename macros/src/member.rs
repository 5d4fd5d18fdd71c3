//! The expressions that describe fields and variants to the runtime.

use std::cell::RefCell;
use std::collections::HashMap;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{DeriveInput, Generics, Meta, Type};

use crate::attr::Attrs;
use crate::default;
use crate::generics::{has_parameter, is_unknown, looks_like_collection, with_static_lifetimes};
use crate::model::{Body, Field, Input, Place, SerdeDefault, Tagging, Variant};

/// Writes the expressions that describe fields and variants. The expressions name the runtime's hidden module as
/// `__sink`, and the runtime crate as `__crate`.
pub struct Describer<'a> {
    item: &'a DeriveInput,
    generics: &'a Generics,
    /// Whether to pass on doc comments.
    with_docs: bool,
    /// The tokens of each type's first mention, keyed by the type's spelling.
    first_mentions: RefCell<HashMap<String, TokenStream>>,
}

/// A type, and what its attributes say about its column.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub ty: &'a Type,
    /// With `column` or `rows`: the collection's type. It is `ty` itself, unless `as` names the element's type.
    pub collection: Option<&'a Type>,
    pub attrs: &'a Attrs,
    pub detail: Detail,
}

/// How much the derive needs to know about a type. Asking for no more than that lets types contain
/// themselves without a cycle between their constants.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Only the shape.
    Shape,
    /// The shape, and a struct's fields.
    Fields,
    /// The shape, and a struct's fields or an enum's variants.
    Variants,
}

impl Detail {
    pub fn trait_path(self) -> TokenStream {
        match self {
            Self::Shape => quote!(__crate::SinkField),
            Self::Fields => quote!(__sink::Members<false>),
            Self::Variants => quote!(__sink::Members<true>),
        }
    }
}

impl<'a> Value<'a> {
    pub fn of(field: &'a Field<'_>) -> Option<Self> {
        let detail = match field.place {
            _ if !field.is_nested() => Detail::Shape,
            _ if field.attrs.has("rows") => Detail::Variants,
            Place::Content => Detail::Fields,
            _ => Detail::Variants,
        };
        let (ty, attrs) = (field.written_type(), &field.attrs);
        let collection =
            attrs.reads_elements().then(|| if looks_like_collection(ty) { ty } else { &field.original.ty });
        (!field.skipped).then_some(Self { ty, collection, attrs, detail })
    }

    /// Whether `ty` is the collection itself, so that its element type decides the columns.
    fn is_collection(self) -> bool {
        self.collection.is_some_and(|collection| std::ptr::eq(collection, self.ty))
    }

    fn is_nested(self) -> bool {
        self.detail != Detail::Shape && !self.attrs.has("scale") && !self.attrs.has("column")
    }

    /// Whether `rename` might be on a type that has no column to name. With `expand` or `rows`, `rename` always has
    /// something to name.
    pub fn needs_rename_check(self) -> bool {
        self.is_nested() && self.attrs.has("rename") && !self.attrs.has("expand") && !self.attrs.has("rows")
    }

    /// What the type must implement.
    pub fn bound(self) -> TokenStream {
        if self.attrs.has("scale") {
            quote!(__sink::Unscaled)
        } else if self.is_nested() {
            self.detail.trait_path()
        } else {
            Detail::Shape.trait_path()
        }
    }
}

impl<'a> Describer<'a> {
    pub fn new(item: &'a DeriveInput, with_docs: bool) -> Self {
        Self { item, generics: &item.generics, with_docs, first_mentions: RefCell::default() }
    }

    pub fn is_generic(&self, value: Value<'_>) -> bool {
        [value.ty].into_iter().chain(value.collection).any(|ty| has_parameter(ty, self.generics))
    }

    /// The type that decides the column.
    pub fn ty(&self, value: Value<'_>) -> TokenStream {
        if value.is_collection() { self.element(value.ty) } else { self.mention(value.ty) }
    }

    /// A type with the spans of its first mention. The compiler drops an error that it has already shown, so
    /// a type without `SinkField` gives one error however many fields have it.
    pub fn mention(&self, ty: &Type) -> TokenStream {
        let tokens = with_static_lifetimes(ty, self.generics);
        self.first_mentions.borrow_mut().entry(tokens.to_string()).or_insert(tokens).clone()
    }

    fn element(&self, collection: &Type) -> TokenStream {
        let collection = self.mention(collection);
        let span =
            collection.clone().into_iter().next().map_or_else(proc_macro2::Span::call_site, |token| token.span());
        quote_spanned!(span=> <#collection as __sink::Collection>::Element)
    }

    /// The expression for the value's `Shape`.
    pub fn shape(&self, value: Value<'_>) -> TokenStream {
        let shape = self.element_shape(value);
        let Some(collection) = value.collection.map(|collection| self.mention(collection)) else { return shape };
        let container = quote!(<#collection as __sink::Collection>::CONTAINER);
        let method = if value.attrs.has("rows") { quote!(rows_of) } else { quote!(column_of) };
        let nullable = value.attrs.has("nullable");
        quote!(#shape.#method(#container).nullable_if(#nullable | <#collection as __sink::Collection>::OPTIONAL))
    }

    /// The `Shape` of the value or, in a collection, of each element.
    fn element_shape(&self, value: Value<'_>) -> TokenStream {
        let (ty, bound, attrs) = (self.ty(value), value.bound(), value.attrs);
        let mut shape = match attrs.scale {
            Some(scale) => quote!(<#ty as #bound>::SHAPE.scale(#scale)),
            None if value.is_nested() => quote!(<#ty as #bound>::NESTED.0),
            None => quote!(<#ty as #bound>::SHAPE),
        };
        shape.extend(attrs.precision.map(|precision| quote!(.precision(#precision))));
        for (name, call) in [
            ("as", "declared"),
            ("low_cardinality", "low_cardinality"),
            ("truncate", "truncate"),
            ("expand", "expanded"),
        ] {
            if attrs.has(name) {
                let call = Ident::new(call, proc_macro2::Span::call_site());
                shape.extend(quote!(.#call()));
            }
        }
        shape.extend(value.needs_rename_check().then(|| quote!(.renamed())));
        if attrs.has("nullable") {
            shape.extend(if value.is_nested() { quote!(.nullable_if(true)) } else { quote!(.nullable_column()) });
        }
        if let Some(collection) = value.collection.filter(|_| !value.is_collection()) {
            shape.extend(nullable_if_option(&self.element(collection), has_parameter(collection, self.generics)));
        }
        shape
    }

    /// The expression for the value's members, a `&[Member]`.
    pub fn members(&self, value: Value<'_>) -> TokenStream {
        let (ty, bound) = (self.ty(value), value.bound());
        let members = if value.is_nested() { quote!(<#ty as #bound>::NESTED.1) } else { quote!(&[]) };
        if !value.attrs.has("rows") {
            return members;
        }
        let element = self.element_shape(value);
        quote!(&[__sink::Member::new("variant", #element).nest(__sink::Role::Flatten, #members)])
    }

    /// The `Shape` of a field's value, adjusted for the field's own serde attributes and for an `Option` behind `as`.
    pub fn field_shape(&self, field: &Field<'_>, value: Option<Value<'_>>) -> TokenStream {
        let Some(value) = value else { return quote!(__sink::Shape::OPAQUE) };
        let mut shape = self.shape(value);
        if field.place == Place::Flattened {
            shape.extend(quote!(.flattened()));
        }
        shape.extend(own_reader(field.has_own_reader));
        let own_type = &field.original.ty;
        if field.optional || field.default == Some(SerdeDefault::Function) {
            shape.extend(quote!(.nullable_if(true)));
        } else if field.attrs.has("as") {
            shape.extend(nullable_if_option(&self.mention(own_type), is_unknown(own_type, self.generics)));
        }
        shape
    }

    /// The expression for the field's `Member`.
    pub fn field(&self, field: &Field<'_>) -> TokenStream {
        let Field { key, aliases, .. } = field;
        let value = Value::of(field);
        let shape = self.field_shape(field, value);
        let mut member = quote!(__sink::Member::new(#key, #shape));
        if !aliases.is_empty() {
            member.extend(quote!(.aliases(&[#(#aliases),*])));
        }
        member.extend(field.attrs.rename.as_ref().map(|name| quote!(.rename(#name))));
        if field.optional || field.attrs.has("omit") {
            member.extend(quote!(.optional()));
        }
        member.extend(default::closure(self.item, field).map(|closure| quote!(.with_default(#closure))));
        member.extend(Some(field.ident()).filter(|ident| ident != key).map(|ident| quote!(.ident(#ident))));
        member.extend((field.is_named_secret || field.attrs.has("not_secret")).then(|| quote!(.says_if_secret())));
        if field.attrs.has("nullable") {
            member.extend(quote!(.needs_key(false)));
        } else if field.has_own_reader && field.default.is_none() {
            member.extend(quote!(.needs_key(true)));
        }
        member.extend(field.is_position.then(|| quote!(.by_position())));
        member.extend(self.doc(field).filter(|_| value.is_some()).map(|doc| quote!(.doc(#doc))));
        let role = match field.place {
            Place::Keyed if field.is_nested() && field.attrs.has("rows") => quote!(Field),
            Place::Keyed if field.is_nested() => quote!(Expand),
            Place::Keyed => return member,
            Place::Flattened | Place::Whole => quote!(Flatten),
            Place::Content => quote!(Content),
        };
        let members = value.map_or_else(|| quote!(&[]), |value| self.members(value));
        quote!(#member.nest(__sink::Role::#role, #members))
    }

    /// The field's doc comment, as an expression.
    fn doc(&self, field: &Field<'_>) -> Option<TokenStream> {
        let lines = field.original.attrs.iter().filter_map(|attr| match &attr.meta {
            Meta::NameValue(doc) if self.with_docs && doc.path.is_ident("doc") => Some(&doc.value),
            _ => None,
        });
        match Vec::from_iter(lines)[..] {
            [] => None,
            [line] => Some(line.to_token_stream()),
            ref lines => Some(quote!(::core::concat!(#(#lines, "\n"),*))),
        }
    }

    fn variant(&self, variant: &Variant<'_>) -> TokenStream {
        let Variant { name, aliases, fields, .. } = variant;
        let shape = if fields.is_some() { quote!(STRUCT) } else { quote!(OPAQUE) };
        let fields = fields.iter().flatten().map(|field| self.field(field));
        let reader = own_reader(variant.has_own_reader);
        quote! {
            __sink::Member::new(#name, __sink::Shape::#shape #reader)
                .aliases(&[#(#aliases),*])
                .nest(__sink::Role::Variant, &[#(#fields),*])
        }
    }

    /// The `Shape` and the `&[Member]` of a struct or an enum.
    pub fn body(&self, body: &Body<'_>) -> (TokenStream, TokenStream) {
        let (shape, members): (_, Vec<_>) = match body {
            Body::Struct { fields, tag } => {
                let tag = tag.iter().map(|tag| quote!(__sink::Member::new(#tag, __sink::Shape::OPAQUE)));
                (quote!(STRUCT), fields.iter().map(|field| self.field(field)).chain(tag).collect())
            }
            Body::Enum { tagging, variants } => {
                let names = variants.iter().map(|Variant { name, aliases, .. }| quote!(&[#name #(, #aliases)*]));
                (
                    quote!(variants(#tagging, &[#(#names),*])),
                    variants.iter().map(|variant| self.variant(variant)).collect(),
                )
            }
            Body::Wrapper(field) => (quote!(STRUCT), vec![self.field(field)]),
            Body::Declared | Body::Content(..) | Body::Event(..) | Body::Opaque => (quote!(OPAQUE), Vec::new()),
        };
        (quote!(__sink::Shape::#shape), quote!(&[#(#members),*]))
    }
}

/// The call that marks a `Shape` as read by a function.
pub fn own_reader(has_own_reader: bool) -> Option<TokenStream> {
    has_own_reader.then(|| quote!(.own_reader()))
}

/// The calls that add to the type's own `Shape` how serde reads the type.
pub fn reading(input: &Input<'_>) -> TokenStream {
    let (converted, other) = (input.is_converted.then(|| quote!(.converted())), input.other.iter());
    quote!(#converted #(.other(#other))*)
}

/// `as` replaces a field's type, but the column stays Nullable if the original type is an `Option`. It is also Nullable
/// if the original type `is_unknown`, because a type parameter may turn out to be an `Option`.
fn nullable_if_option(ty: &TokenStream, is_unknown: bool) -> TokenStream {
    if is_unknown {
        return quote!(.nullable_if(true));
    }
    quote!(.nullable_if({
        use __sink::NotOptional as _;
        <__sink::OptionProbe<#ty>>::OPTIONAL
    }))
}

impl ToTokens for Tagging {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::External => quote!(__sink::Tagging::External),
            Self::Internal(tag) => quote!(__sink::Tagging::Internal(#tag)),
            Self::Adjacent(tag, content) => quote!(__sink::Tagging::Adjacent(#tag, #content)),
            Self::Untagged => quote!(__sink::Tagging::Untagged),
        });
    }
}
