//! The two forms of a libpq connection string: a URL, and `key=value` pairs.
//!
//! A mistake can put a part of the password anywhere, so no error quotes a value.

use percent_encoding::percent_decode_str;

use super::known_options::is_known;

const FORMS: &str = "it is not of the form `postgres://USER:PASSWORD@HOST:5432/DATABASE` \
    or `host=HOST user=USER …`";

/// Options as names and values.
pub(super) type Pairs = Vec<(String, String)>;

/// Returns the options in the order in which they are written.
pub(super) fn parse(text: &str) -> Result<Pairs, String> {
    for scheme in ["postgres://", "postgresql://"] {
        if let Some(rest) = text.strip_prefix(scheme) {
            return parse_url(rest);
        }
    }
    parse_pairs(text)
}

fn parse_url(text: &str) -> Result<Pairs, String> {
    let (credentials, rest) = split_credentials(text)?;
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));

    let mut hosts = Vec::new();
    let mut ports = Vec::new();
    for server in servers.split(',') {
        let (host, port) = split_port(server)?;
        hosts.push(host);
        ports.push(port);
    }
    let hosts = hosts.join(",");
    let ports = ports.join(",");

    let mut pairs = Vec::new();
    for (key, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ] {
        if !value.is_empty() {
            pairs.push((key.to_owned(), decode(value)?));
        }
    }
    pairs.extend(parse_query(query)?);
    Ok(pairs)
}

/// Parses what follows the `?` of a URL.
fn parse_query(query: &str) -> Result<Pairs, String> {
    let mut pairs = Vec::new();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        // This is JDBC's spelling, which libpq accepts too.
        let parameter = if parameter == "ssl=true" {
            "sslmode=require"
        } else {
            parameter
        };
        let (key, value) = parameter
            .split_once('=')
            .ok_or("each option after its `?` needs a `=` and a value")?;
        pairs.push((decode(key)?, decode(value)?));
    }
    Ok(pairs)
}

/// Splits a URL at the `@` that ends its user and password. A password may have an unescaped `/` or
/// `?` in it.
fn split_credentials(text: &str) -> Result<(&str, &str), String> {
    let before_query = strip_query(text);
    let Some((credentials, after)) = before_query.split_once('@') else {
        return Ok(("", text));
    };

    // With a `/` before it, the `@` may as well be in the database's name.
    if let Some((start, _)) = credentials.split_once('/') {
        match start.rsplit_once(':') {
            None => return Ok(("", text)),
            Some((_, port)) if port.parse::<u16>().is_ok() => {
                let message =
                    "write a `/` in the password as `%2F`, and an `@` after the host as `%40`";
                return Err(message.to_owned());
            }
            Some(_) => {}
        }
    }
    if after.contains('@') {
        return Err("write an `@` in the user or password as `%40`".to_owned());
    }
    Ok((credentials, &text[credentials.len() + 1..]))
}

/// Returns a URL without its query, which starts at the first `?` that a known option follows.
fn strip_query(url: &str) -> &str {
    for (index, _) in url.match_indices('?') {
        if let Some((key, _)) = url[index + 1..].split_once('=')
            && is_known(key)
        {
            return &url[..index];
        }
    }
    url
}

/// Splits `HOST:PORT`, where the port may be missing and the host may be in brackets.
fn split_port(server: &str) -> Result<(&str, &str), String> {
    let Some(bracketed) = server.strip_prefix('[') else {
        return Ok(server.split_once(':').unwrap_or((server, "")));
    };
    match bracketed.split_once(']') {
        Some((host, "")) => Ok((host, "")),
        Some((host, rest)) if rest.starts_with(':') => Ok((host, &rest[1..])),
        _ => Err("write an IPv6 address as `[::1]:5432`".to_owned()),
    }
}

fn decode(text: &str) -> Result<String, String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) => Ok(decoded.into_owned()),
        Err(_) => Err("its percent-encoding is not valid UTF-8; write a `%` as `%25`".to_owned()),
    }
}

fn parse_pairs(text: &str) -> Result<Pairs, String> {
    let mut pairs = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let (key, after) = rest.split_once('=').ok_or(FORMS)?;
        let key = key.trim_end();
        let is_word = key
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_word {
            return Err(FORMS.to_owned());
        }

        let (value, after) = split_value(after.trim_start())?;
        pairs.push((key.to_owned(), value));
        rest = after.trim_start();
    }
    Ok(pairs)
}

/// Reads a value that ends at a space or is in single quotes. A backslash escapes the next
/// character.
fn split_value(text: &str) -> Result<(String, &str), String> {
    let is_quoted = text.starts_with('\'');
    let mut characters = text.strip_prefix('\'').unwrap_or(text).chars();

    let mut value = String::new();
    loop {
        match characters.next() {
            None if is_quoted => return Err("one of its values has no closing `'`".to_owned()),
            None => break,
            Some('\\') => {
                if let Some(escaped) = characters.next() {
                    value.push(escaped);
                }
            }
            Some('\'') if is_quoted => break,
            Some(character) if !is_quoted && character.is_ascii_whitespace() => break,
            Some(character) => value.push(character),
        }
    }
    Ok((value, characters.as_str()))
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

    use super::*;

    fn parse_and_join(text: &str) -> String {
        let pairs: Vec<_> = parse(text)
            .unwrap()
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        pairs.join("|")
    }

    #[test]
    fn both_forms_are_read_as_libpq_reads_them() {
        for (text, expected) in [
            ("postgres://", ""),
            (
                "postgres://me:a?b/c@db/shop",
                "user=me|password=a?b/c|host=db|dbname=shop",
            ),
            ("postgres://a:1,[::1],[::2]:3/", "host=a,::1,::2|port=1,,3"),
            (
                "postgresql://%2Frun%2Fpg/shop?ssl=true",
                "host=/run/pg|dbname=shop|sslmode=require",
            ),
            (
                "postgres://db:1/shop?user=me@corp&options=-c%20a=b",
                "host=db|port=1|dbname=shop|user=me@corp|options=-c a=b",
            ),
            ("postgres://db/my@shop", "host=db|dbname=my@shop"),
            (
                r"host = db  password='a \'b\' ://' user=a\ b dbname=''",
                "host=db|password=a 'b' ://|user=a b|dbname=",
            ),
        ] {
            assert_eq!(parse_and_join(text), expected, "{text}");
        }
    }

    #[test]
    fn any_escaped_password_comes_through_and_no_text_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = "a1 é'\\@:/?&=%,[]".chars().collect();
        for _ in 0..2000 {
            let password: String = (0..random.usize(1..12))
                .map(|_| alphabet[random.usize(..alphabet.len())])
                .collect();
            let in_url = format!(
                "postgres://:{}@",
                utf8_percent_encode(&password, NON_ALPHANUMERIC)
            );
            let in_pair = format!(
                "password='{}'",
                password.replace('\\', r"\\").replace('\'', r"\'")
            );

            assert_eq!(parse_and_join(&in_url), format!("password={password}"));
            assert_eq!(parse_and_join(&in_pair), format!("password={password}"));
            _ = parse(&password);
            _ = parse(&format!("postgres://{password}"));
        }
    }
}
