//! The implementations and their `const` checks. The input is valid, so nothing here can fail.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};

use crate::event;
use crate::generics::{make_static, mentions};
use crate::member::{Describer, Detail, Value, reading};
use crate::model::{Body, Derive, Field, Input, Place, Tagging};
use crate::system_columns::MAX_COLUMNS;

pub fn expand(input: &Input<'_>) -> TokenStream {
    let describe = Describer::new(input.item, input.derive != Derive::State || input.attrs.has("comments"));
    let items = match input.derive {
        Derive::State => state(input, &describe),
        Derive::Field => field_type(input, &describe),
        Derive::Event => event_type(input, &describe),
    };
    let checks = attribute_checks(input, &describe);
    scope(input, &quote!(#items #checks))
}

/// The errors, and a stub implementation, so that each use of the type does not add another error.
pub fn fallback(input: &Input<'_>, errors: &syn::Error) -> TokenStream {
    let items = match input.derive {
        Derive::State => {
            let root = quote!(__sink::Member::new("", __sink::Shape::STRUCT));
            let name = input.item.ident.to_string();
            let items = quote! {
                const AGGREGATE_TYPE: &'static __crate::AggregateType = &__sink::aggregate_type("", #name);
                type Layout = __sink::Capacity<1, 0>;
            };
            state_impls(input, &[quote!(for<'__sink> Self: __sink::Serialize)], &root, &items)
        }
        Derive::Field => field_impls(input, |_| (Vec::new(), quote!(__sink::Shape::STRUCT), quote!(&[]))),
        Derive::Event => {
            let items = event::items(
                input,
                &Describer::new(input.item, false),
                [&[], &[]],
                &quote!(__sink::Capacity<1, 0>),
                &quote!(0),
            );
            let implementation = implement(
                input,
                &quote!(__crate::SinkEvent),
                &[quote!(for<'__sink> Self: __sink::Serialize)],
                &items.members,
            );
            let root = items.root;
            quote!(#root #implementation)
        }
    };
    let mut tokens = errors.to_compile_error();
    tokens.extend(scope(input, &items));
    tokens
}

fn scope(input: &Input<'_>, items: &TokenStream) -> TokenStream {
    let krate = input.attrs.krate.as_ref().map_or_else(|| quote!(::clickhouse_sink), ToTokens::to_token_stream);
    let attrs = input.item.attrs.iter().map(ToTokens::to_token_stream).collect();
    let allow = mentions(attrs, &|word| word == "deprecated").then(|| quote!(#[allow(deprecated)]));
    quote! {
        #allow
        const _: () = {
            use #krate::{self as __crate, __private as __sink};
            #items
        };
    }
}

fn state(input: &Input<'_>, describe: &Describer<'_>) -> TokenStream {
    let attrs = input.attrs;
    let declared = declared(input, Detail::Variants);
    let (shape, members) = match declared {
        Some(value) => (describe.shape(value), describe.members(value)),
        None => describe.body(&input.body),
    };
    let (rename, reading) = (attrs.rename.iter(), reading(input));
    let root = quote! {
        __sink::Member::new("variant", #shape #reading) #(.rename(#rename))* .nest(__sink::Role::Flatten, #members)
    };

    let (context, aggregate) = (&attrs.context, &attrs.aggregate);
    let revision = attrs.revision.iter();
    let flags =
        [("STORED", attrs.has("stored")), ("STORED_ALL", attrs.stores_all), ("COMMENTS", attrs.has("comments"))];
    let flags = flags.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| Ident::new(name, Span::call_site()));
    let capacity = capacity(input, describe);
    let views = views(input, describe);
    let (omitted, is_fold) = (omitted(input), is_fold(input));
    let items = quote! {
        const AGGREGATE_TYPE: &'static __crate::AggregateType = &__sink::aggregate_type(#context, #aggregate);
        #(const REVISION: ::core::primitive::u32 = #revision;)*
        #(const #flags: ::core::primitive::bool = true;)*
        #views
        #is_fold
        type Layout = #capacity;
        #omitted
    };

    let mut bounds = bounds(input.fields().filter_map(Value::of), describe, false);
    if !input.item.generics.params.is_empty() {
        bounds.push(quote!(Self: __sink::Serialize));
    }
    let mut tokens = state_impls(input, &bounds, &root, &items);
    tokens.extend(state_checks(input));
    tokens
}

/// The constant that says whether the state is a `Fold`. With a type parameter, asking could fail on its lifetime.
fn is_fold(input: &Input<'_>) -> Option<TokenStream> {
    let (ident, generics) = (&input.item.ident, &input.item.generics);
    let arguments = make_static(generics.split_for_impl().1.to_token_stream());
    generics.type_params().next().is_none().then(|| {
        quote! {
            const __IS_FOLD: ::core::primitive::bool = {
                use __sink::NoFold as _;
                <__sink::FoldProbe<#ident #arguments>>::IS_FOLD
            };
        }
    })
}

fn state_impls(input: &Input<'_>, bounds: &[TokenStream], root: &TokenStream, items: &TokenStream) -> TokenStream {
    let root = implement(input, &quote!(__sink::Root), bounds, &quote!(const ROOT: &'static __sink::Member = &#root;));
    let state = implement(input, &quote!(__crate::ClickHouseSink), bounds, items);
    quote!(#root #state)
}

/// The sizes of the layout's arrays: a node for each member, and one more for each enum's tag.
fn capacity(input: &Input<'_>, describe: &Describer<'_>) -> TokenStream {
    // Each event may need a second node, for its own tag.
    let variants = input.variants().len() * if input.derive == Derive::Event { 2 } else { 1 };
    let own = 2 + variants + input.fields().map(|field| 1 + usize::from(field.is_nested())).sum::<usize>();
    let nested = input.fields().filter(|field| field.is_nested()).filter_map(|field| {
        let prefix = if field.place == Place::Keyed { field.column_name().len() + 1 } else { 0 };
        Some((Value::of(field)?, prefix))
    });
    let (members, prefixes): (Vec<_>, Vec<_>) = nested
        .chain(declared(input, Detail::Variants).map(|value| (value, 0)))
        .map(|(value, prefix)| (describe.members(value), prefix))
        .unzip();
    if members.is_empty() {
        return quote!(__sink::Capacity<#own, 0>);
    }
    quote!(__sink::Capacity<{ #own #(+ __sink::count_nodes(#members))* }, { #(__sink::count_bytes(#members, #prefixes))+* }>)
}

/// The constants that list the views, for a state that may have more views than the flat view. That includes every
/// state with a nested type, because the derive cannot see whether that type has `rows`.
fn views(input: &Input<'_>, describe: &Describer<'_>) -> Option<TokenStream> {
    let (has_history, has_timeline) = (input.attrs.has("history_views"), input.attrs.has("timeline"));
    let has_nested = input.fields().any(Field::is_nested) || matches!(input.body, Body::Declared);
    if !has_history && !has_timeline && !has_nested && input.attrs.events.is_empty() {
        return None;
    }
    let types = input.attrs.events.iter().map(|ty| describe.mention(ty));
    let types = Vec::from_iter(types.map(|ty| quote!(<#ty as __crate::SinkEvent>::__TYPE)));
    let (kinds, rows) = (1 + 2 * usize::from(has_history) + usize::from(has_timeline), count_rows(input, describe));
    Some(quote! {
        const __HISTORY_VIEWS: ::core::primitive::bool = #has_history;
        const __TIMELINE: ::core::primitive::bool = #has_timeline;
        const __EVENT_TYPES: &'static [&'static __sink::EventType] = &[#(#types),*];
        const __VIEWS: &'static [__crate::View] =
            __sink::ViewList::<Self, { #kinds * (1 + #rows) #(+ #types.view_count)* }>::ALL;
    })
}

/// How many `rows` fields the type has, at any depth.
fn count_rows(input: &Input<'_>, describe: &Describer<'_>) -> TokenStream {
    let own = input.fields().filter(|field| field.attrs.has("rows")).count();
    let nested = input.fields().filter(|field| field.is_nested()).filter_map(Value::of);
    let members = nested.chain(declared(input, Detail::Variants)).map(|value| describe.members(value));
    quote!(#own #(+ __sink::count_rows(#members))*)
}

fn event_type(input: &Input<'_>, describe: &Describer<'_>) -> TokenStream {
    let (variants, capacity) = (input.variants(), capacity(input, describe));
    let event::Items { root, members } =
        event::items(input, describe, [variants, &input.nested], &capacity, &count_rows(input, describe));
    let implementation = implement(input, &quote!(__crate::SinkEvent), &[], &members);
    let tree = quote!(<#capacity as __sink::Columns<__Events>>::TREE);
    let mut checks = check(&input.item.ident, "check_tree", &quote!(&#tree, ::core::option::Option::None));
    for (index, variant) in variants.iter().enumerate() {
        // `valid` has already refused clashes between fields that are not nested.
        if variant.fields.iter().flatten().any(Field::is_nested) {
            checks.extend(check(variant.ident, "check_tree", &quote!(&#tree, ::core::option::Option::Some(#index))));
        }
    }
    quote!(#root #implementation #checks)
}

fn omitted(Input { body, serde_name, .. }: &Input<'_>) -> Option<TokenStream> {
    let omit = |fields: &[Field<'_>], tag: Option<&String>, depth: u8| {
        let omitted = fields.iter().filter(|field| field.attrs.has("omit"));
        let (keys, idents): (Vec<_>, Vec<_>) = omitted.map(|field| (&field.key, field.ident())).unzip();
        let others = fields.iter().filter(|field| field.is_always_written()).map(|field| &field.key).chain(tag);
        (!keys.is_empty()).then(|| {
            quote! {
                __sink::Omit {
                    serde_name: #serde_name,
                    depth: #depth,
                    keys: &[#(#keys),*],
                    idents: &[#(#idents),*],
                    other_keys: &[#(#others),*],
                }
            }
        })
    };
    let all = quote!(<Self as __crate::ClickHouseSink>::__OMITS);
    let (omits, current) = match body {
        Body::Struct { fields, tag } => (vec![omit(fields, tag.as_ref(), 0)?], quote!(&#all[0])),
        Body::Enum { tagging, variants } => {
            let depth = u8::from(matches!(tagging, Tagging::External | Tagging::Adjacent(..)));
            let tag = if let Tagging::Internal(tag) = tagging { Some(tag) } else { None };
            let (idents, omits): (Vec<_>, Vec<_>) = variants
                .iter()
                .filter_map(|variant| Some((variant.ident, omit(variant.fields.as_ref()?, tag, depth)?)))
                .unzip();
            idents.first()?;
            let index = 0..idents.len();
            (omits, quote!(match self { #(Self::#idents { .. } => &#all[#index],)* _ => __sink::Omit::NOTHING }))
        }
        _ => return None,
    };
    Some(quote! {
        const __OMITS: &'static [__sink::Omit] = &[#(#omits),*];
        fn __omitted(&self) -> &'static __sink::Omit { #current }
    })
}

/// The compile-time checks of a state. Associated consts are evaluated lazily, so a check that must fail in
/// `cargo check` goes in a free `const`. A generic state gets no such checks: it is checked when it is built for a
/// concrete type.
fn state_checks(input: &Input<'_>) -> TokenStream {
    let (ident, generics) = (&input.item.ident, &input.item.generics);
    if generics.params.len() > generics.lifetimes().count() {
        return TokenStream::new();
    }
    let arguments = make_static(generics.split_for_impl().1.to_token_stream());
    let state = quote!(#ident #arguments);
    let tree = quote!(<<#state as __crate::ClickHouseSink>::Layout as __sink::Columns<#state>>::TREE);

    let nested: Vec<(usize, TokenStream)> = match &input.body {
        Body::Enum { variants, .. } => {
            variants.iter().map(|variant| variant.ident.to_token_stream()).enumerate().collect()
        }
        _ => input
            .fields()
            .enumerate()
            .filter(|(_, field)| field.is_nested())
            .map(|(i, field)| (i, field.tokens()))
            .collect(),
    };
    let mut checks = TokenStream::new();
    if !nested.is_empty() || matches!(input.body, Body::Declared) || input.fields().count() > MAX_COLUMNS {
        checks.extend(check(ident, "check_tree", &quote!(&#tree, ::core::option::Option::None)));
    }
    for (index, member) in nested {
        checks.extend(check(&member, "check_tree", &quote!(&#tree, ::core::option::Option::Some(#index))));
    }
    let state = quote!(<#state as __crate::ClickHouseSink>);
    // `rows` inside a nested type is checked when `VIEWS` is built, so that other states pay nothing for it.
    let has_rows = input.fields().any(|field| field.attrs.has("rows"));
    if has_rows || !input.attrs.events.is_empty() || input.attrs.has("timeline") {
        checks.extend(check(ident, "check_views", &quote!(#state::__VIEWS)));
    }
    if !input.attrs.events.is_empty() && input.fields().any(|field| field.attrs.has("omit")) {
        checks.extend(check(ident, "check_secrets", &quote!(#state::__OMITS, #state::__EVENT_TYPES)));
    }
    if let Some(pin) = &input.attrs.fingerprint {
        checks.extend(check(pin, "check_pin", &quote!(#state::VIEWS_FINGERPRINT, #pin, #state::__VIEWS)));
    }
    checks
}

fn field_type(input: &Input<'_>, describe: &Describer<'_>) -> TokenStream {
    if let Body::Content(field, tagging) = &input.body
        && let Some(value) = Value::of(field).map(|value| Value { detail: Detail::Shape, ..value })
    {
        let shape = describe.field_shape(field, Some(value));
        return field_impls(input, |_| {
            (bounds([value], describe, false), quote!(#shape.content_of(#tagging)), quote!(&[]))
        });
    }
    let wrapped = if let Body::Wrapper(field) = &input.body { Some(&**field) } else { None };
    if let Some(inner) = wrapped.map_or_else(|| declared(input, Detail::Shape), Value::of) {
        return field_impls(input, |detail| {
            let value = Value { detail, ..inner };
            let shape = wrapped.map_or_else(|| describe.shape(value), |field| describe.field_shape(field, Some(value)));
            (bounds([value], describe, detail != Detail::Shape), shape, describe.members(value))
        });
    }

    let is_enum = matches!(input.body, Body::Enum { .. });
    let (mut shape, members) = describe.body(if wrapped.is_some() { &Body::Opaque } else { &input.body });
    shape.extend(input.attrs.has("nullable").then(|| quote!(.nullable_if(true))));
    let own_shape = quote!(<Self as __crate::SinkField>::SHAPE);
    // An enum's column is its variant's name, so the enum's shape needs no bound on its fields.
    let bounds = bounds(input.fields().filter_map(Value::of), describe, is_enum);
    field_impls(input, |detail| match detail {
        Detail::Shape => (Vec::new(), shape.clone(), quote!()),
        Detail::Fields if is_enum => (Vec::new(), own_shape.clone(), quote!(&[])),
        Detail::Fields => (bounds.clone(), own_shape.clone(), quote!(<Self as __sink::Members<true>>::NESTED.1)),
        Detail::Variants => (bounds.clone(), own_shape.clone(), members.clone()),
    })
}

/// One implementation for each `Detail`. `describe` gives the implementation's bounds, shape and members.
fn field_impls(
    input: &Input<'_>,
    describe: impl Fn(Detail) -> (Vec<TokenStream>, TokenStream, TokenStream),
) -> TokenStream {
    let one = |detail: Detail| {
        let (bounds, mut shape, members) = describe(detail);
        shape.extend(reading(input));
        let constant = match detail {
            Detail::Shape => quote!(const SHAPE: __sink::Shape = #shape;),
            _ => quote!(const NESTED: (__sink::Shape, &'static [__sink::Member]) = (#shape, #members);),
        };
        implement(input, &detail.trait_path(), &bounds, &constant)
    };
    [Detail::Shape, Detail::Fields, Detail::Variants].map(one).into_iter().collect()
}

/// The compile-time checks that attributes fit their types. Only an attribute that can fail to fit gets a check.
fn attribute_checks(input: &Input<'_>, describe: &Describer<'_>) -> TokenStream {
    let may_be_invalid = |value: &Value<'_>| {
        ["nullable", "low_cardinality", "scale", "truncate", "precision", "expand", "column", "rows"]
            .iter()
            .any(|name| value.attrs.has(name))
            || value.needs_rename_check()
            || matches!(input.body, Body::Content(..))
    };
    let is_state = input.derive == Derive::State;
    let mut checks = TokenStream::new();
    for field in input.fields() {
        if let Some(function) = &field.secret {
            let ours = quote!(__crate::secret::<(), __sink::AnySerializer>);
            checks.extend(check(function, "check_secret", &quote!(#ours, #function)));
        }
        let shallow =
            |value| if field.place == Place::Whole { Value { detail: Detail::Shape, ..value } } else { value };
        let value = Value::of(field).map(shallow);
        if let Some(value) = value
            .filter(|value| may_be_invalid(value) || input.derive != Derive::Field && field.place == Place::Flattened)
            && !describe.is_generic(value)
        {
            let shape = describe.shape(value);
            let flattened = (field.place == Place::Flattened).then(|| quote!(.flattened()));
            let content =
                if let Body::Content(_, tagging) = &input.body { quote!(.content_of(#tagging)) } else { quote!() };
            checks.extend(check(&field.original.ty, "check_shape", &quote!(#shape #flattened #content)));
        }
    }
    if let Some(value) = declared(input, if is_state { Detail::Variants } else { Detail::Shape })
        .filter(|value| is_state || may_be_invalid(value) && !describe.is_generic(*value))
    {
        let shape = describe.shape(value);
        let expanded = is_state.then(|| quote!(.whole_state()));
        checks.extend(check(value.ty, "check_shape", &quote!(#shape #expanded)));
    }
    checks
}

/// The type that `as` on the container names.
fn declared<'a>(input: &Input<'a>, detail: Detail) -> Option<Value<'a>> {
    let ty = input.attrs.as_type.as_ref().filter(|_| matches!(input.body, Body::Declared))?;
    Some(Value { ty, collection: input.attrs.has("column").then_some(ty), attrs: input.attrs, detail })
}

/// A `where` bound for each type that mentions a generic parameter or, if `lazy`, for every type. An unmet `for<..>`
/// bound only disables the implementation, so it is an error only where that implementation is used.
fn bounds<'a>(values: impl IntoIterator<Item = Value<'a>>, describe: &Describer<'_>, lazy: bool) -> Vec<TokenStream> {
    let bound = |value: Value<'_>| {
        let (ty, bound) = (describe.ty(value), value.bound());
        let collection = value.collection.map(|collection| describe.mention(collection)).into_iter();
        if describe.is_generic(value) {
            Some(quote!(#(#collection: __sink::Collection,)* #ty: #bound))
        } else {
            lazy.then(|| quote!(#(for<'__sink> #collection: __sink::Collection,)* for<'__sink> #ty: #bound))
        }
    };
    values.into_iter().filter_map(bound).collect()
}

fn implement(input: &Input<'_>, name: &TokenStream, bounds: &[TokenStream], items: &TokenStream) -> TokenStream {
    let ident = &input.item.ident;
    let (parameters, arguments, clause) = input.item.generics.split_for_impl();
    let own = clause.iter().flat_map(|clause| &clause.predicates);
    quote! {
        #[automatically_derived]
        impl #parameters #name for #ident #arguments where #(#own,)* #(#bounds,)* {
            #items
        }
    }
}

/// A free `const` that calls one of the runtime's checks, and whose failure points at `culprit`.
fn check(culprit: &dyn ToTokens, function: &str, arguments: &TokenStream) -> TokenStream {
    let spans: Vec<_> = culprit.to_token_stream().into_iter().map(|token| token.span()).collect();
    let [first, last] = [spans.first(), spans.last()].map(|span| span.copied().unwrap_or_else(Span::call_site));
    let function = Ident::new(function, first);
    let (function, arguments) = (quote_spanned!(first=> __sink::#function), quote_spanned!(last=> (#arguments)));
    quote!(const _: () = #function #arguments;)
}
