//! Finding the next page in `Link` headers, as RFC 8288 writes them.

use reqwest::header::{HeaderMap, LINK};

/// Returns the target of the first link whose relation is `next`.
pub(super) fn next_link(headers: &HeaderMap) -> Option<String> {
    for header in headers.get_all(LINK) {
        let header = String::from_utf8_lossy(header.as_bytes());
        let mut rest = &*header;

        // A target may hold commas and semicolons, so it is cut out before its parameters are split.
        while let Some((_, link)) = rest.split_once('<') {
            let Some((target, after_target)) = link.split_once('>') else { break };
            let (parameters, later_links) = split_outside_quotes(after_target, ',');
            if is_next(parameters) {
                return Some(target.trim().to_owned());
            }
            rest = later_links;
        }
    }
    None
}

fn is_next(mut parameters: &str) -> bool {
    while !parameters.is_empty() {
        let (parameter, rest) = split_outside_quotes(parameters, ';');
        if let Some((name, value)) = parameter.split_once('=')
            && name.trim().eq_ignore_ascii_case("rel")
        {
            let mut relations = value.trim().trim_matches(['"', '\'']).split_whitespace();
            return relations.any(|relation| relation.eq_ignore_ascii_case("next"));
        }
        parameters = rest;
    }
    false
}

/// Splits at the first separator that is not in a quoted string.
fn split_outside_quotes(text: &str, separator: char) -> (&str, &str) {
    let mut is_quoted = false;
    let mut is_escaped = false;

    for (at, character) in text.char_indices() {
        if is_escaped {
            is_escaped = false;
        } else if character == '\\' {
            is_escaped = is_quoted;
        } else if character == '"' {
            is_quoted = !is_quoted;
        } else if character == separator && !is_quoted {
            return (&text[..at], &text[at + separator.len_utf8()..]);
        }
    }
    (text, "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_link_is_found_among_others() {
        for (lines, next) in [
            (&[r#"</1>; rel="prev", </3>; rel="next", </9>; rel="last""#][..], Some("/3")),
            (&["</1>; rel=prev", "</3>;REL=Next"], Some("/3")),
            (&[r#"</3?ids=1,2;x>; rel="last next""#], Some("/3?ids=1,2;x")),
            (&[r#"</1>; title="a, </2>; rel=next \" b"; rel=prev, </3>; rel=next"#], Some("/3")),
            (&[r#"</1>; rel="next-archive""#], None),
            (&["<unclosed; rel=next"], None),
        ] {
            let mut headers = HeaderMap::new();
            for line in lines {
                headers.append(LINK, line.parse().unwrap());
            }
            assert_eq!(next_link(&headers).as_deref(), next, "{lines:?}");
        }
    }
}
