//! PostgreSQL's `money`: 64 bits of cents.

use spillway_proto::fault::Reason;
use spillway_proto::v1::{DataType, LogicalType};

use crate::number::Finite;
use crate::numeric::{self, OUT_OF_RANGE, ROUNDED};
use crate::text::{self, is_space, take, take_digits, take_while};
use crate::{Fitted, Refusal};

const PLACES: i64 = 2;
const NOT_MONEY: Refusal = Refusal(Reason::InvalidNumber, "the value is not an amount such as 1234.50 or $1,234.50");

pub(crate) fn is_money(data_type: &DataType) -> bool {
    data_type.logical() == LogicalType::Decimal && data_type.native_base == "money"
}

/// Reads a plain number.
pub(crate) fn write_amount(input: &str, out: &mut Vec<u8>) -> Fitted {
    write(&numeric::finite(input)?, out)
}

/// Reads an amount as it is printed: `-$1,234.50`, `($5)`, `5.00-`.
pub(crate) fn write_printed(input: &str, out: &mut Vec<u8>) -> Fitted {
    let input = text::trim(input);
    let bracketed = input.strip_prefix('(').and_then(|inner| inner.strip_suffix(')'));
    let mut rest = bracketed.unwrap_or(input);
    let before = take_while(&mut rest, |character| matches!(character, '$' | '+' | '-') || is_space(character));
    let whole = take_while(&mut rest, |character| character.is_ascii_digit() || character == ',');
    let fraction = if take(&mut rest, '.') { take_digits(&mut rest) } else { "" };

    let marks = || before.chars().chain(rest.chars()).filter(|&mark| !is_space(mark));
    let signs = marks().filter(|mark| matches!(mark, '+' | '-')).count();
    let well_marked = signs + usize::from(bracketed.is_some()) <= 1
        && marks().filter(|&mark| !matches!(mark, '+' | '-')).all(|mark| mark == '$')
        && marks().count() <= signs + 1;
    // In `12,50` the comma is probably a decimal one, which PostgreSQL would skip.
    let well_grouped = whole.rsplit_once(',').is_none_or(|(first, last)| !first.is_empty() && last.len() == 3);
    if !well_marked || !well_grouped || whole.len() + fraction.len() == 0 {
        return Err(NOT_MONEY);
    }
    let negative = bracketed.is_some() || marks().any(|mark| mark == '-');
    write(&Finite::new(negative, &whole.replace(',', ""), fraction, 0), out)
}

fn write(amount: &Finite<'_>, out: &mut Vec<u8>) -> Fitted {
    amount.scaled(PLACES).and_then(|cents| i64::try_from(cents).ok()).ok_or(OUT_OF_RANGE)?;
    if !amount.is_exact_at(PLACES) {
        return Err(ROUNDED);
    }
    amount.write(PLACES, out);
    Ok(())
}
