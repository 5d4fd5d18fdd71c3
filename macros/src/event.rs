//! What `SinkEvent` emits: each event's names, and a description of its fields.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};

use crate::member::{Describer, own_reader};
use crate::model::{Body, Input, Tagging, Variant};

pub struct Items {
    /// The helper type `__Events`, which implements `Root` for the events. The event type cannot implement `Root` for
    /// them itself, because it may be a state too.
    pub root: TokenStream,
    /// The members of the `SinkEvent` implementation.
    pub members: TokenStream,
}

/// The variants that are events, and those with `nested`.
pub type Variants<'a> = [&'a [Variant<'a>]; 2];

pub fn items(
    input: &Input<'_>,
    describe: &Describer<'_>,
    [variants, nested]: Variants<'_>,
    capacity: &TokenStream,
    rows: &TokenStream,
) -> Items {
    let descriptions = variants.iter().map(|variant| description(input, describe, variant));
    let reader = own_reader(input.is_converted);
    let root = quote! {
        struct __Events;

        impl __sink::Root for __Events {
            const ROOT: &'static __sink::Member =
                &__sink::Member::new("", __sink::Shape::EVENTS #reader).nest(__sink::Role::Flatten, &[#(#descriptions),*]);
        }
    };

    let (ident, count) = (input.item.ident.to_string(), variants.len());
    let events = variants.iter().map(|variant| event(input, variant));
    let types = Vec::from_iter(nested.iter().filter_map(Variant::content_type).map(|ty| describe.mention(ty)));
    let types = Vec::from_iter(types.iter().map(|ty| quote!(<#ty as __crate::SinkEvent>::__TYPE)));
    let nested_events = nested.iter().zip(&types).map(|(variant @ Variant { name, aliases, .. }, ty)| {
        let tagging = tagging(input, variant);
        quote!(__sink::NestedEvents { variant: &[#name #(, #aliases)*], tagging: #tagging, ty: #ty })
    });
    let all = [variants, nested];
    let name = for_each_variant(input, all, &quote!(event_name), |variant| variant.event_name(), Clone::clone);
    let revision =
        for_each_variant(input, all, &quote!(event_revision), |variant| variant.attrs.revision.unwrap_or(1), |_| 1);
    let members = quote! {
        fn event_name(&self) -> &'static ::core::primitive::str { #name }
        fn event_revision(&self) -> ::core::primitive::u32 { #revision }
        const __TYPE: &'static __sink::EventType = &__sink::EventType {
            id: ::core::concat!(::core::module_path!(), "::", #ident, ":", ::core::line!()),
            events: &[#(#events),*],
            members: <__Events as __sink::Root>::ROOT.members(),
            layout: <#capacity as __sink::Columns<__Events>>::LAYOUT,
            nested: &[#(#nested_events),*],
            view_count: #count + #rows #(+ #types.view_count)*,
        };
    };
    Items { root, members }
}

/// The `Member` expression that describes an event. Its key is the last part of the name of the event's view.
fn description(input: &Input<'_>, describe: &Describer<'_>, variant: &Variant<'_>) -> TokenStream {
    let view = view_name(variant);
    let Some(fields) = &variant.fields else { return quote!(__sink::Member::new(#view, __sink::Shape::OPAQUE)) };
    let tag = if let Tagging::Internal(tag) = tagging(input, variant) { Some(tag) } else { None };
    let tag = tag.map(|tag| quote!(__sink::Member::new(#tag, __sink::Shape::OPAQUE).says_if_secret()));
    let fields = fields.iter().map(|field| describe.field(field)).chain(tag);
    let reader = own_reader(variant.has_own_reader);
    quote!(__sink::Member::new(#view, __sink::Shape::STRUCT #reader).nest(__sink::Role::Variant, &[#(#fields),*]))
}

/// The `Event` expression, with the event's names and tagging.
fn event(input: &Input<'_>, variant: &Variant<'_>) -> TokenStream {
    let tagging = tagging(input, variant);
    let Variant { name, aliases, is_unit, .. } = variant;
    let event_name = variant.event_name();
    let old_names = aliases.iter().filter(|alias| **alias != event_name);
    let is_other = input.other.as_ref() == Some(name);
    quote! {
        __sink::Event {
            names: &[#event_name #(, #old_names)*],
            variant: &[#name #(, #aliases)*],
            tagging: #tagging,
            is_other: #is_other,
            is_unit: #is_unit,
        }
    }
}

fn tagging<'a>(input: &'a Input<'_>, variant: &Variant<'_>) -> &'a Tagging {
    match &input.body {
        Body::Enum { tagging, .. } | Body::Event(_, tagging) if !variant.is_untagged => tagging,
        _ => &Tagging::Untagged,
    }
}

/// An expression that gives the value for the variant of `self`. For a variant that serde skips, only the name is
/// known, so `of_unwritten` gives its value. For a nested variant, the inner event's `method` does.
fn for_each_variant<T: ToTokens + Default>(
    input: &Input<'_>,
    [variants, nested]: Variants<'_>,
    method: &TokenStream,
    of_variant: impl Fn(&Variant<'_>) -> T,
    of_unwritten: impl Fn(&String) -> T,
) -> TokenStream {
    if variants.is_empty() && nested.is_empty() || matches!(input.body, Body::Event(..)) {
        return variants.first().map(of_variant).unwrap_or_default().into_token_stream();
    }
    let written = variants.iter().map(|variant| (variant.ident, of_variant(variant)));
    let unwritten = input.unwritten.iter().map(|(ident, name)| (*ident, of_unwritten(name)));
    let arms = written.chain(unwritten).map(|(ident, value)| quote!(Self::#ident { .. } => #value));
    let nested = nested.iter().map(|variant| variant.ident);
    quote!(match self { #(#arms,)* #(Self::#nested(inner) => __crate::SinkEvent::#method(inner),)* })
}

/// The last part of the name of the event's view.
pub fn view_name(variant: &Variant<'_>) -> String {
    snake_case(&variant.attrs.view.as_ref().map_or_else(|| variant.event_name(), syn::LitStr::value))
}

/// `OrderPaid` gives `order_paid` and `HTTPError` gives `http_error`. Each character outside `A-Za-z0-9`
/// gives `_`. This is a stored format, as it names views.
fn snake_case(name: &str) -> String {
    let chars = Vec::from_iter(name.chars());
    let mut snake = String::new();
    for (at, c) in chars.iter().enumerate() {
        let before = chars[..at].last().filter(|before| before.is_ascii_alphanumeric());
        let is_before_lower = chars.get(at + 1).is_some_and(char::is_ascii_lowercase);
        if c.is_ascii_uppercase() && before.is_some_and(|before| !before.is_ascii_uppercase() || is_before_lower) {
            snake.push('_');
        }
        snake.push(if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' });
    }
    snake
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_become_snake_case() {
        let names = ["OrderPaid", "HTTPError", "V2Paid", "ORDER_PAID", "order.Paid", "orderPaid", "Größe"];
        let expected = ["order_paid", "http_error", "v2_paid", "order_paid", "order_paid", "order_paid", "gr__e"];
        assert_eq!(names.map(super::snake_case), expected);
    }
}
