//! The normal form of a text label, by which a respelled label is matched to a category.

use unicode_normalization::UnicodeNormalization;

/// Removes differences in Unicode composition, case, spacing and trailing periods, and between
/// integer and float ends of an interval. Bytes that are not UTF-8 are returned unchanged.
pub(super) fn normalize_label(label: &[u8]) -> Vec<u8> {
    let Ok(label) = str::from_utf8(label) else { return label.to_vec() };
    let folded = if label.is_ascii() {
        label.to_ascii_lowercase()
    } else {
        caseless::default_case_fold_str(&label.nfkc().collect::<String>())
    };
    // The four separator control characters are whitespace to Python, but not to Unicode.
    let is_space = |c: char| c.is_whitespace() || ('\x1c'..='\x1f').contains(&c);
    let words: Vec<_> = folded.split(is_space).filter(|word| !word.is_empty()).collect();
    normalize_interval(words.join(" ").trim_end_matches('.')).into_bytes()
}

/// Converts "(1.0, 2.0]" to "(1, 2]".
fn normalize_interval(label: &str) -> String {
    fn strip_zero_fraction(number: &str) -> &str {
        let stripped = number.trim_end_matches('0');
        stripped.strip_suffix('.').filter(|_| stripped.len() < number.len()).unwrap_or(number)
    }
    let Some(ends) = label.strip_suffix([')', ']']) else { return label.into() };
    let bracket = &label[ends.len()..];
    match ends.rsplit_once(',') {
        Some((lower, upper)) if !upper.is_empty() => {
            format!("{},{}{bracket}", strip_zero_fraction(lower), strip_zero_fraction(upper))
        }
        _ => format!("{}{bracket}", strip_zero_fraction(ends)),
    }
}
