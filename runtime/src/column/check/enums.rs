//! The steps of the [walk](super::structure) that lead through an enum, and what an unknown variant reads as.

use super::structure::{MissingKeys, Walk, Within};
use super::value::is_one_of;
use crate::column::flat_column::FlatColumn;
use crate::column::node::{Content, children};
use crate::column::scalar::JsonValue;
use crate::model::shape::Form;
use crate::model::ty::{ColumnType, Container, Scalar};
use crate::sql::condition::{FALSE, TRUE, all, any, unless};
use crate::sql::writer::{list, literal};

/// A variant's node, and its name with its aliases.
type Variant = (usize, &'static [&'static str]);

impl Walk<'_> {
    /// Whether the row has a variant without the column, or a variant from which the column can read.
    pub(super) fn tagged_enum(&mut self, index: usize, within: &Within) -> String {
        let nodes = self.nodes;
        let Some((ty, form @ (Form::Tag(_, known) | Form::Variant(known) | Form::FlattenedVariant(known)))) =
            nodes[index].column
        else {
            return FALSE.to_owned();
        };
        let (with_column, without_column): (Vec<Variant>, Vec<Variant>) =
            children(nodes, index).zip(known.iter().copied()).partition(|(child, _)| self.leads_to_column(*child));
        let name = JsonValue { path: self.path(index), ty: ColumnType { low_cardinality: false, ..ty } }.sql(form);
        let is_among = |variants: &[Variant]| is_one_of(&name, &Vec::from_iter(variants.iter().map(|it| it.1)));
        let takes_any_name = nodes[index].other.is_some() && self.row.missing_keys == MissingKeys::AsInSerde;
        let lacks_column = if nodes[index].declared || takes_any_name {
            // The enum in `as` need not list every variant, and `#[serde(other)]` stands for all that are not listed.
            all([self.leaf(index), format!("NOT {}", is_among(&with_column))])
        } else {
            is_among(&without_column)
        };
        let readable = with_column.into_iter().map(|variant| self.tagged_variant(index, variant, within));
        any([lacks_column].into_iter().chain(readable))
    }

    /// Whether the row has this variant of the enum, and the column can read from the variant.
    fn tagged_variant(&mut self, of_enum: usize, (index, names): Variant, within: &Within) -> String {
        // An externally tagged variant has no tag to test. Its key is part of the path.
        let has_tag = self.nodes[index].tag.map_or(TRUE.to_owned(), |(tag, _)| {
            is_one_of(&format!("JSONExtract({}, {}, 'String')", self.path(of_enum).arguments(), literal(tag)), &[names])
        });
        let is_readable = self.value(index, &within.only_if(&has_tag));
        all([has_tag, is_readable])
    }

    /// Serde takes the first variant that can read the row. The keys tell which variants could.
    pub(super) fn untagged_enum(&mut self, index: usize, within: &Within) -> String {
        any(children(self.nodes, index).map(|variant| match self.leads_to_column(variant) {
            true => self.value(variant, &within.only_if(&self.has_required_keys(variant))),
            false => self.is_untagged_without_column(variant),
        }))
    }

    /// Whether the row has this untagged variant, in which the column is rightly NULL.
    fn is_untagged_without_column(&self, variant: usize) -> String {
        let node = &self.nodes[variant];
        let has_no_fields = node.end == variant + 1 && matches!(node.content, Content::Fields);
        if has_no_fields {
            return format!("JSONExtractRaw({}) IN ('null', '{{}}')", self.path(variant).arguments());
        }
        // An old row of the column's own variant may have these keys too, and lack the column's key.
        let may_lack_key = unless(self.row.missing_keys == MissingKeys::AsInSerde, self.if_left_out(true));
        all([self.is_blank, &any([&all(self.required_keys(variant)), self.row.has_known_keys]), &may_lack_key])
    }

    /// Whether the row lacks a flattened enum that it may lack.
    pub(super) fn is_absent_enum(&self, index: usize, within: &Within) -> String {
        let (node, path) = (&self.nodes[index], self.path(index));
        let is_absent = match node.column.filter(|_| node.key.is_none() && node.container() == Container::None) {
            Some((_, Form::Tag(tag, _))) => format!("NOT JSONHas({}, {})", path.arguments(), literal(tag)),
            Some((_, form @ Form::FlattenedVariant(_))) => {
                format!("{} = ''", JsonValue { path, ty: ColumnType::new(Scalar::String) }.sql(form))
            }
            _ => return FALSE.to_owned(),
        };
        let may_be_absent = match self.row.missing_keys {
            MissingKeys::AsInSerde if !node.needs_key => unless(within.is_optional, self.row.has_known_keys),
            _ => self.if_left_out(within.is_optional),
        };
        all([is_absent, format!("{} = 'Object'", path.json_type()), may_be_absent])
    }
}

/// For the column of an enum with `#[serde(other)]`, the SQL for the variant that serde reads for the name `v`.
pub(super) fn name_or_other(column: &FlatColumn) -> Option<String> {
    let mut each = column.nodes().map(|node| match node.column? {
        (_, Form::Tag(_, known) | Form::Variant(known)) => Some((known, node.other?)),
        _ => None,
    });
    let (known, other) = each.next()?.filter(|first| each.all(|next| next == Some(*first)))?;
    let names = list(known.iter().map(|names| literal(names[0])));
    Some(format!("if(isNull(v) OR has([{names}], v), v, {})", literal(other)))
}
