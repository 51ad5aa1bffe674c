//! Finds the next page in `Link` headers, as RFC 8288 writes them.

use reqwest::header::{HeaderMap, LINK};

/// A header speaks of a next page, but its address cannot be told.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct MalformedLink;

/// Returns the target of the first link whose relation is `next`.
pub(super) fn next_link(headers: &HeaderMap) -> Result<Option<String>, MalformedLink> {
    let mut has_malformed_next = false;

    for header in headers.get_all(LINK) {
        let header = String::from_utf8_lossy(header.as_bytes());
        let mut rest = header.trim();

        while !rest.is_empty() {
            // A target may hold commas and semicolons, so it is cut out before its parameters are
            // split.
            let (target, after_target) = split_target(rest);
            let (parameters, later_links) = split_outside_quotes(after_target, ',');
            rest = later_links.trim();

            let unparsed = match target {
                Some(target) if is_next(parameters) => return Ok(Some(target.trim().to_owned())),
                // Where a comma is missing, another link stands among the parameters.
                Some(_) => {
                    let (_, stray_link) = split_outside_quotes(parameters, '<');
                    stray_link
                }
                None => parameters,
            };
            if mentions_next(unparsed) {
                has_malformed_next = true;
            }
        }
    }
    if has_malformed_next {
        Err(MalformedLink)
    } else {
        Ok(None)
    }
}

/// Returns the address in angle brackets that the text starts with, if there is one, and the rest.
fn split_target(text: &str) -> (Option<&str>, &str) {
    if let Some(link) = text.strip_prefix('<')
        && let Some(end) = link.find(['<', '>'])
        && let Some(rest) = link[end..].strip_prefix('>')
    {
        return (Some(&link[..end]), rest);
    }
    (None, text)
}

/// Returns whether a text that could not be parsed looks as if it had the relation `next`.
fn mentions_next(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    text.rsplit_once("rel")
        .is_some_and(|(_, relation)| relation.contains("next"))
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
pub(super) fn split_outside_quotes(text: &str, separator: char) -> (&str, &str) {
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
            (
                &[r#"</1>; rel="prev", </3>; rel="next", </9>; rel="last""#][..],
                Some("/3"),
            ),
            (&["</1>; rel=prev", "</3>;REL=Next"], Some("/3")),
            (
                &[r#"</3?ids=1,2;x>; rel="last next""#],
                Some("/3?ids=1,2;x"),
            ),
            (
                &[r#"</1>; title="a, </2>; rel=next \" b"; rel=prev, </3>; rel=next"#],
                Some("/3"),
            ),
            (&[r#"</1>; rel="next-archive""#], None),
            (&["/1; rel=prev, </3>; rel=next"], Some("/3")),
            (&["/next; rel=prev"], None),
        ] {
            let mut headers = HeaderMap::new();
            for line in lines {
                headers.append(LINK, line.parse().unwrap());
            }
            assert_eq!(next_link(&headers).unwrap().as_deref(), next, "{lines:?}");
        }
    }
}
