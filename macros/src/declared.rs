//! `#[sink(types(Id = String))]`, which stands for `as` on each field of that type.

use proc_macro2::{Ident, Span};
use quote::ToTokens;
use serde_derive_internals::{Ctxt, ungroup};
use syn::{GenericArgument, PathArguments, Type};

use crate::generics::{COLLECTIONS, WRAPPERS};
use crate::model::{Field, Input};

/// Gives `as` to each field that has one of the types, also inside an `Option`, a pointer or a collection.
pub fn apply(cx: &Ctxt, input: &mut Input<'_>) {
    let types = &input.attrs.types;
    let mut is_used = vec![false; types.len()];
    for field in input.fields_mut() {
        let (mut ty, mut found) = (field.original.ty.clone(), Vec::new());
        replace(&mut ty, types, &mut found);
        found.iter().for_each(|&index| is_used[index] = true);
        if !found.is_empty() && is_plain(field) {
            field.attrs.given.push(Ident::new("as", Span::call_site()));
            field.attrs.as_type = Some(ty);
        }
    }
    for ((ty, _), _) in types.iter().zip(is_used).filter(|(_, is_used)| !is_used) {
        cx.error_spanned_by(ty, "no field has this type: spell it as the fields do, or remove it");
    }
}

/// Whether the field's own type decides its column.
fn is_plain(field: &Field<'_>) -> bool {
    !field.skipped && !field.has_serialize_with && !field.attrs.has("as")
}

/// Adds the index of each of `types` that it replaces to `found`.
fn replace(ty: &mut Type, types: &[(Type, Type)], found: &mut Vec<usize>) {
    let spelling = |ty: &Type| ungroup(ty).to_token_stream().to_string();
    if let Some(index) = types.iter().position(|(known, _)| spelling(known) == spelling(ty)) {
        found.push(index);
        return ty.clone_from(&types[index].1);
    }
    let inner = match ty {
        Type::Group(group) => Some(&mut *group.elem),
        Type::Reference(reference) => Some(&mut *reference.elem),
        Type::Slice(slice) => Some(&mut *slice.elem),
        Type::Array(array) => Some(&mut *array.elem),
        Type::Path(path) => path.path.segments.last_mut().and_then(|last| {
            let name = last.ident.to_string();
            let PathArguments::AngleBracketed(arguments) = &mut last.arguments else { return None };
            let is_known = WRAPPERS.iter().chain(&COLLECTIONS).any(|known| *known == name);
            // A map's keys are text in any case.
            match arguments.args.iter_mut().nth(name.ends_with("Map").into()).filter(|_| is_known)? {
                GenericArgument::Type(inner) => Some(inner),
                _ => None,
            }
        }),
        _ => None,
    };
    inner.into_iter().for_each(|inner| replace(inner, types, found));
}
