//! Reads numbers as people write them: with either decimal mark, in groups, or with a currency.

use crate::readings::Readings;

const CURRENCY_SIGNS: &[char] = &[
    '$', '€', '£', '¥', '₹', '₩', '₽', '₺', '₪', '₫', '₴', '฿', '₱',
];
/// Only these words are dropped, since another one beside a number may be a unit that scales it.
const CURRENCY_WORDS: &[&str] = &[
    "US$", "R$", "A$", "C$", "USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD", "AUD", "NZD",
    "SEK", "NOK", "DKK", "PLN", "CZK", "HUF", "BRL", "MXN", "ZAR", "SGD", "HKD", "KRW", "TRY",
    "Fr.", "kr.", "kr", "zł", "Kč",
];
/// These separate thousands under either decimal mark.
const GROUP_MARKS: &[char] = &[' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
const MINUS_SIGNS: &[char] = &['-', '−', '–'];

/// Reads a number, first with a decimal point and second with a decimal comma. Each reading is
/// spelled as JSON, without needless zeros.
pub(crate) fn read(text: &str) -> Option<Readings<String>> {
    let (is_negative, digits) = split_sign(text.trim())?;
    let sign = if is_negative { "-" } else { "" };
    let signed = |number: String| format!("{sign}{number}");
    let with_point = read_unsigned(digits, '.', ',').map(signed);
    let with_comma = read_unsigned(digits, ',', '.').map(signed);

    // Those who write `$` or `£` first never mean a fraction by `1,234`.
    let has_dollars_or_pounds = text
        .trim()
        .trim_start_matches(['-', '('])
        .starts_with(['$', '£']);
    if with_point.is_some() && digits.contains(',') && has_dollars_or_pounds {
        return Readings::of(with_point, None);
    }
    Readings::of(with_point, with_comma)
}

/// Returns whether a number is negative, and its text without the sign and the currency.
fn split_sign(text: &str) -> Option<(bool, &str)> {
    // The currency may stand inside the sign or outside it.
    let mut outer = without_currency(text);

    // In `1.200,-` and `12.--`, the dash stands for no cents and is no minus sign.
    let without_dashes = outer.trim_end_matches(MINUS_SIGNS);
    if without_dashes.ends_with(['.', ',']) {
        outer = without_dashes;
    }

    let in_brackets = outer
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'));
    let negated = in_brackets
        .or_else(|| outer.strip_prefix(MINUS_SIGNS))
        .or_else(|| outer.strip_suffix(MINUS_SIGNS));

    let unsigned = negated.or_else(|| outer.strip_prefix('+')).unwrap_or(outer);
    let digits = without_currency(unsigned.trim());
    if digits.is_empty() {
        return None;
    }
    Some((negated.is_some(), digits))
}

fn without_currency(text: &str) -> &str {
    if text.starts_with(is_digit) && text.ends_with(is_digit) {
        return text;
    }
    for word in CURRENCY_WORDS {
        if let Some(rest) = text.strip_prefix(word).or_else(|| text.strip_suffix(word)) {
            return rest.trim();
        }
    }
    let rest = text
        .strip_prefix(CURRENCY_SIGNS)
        .or_else(|| text.strip_suffix(CURRENCY_SIGNS));
    rest.unwrap_or(text).trim()
}

fn read_unsigned(text: &str, decimal_mark: char, group_mark: char) -> Option<String> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, Some(exponent.parse::<i16>().ok()?)),
        None => (text, None),
    };
    let (whole, fraction) = mantissa.split_once(decimal_mark).unwrap_or((mantissa, ""));
    if !fraction.chars().all(is_digit) || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    if exponent.is_some() && !whole.chars().all(is_digit) {
        return None;
    }

    let whole = ungrouped(whole, group_mark)?;
    let mut number = whole.trim_start_matches('0').to_owned();
    if number.is_empty() {
        number.push('0');
    }
    let fraction = fraction.trim_end_matches('0');
    if !fraction.is_empty() {
        number += &format!(".{fraction}");
    }
    if let Some(exponent) = exponent {
        number += &format!("e{exponent}");
    }
    Some(number)
}

/// Returns the digits of a whole number, provided that any groups are those of thousands.
fn ungrouped(text: &str, group_mark: char) -> Option<String> {
    let Some(mark) = text.chars().find(|character| !is_digit(*character)) else {
        return Some(text.to_owned());
    };
    if mark != group_mark && !GROUP_MARKS.contains(&mark) {
        return None;
    }

    let groups: Vec<_> = text.split(mark).collect();
    let [first, middle @ .., last] = groups.as_slice() else {
        return None;
    };
    let all_have = |length: usize| middle.iter().all(|group| group.len() == length);
    let is_indian = mark == ',' && first.len() <= 2 && all_have(2);
    let is_well_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && (all_have(3) || is_indian)
        && last.len() == 3;

    let digits = groups.concat();
    (is_well_grouped && digits.chars().all(is_digit)).then_some(digits)
}

fn is_digit(character: char) -> bool {
    character.is_ascii_digit()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::readings::Evidence;

    fn certain(text: &str) -> Option<String> {
        Evidence::default().choose(read(text)?).ok()
    }

    #[test]
    fn a_number_is_read_as_people_write_it() {
        let examples = [
            ("007", "7"),
            ("+12.50", "12.5"),
            (",5", "0.5"),
            ("0,125", "0.125"),
            ("1.234,56 €", "1234.56"),
            ("$1,234", "1234"),
            ("-$1,234.00", "-1234"),
            ("($5.25)", "-5.25"),
            ("CHF 1'234.50", "1234.5"),
            ("1\u{a0}234,5", "1234.5"),
            ("12,34,567", "1234567"),
            ("5,5-", "-5.5"),
            ("1.200,- €", "1200"),
            ("Fr. 12.--", "12"),
            ("-$1,234", "-1234"),
            ("1,5E+03", "1.5e3"),
        ];
        for (text, expected) in examples {
            assert_eq!(certain(text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn other_text_is_no_number() {
        for text in [
            "", "-", "$", ".", "1,23,4", "1.2.3", "12 34", "5k", "5 kg", "NaN", "1e", "--1",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn any_amount_reads_back_under_its_own_convention() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let thousands = random.u32(1..1000);
            let rest = random.u32(0..1000);
            let fraction = random.u32(1..10);
            let expected = format!("{thousands}{rest:03}.{fraction}");

            let english = format!("{thousands},{rest:03}.{fraction}0");
            let german = format!("{thousands}.{rest:03},{fraction}00");

            assert_eq!(read(&english), Some(Readings::OnlyFirst(expected.clone())));
            assert_eq!(read(&german), Some(Readings::OnlySecond(expected)));
            assert_eq!(certain(&format!("{thousands},{rest:03}")), None);
        }
    }
}
