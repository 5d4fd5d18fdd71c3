//! The closure that gives the runtime a field's `#[serde(default)]`, as JSON.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{DeriveInput, Member, Type, parse_quote};

use crate::generics::{has_parameter, looks_like_collection, mentions, with_static_lifetimes};
use crate::model::{Field, Place, SerdeDefault};

/// The closure, for a field whose column reads a bare default where a row lacks the key.
///
/// The closure returns `None` where the default cannot be known. Serde needs `Default` only for `Deserialize`, so the
/// closure must compile without it.
pub fn closure(item: &DeriveInput, field: &Field<'_>) -> Option<TokenStream> {
    let has_no_column = field.skipped || looks_like_collection(field.written_type()) && !field.attrs.reads_elements();
    if has_no_column || field.place != Place::Keyed || field.optional || field.attrs.has("nullable") {
        return None;
    }
    let (ident, arguments) = (&item.ident, item.generics.split_for_impl().1);
    let (owner, member): (Type, _) = match field.default? {
        SerdeDefault::Function => return None,
        SerdeDefault::OfField => (field.original.ty.clone(), None),
        SerdeDefault::OfStruct if is_packed(item) => return Some(unknown()),
        SerdeDefault::OfStruct => (parse_quote!(#ident #arguments), Some(member(field))),
    };
    let member = member.iter();
    let value = quote!(&(*__default) #(.#member)*);
    let json = match &field.serialize_with {
        // The function may need bounds on the type's parameters that only `Serialize` has.
        Some(_) if has_parameter(&field.original.ty, &item.generics) => return Some(unknown()),
        Some(function) => quote!(__sink::default_json(|__serializer| #function(#value, __serializer))),
        None if field.has_serialize_with => return Some(unknown()),
        None => quote!(__sink::JsonProbe(#value).json()),
    };
    let owner = with_static_lifetimes(&owner, &item.generics);
    Some(quote!(|| {
        use __sink::Unimplemented as _;
        let __default = <__sink::DefaultProbe<#owner>>::value()?;
        #json
    }))
}

fn unknown() -> TokenStream {
    quote!(|| ::core::option::Option::None)
}

/// The field's name or index. It has the derive's span, so that a deprecated field gives no warning.
fn member(field: &Field<'_>) -> Member {
    let mut member = field.member.clone();
    if let Member::Named(ident) = &mut member {
        ident.set_span(Span::call_site());
    }
    member
}

/// The fields of a packed struct cannot be borrowed.
fn is_packed(item: &DeriveInput) -> bool {
    let mut reprs = item.attrs.iter().filter(|attr| attr.path().is_ident("repr"));
    reprs.any(|repr| mentions(repr.to_token_stream(), &|word| word == "packed"))
}
