//! The expressions that describe fields and variants to the runtime.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::{Generics, Type};

use crate::attr::Attrs;
use crate::generics::{has_parameter, is_unknown, with_static_lifetimes};
use crate::model::{Body, Field, Place, Tagging, Variant};

/// Writes descriptions. They name the runtime's hidden module as `__sink`, and its root as `__crate`.
pub struct Describer<'a> {
    pub generics: &'a Generics,
}

/// A type, and what its attributes say about its column.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub ty: &'a Type,
    pub attrs: &'a Attrs,
    pub detail: Detail,
}

/// How much the derive needs to know about a type. Asking for no more than that lets types contain
/// themselves without a cycle between their constants.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Shape,
    /// A struct's fields too.
    Fields,
    /// An enum's variants too.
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
            Place::Content => Detail::Fields,
            _ => Detail::Variants,
        };
        (!field.skipped).then(|| Self { ty: field.written_type(), attrs: &field.attrs, detail })
    }

    fn is_nested(self) -> bool {
        self.detail != Detail::Shape && !self.attrs.has("scale")
    }

    /// Whether `rename` may stand on a type without a column. With `expand` it always has a use, as a prefix.
    pub fn needs_rename_check(self) -> bool {
        self.is_nested() && self.attrs.has("rename") && !self.attrs.has("expand")
    }

    /// What the type must implement.
    pub fn bound(self) -> TokenStream {
        if self.attrs.has("scale") { quote!(__sink::Unscaled) } else { self.detail.trait_path() }
    }
}

impl Describer<'_> {
    pub fn is_generic(&self, value: Value<'_>) -> bool {
        has_parameter(value.ty, self.generics)
    }

    pub fn ty(&self, value: Value<'_>) -> TokenStream {
        with_static_lifetimes(value.ty, self.generics)
    }

    /// A `Shape`.
    pub fn shape(&self, value: Value<'_>) -> TokenStream {
        let (ty, bound, attrs) = (self.ty(value), value.bound(), value.attrs);
        let mut shape = match attrs.scale {
            Some(scale) => quote!(<#ty as #bound>::SHAPE.scale(#scale)),
            None if value.is_nested() => quote!(<#ty as #bound>::NESTED.0),
            None => quote!(<#ty as #bound>::SHAPE),
        };
        shape.extend(attrs.precision.map(|precision| quote!(.precision(#precision))));
        for (name, call) in [("as", "declared"), ("low_cardinality", "low_cardinality"), ("expand", "expanded")] {
            if attrs.has(name) {
                let call = Ident::new(call, proc_macro2::Span::call_site());
                shape.extend(quote!(.#call()));
            }
        }
        shape.extend(value.needs_rename_check().then(|| quote!(.renamed())));
        if attrs.has("nullable") {
            shape.extend(if value.is_nested() { quote!(.nullable_if(true)) } else { quote!(.nullable_column()) });
        }
        shape
    }

    /// A `&[Member]`.
    pub fn members(&self, value: Value<'_>) -> TokenStream {
        let (ty, bound) = (self.ty(value), value.bound());
        if value.is_nested() { quote!(<#ty as #bound>::NESTED.1) } else { quote!(&[]) }
    }

    /// The `Shape` of a field's value, with all that the field adds to it.
    pub fn field_shape(&self, field: &Field<'_>, value: Option<Value<'_>>) -> TokenStream {
        let Some(value) = value else { return quote!(__sink::Shape::OPAQUE) };
        let mut shape = self.shape(value);
        if field.place == Place::Flattened {
            shape.extend(quote!(.flattened()));
        }
        let own_type = &field.original.ty;
        if field.optional || field.has_default || field.attrs.has("as") && is_unknown(own_type, self.generics) {
            shape.extend(quote!(.nullable_if(true)));
        } else if field.attrs.has("as") {
            let own_type = with_static_lifetimes(own_type, self.generics);
            shape.extend(quote!(.nullable_if({
                use __sink::NotOptional as _;
                <__sink::OptionProbe<#own_type>>::OPTIONAL
            })));
        }
        shape
    }

    /// A `Member`.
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
        let role = match field.place {
            Place::Keyed if field.is_nested() => quote!(Expand),
            Place::Keyed => return member,
            Place::Flattened | Place::Whole => quote!(Flatten),
            Place::Content => quote!(Content),
        };
        let members = value.map_or_else(|| quote!(&[]), |value| self.members(value));
        quote!(#member.nest(__sink::Role::#role, #members))
    }

    fn variant(&self, variant: &Variant<'_>) -> TokenStream {
        let Variant { name, aliases, fields, .. } = variant;
        let shape = if fields.is_some() { quote!(STRUCT) } else { quote!(OPAQUE) };
        let fields = fields.iter().flatten().map(|field| self.field(field));
        quote! {
            __sink::Member::new(#name, __sink::Shape::#shape)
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
            Body::Declared | Body::Opaque => (quote!(OPAQUE), Vec::new()),
        };
        (quote!(__sink::Shape::#shape), quote!(&[#(#members),*]))
    }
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
