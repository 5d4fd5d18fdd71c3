//! Whether a decimal's column would cut digits off.

use crate::column::expression;
use crate::column::flat_column::FlatColumn;
use crate::model::shape::Form;
use crate::model::ty::{ColumnType, Container, Scalar};
use crate::sql::writer::render;

/// The condition for the JSON text `json`. It is `None` for any other column, and for one with `truncate`.
pub(super) fn has_digits_past_scale(column: &FlatColumn, json: &str) -> Option<String> {
    let Scalar::Decimal(scale) = column.ty.scalar else { return None };
    if column.nodes().any(|node| node.truncates || !matches!(node.column, Some((_, Form::Plain)))) {
        return None;
    }
    // As a plain `String`, the text shares its parse with the value. Of several variants' texts, all but one are NULL.
    let ty = ColumnType { scalar: Scalar::String, nullable: column.nodes().count() > 1, ..column.ty };
    let text = render(|out| expression::write(out, ty, &column.source, json));
    Some(match ty.container {
        Container::None => is_too_fine(&text, scale),
        Container::Array => format!("arrayExists(d -> {}, {text})", is_too_fine("d", scale)),
        Container::Map => format!("arrayExists(d -> {}, mapValues({text}))", is_too_fine("d", scale)),
    })
}

/// Most texts are too short to have digits past the scale, and have no exponent.
pub(super) fn may_be_too_fine(text: &str, scale: u8) -> String {
    format!(
        "position({text}, '.') BETWEEN 1 AND length({text}) - {} OR positionCaseInsensitive({text}, 'e') > 0",
        scale + 1
    )
}

/// Whether the last digit other than zero is past the scale.
fn is_too_fine(text: &str, scale: u8) -> String {
    let may_be = may_be_too_fine(text, scale);
    // The sign and the digits up to that last digit, less those before the point, less the exponent.
    let place = format!(
        "length(extract(replaceOne({text}, '.', ''), '^[^eE]*[1-9]')) - length(extract({text}, '^[^.eE]*')) \
         - toInt32OrZero(extract({text}, '[eE](.*)'))"
    );
    format!("ifNull(({may_be}) AND match({text}, '^[^eE]*[1-9]') AND {place} > {scale}, 0)")
}
