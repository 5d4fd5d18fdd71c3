//! Generic parameters and other names in field types.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{GenericArgument, GenericParam, Generics, PathArguments, Type};

/// The names of the collections that the runtime knows.
pub const COLLECTIONS: [&str; 11] = [
    "Vec",
    "VecDeque",
    "LinkedList",
    "BinaryHeap",
    "BTreeSet",
    "HashSet",
    "BTreeMap",
    "HashMap",
    "IndexSet",
    "IndexMap",
    "SmallVec",
];

/// The names of the common types that serde writes as the value inside them.
pub const WRAPPERS: [&str; 4] = ["Option", "Box", "Rc", "Arc"];

/// Whether `is_wanted` accepts any identifier among the tokens, at any depth.
pub fn mentions(tokens: TokenStream, is_wanted: &dyn Fn(&Ident) -> bool) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => is_wanted(&word),
        TokenTree::Group(group) => mentions(group.stream(), is_wanted),
        TokenTree::Punct(_) | TokenTree::Literal(_) => false,
    })
}

/// Whether the type is `name` or `Self`, or a standard container of that type. Other generic types do not count: an
/// `Id<Self>` contains no `Self`.
pub fn contains_type(ty: &Type, name: &Ident) -> bool {
    const CONTAINERS: [&str; 8] = ["Option", "Box", "Rc", "Arc", "Vec", "VecDeque", "HashMap", "BTreeMap"];
    match serde_derive_internals::ungroup(ty) {
        Type::Reference(reference) => contains_type(&reference.elem, name),
        Type::Slice(slice) => contains_type(&slice.elem, name),
        Type::Array(array) => contains_type(&array.elem, name),
        Type::Tuple(tuple) => tuple.elems.iter().any(|ty| contains_type(ty, name)),
        Type::Path(path) => path.path.segments.last().is_some_and(|last| match &last.arguments {
            PathArguments::AngleBracketed(inner) if CONTAINERS.iter().any(|container| last.ident == container) => inner
                .args
                .iter()
                .any(|argument| matches!(argument, GenericArgument::Type(ty) if contains_type(ty, name))),
            _ => path.path.segments.len() == 1 && (last.ident == *name || last.ident == "Self"),
        }),
        _ => false,
    }
}

/// Whether the type is spelled like a standard collection, perhaps inside an `Option` or a pointer.
pub fn looks_like_collection(ty: &Type) -> bool {
    match serde_derive_internals::ungroup(ty) {
        Type::Reference(reference) => looks_like_collection(&reference.elem),
        Type::Slice(_) | Type::Array(_) => true,
        Type::Path(path) => path.path.segments.last().is_some_and(|last| match &last.arguments {
            PathArguments::AngleBracketed(inner) if WRAPPERS.iter().any(|name| last.ident == name) => {
                matches!(inner.args.first(), Some(GenericArgument::Type(ty)) if looks_like_collection(ty))
            }
            _ => COLLECTIONS.iter().any(|name| last.ident == name),
        }),
        _ => false,
    }
}

/// Whether the type mentions a type or const parameter.
pub fn has_parameter(ty: &Type, generics: &Generics) -> bool {
    !generics.params.is_empty() && mentions(ty.to_token_stream(), &|word| is_parameter(word, generics))
}

/// Whether the type is a type parameter or a parameter's associated type, and so may turn out to be any type.
pub fn is_unknown(ty: &Type, generics: &Generics) -> bool {
    match serde_derive_internals::ungroup(ty) {
        Type::Reference(reference) => is_unknown(&reference.elem, generics),
        Type::Path(path) if path.qself.is_some() => has_parameter(ty, generics),
        Type::Path(path) => path.path.segments.first().is_some_and(|first| is_parameter(&first.ident, generics)),
        _ => false,
    }
}

fn is_parameter(word: &Ident, generics: &Generics) -> bool {
    generics.params.iter().any(|param| match param {
        GenericParam::Type(param) => param.ident == *word,
        GenericParam::Const(param) => param.ident == *word,
        GenericParam::Lifetime(_) => false,
    })
}

/// The type with each lifetime replaced by `'static`, so that a free `const` can name it. Lifetimes do not affect
/// columns. A type that mentions a type or const parameter is returned unchanged.
pub fn with_static_lifetimes(ty: &Type, generics: &Generics) -> TokenStream {
    if generics.lifetimes().next().is_none() || has_parameter(ty, generics) {
        ty.to_token_stream()
    } else {
        make_static(ty.to_token_stream())
    }
}

pub fn make_static(tokens: TokenStream) -> TokenStream {
    let mut in_lifetime = false;
    let replace = |token| {
        let token = match token {
            TokenTree::Ident(name) if in_lifetime => Ident::new("static", name.span()).into(),
            TokenTree::Group(group) => {
                let mut replaced = Group::new(group.delimiter(), make_static(group.stream()));
                replaced.set_span(group.span());
                replaced.into()
            }
            other => other,
        };
        in_lifetime = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '\'');
        token
    };
    tokens.into_iter().map(replace).collect()
}
