//! Decides which parts of a secret are secrets by themselves.
//!
//! A server sees only the path of a webhook's URL, or the token of an `Authorization` header, and
//! may echo just that. But a host, a user's name or a word of a path is also in ordinary results,
//! which hiding it would garble.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

/// A part of a URL that is this long is taken for a token, whatever it looks like.
const TOKEN_LENGTH: usize = 16;
/// A shorter part is not told from a word or a version by its looks.
const MIN_RANDOM_LENGTH: usize = 8;
/// A path that ends in so long a word may be a webhook that somebody named.
const LONG_WORD_LENGTH: usize = 10;

const AUTH_SCHEMES: [&str; 6] = ["bearer", "basic", "token", "bot", "apikey", "key"];
/// The name of a credential ends in one of these.
const CREDENTIAL_NAMES: [&str; 17] = [
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "key",
    "pass",
    "passwd",
    "password",
    "pwd",
    "secret",
    "sessid",
    "session",
    "sessionid",
    "sig",
    "signature",
    "token",
];
/// These stand where no credential is needed, and are common words of results and messages.
const PLACEHOLDERS: [&str; 12] = [
    "admin", "example", "false", "none", "null", "pass", "password", "postgres", "root", "secret",
    "test", "true",
];

/// Returns the secret, and its parts that are credentials.
pub(crate) fn of_secret(secret: &str) -> Vec<String> {
    let mut parts = Parts(vec![secret.to_owned()]);
    parts.scan_secret(secret.trim());
    parts.0
}

/// Returns the credentials before the host and in the query.
pub(crate) fn of_public_address(address: &Url) -> Vec<String> {
    let mut parts = Parts(Vec::new());
    parts.scan_credentials(address);
    parts.0
}

/// Returns whether a header's name or value shows that it holds a credential.
pub(crate) fn is_credential_header(name: &str, value: &str) -> bool {
    is_credential_name(name) || without_auth_scheme(value).is_some() || holds_token(value)
}

/// Says whether a text is a word or a short number, which anybody might write without knowing it as
/// a secret.
pub(crate) fn is_commonplace(text: &str) -> bool {
    let is_word = text.len() < TOKEN_LENGTH
        && text.starts_with(|first: char| first.is_alphabetic())
        && text.chars().skip(1).all(char::is_lowercase);
    let is_short_number =
        text.len() < MIN_RANDOM_LENGTH && text.bytes().all(|byte| byte.is_ascii_digit());
    is_word || is_short_number
}

/// Collects the credentials that are found within one secret.
struct Parts(Vec<String>);

impl Parts {
    /// Recognizes the form of a secret, and collects the credentials in it.
    fn scan_secret(&mut self, secret: &str) {
        if let Ok(document @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(secret) {
            self.scan_document(&document);
        } else if let Ok(address) = Url::parse(secret)
            && address.has_host()
        {
            self.scan_credentials(&address);
            self.scan_path(&address);
        } else if let Some(token) = without_auth_scheme(secret) {
            self.scan_token(token);
            // A scheme may be followed by parameters, as in `Token token=…`.
            if token.trim_end_matches('=').contains('=') {
                self.scan_secret(token);
            }
        } else if let Some((_, rest)) = secret.split_once("://") {
            self.scan_loose_address(rest);
        } else {
            for word in words(secret) {
                self.scan_word(word);
            }
        }
    }

    fn add(&mut self, part: &str) {
        let is_placeholder = PLACEHOLDERS
            .iter()
            .any(|word| word.eq_ignore_ascii_case(part));
        if !is_placeholder {
            self.0.push(part.to_owned());
        }
    }

    /// Reads a key file, such as a service account's.
    fn scan_document(&mut self, document: &Value) {
        match document {
            Value::Array(items) => {
                for item in items {
                    self.scan_document(item);
                }
            }
            Value::Object(map) => {
                for (name, value) in map {
                    match value {
                        Value::String(text) if is_credential_name(name) => {
                            self.add(text);
                            self.scan_secret(text);
                        }
                        other => self.scan_document(other),
                    }
                }
            }
            _ => {}
        }
    }

    fn scan_token(&mut self, token: &str) {
        self.add(token);

        // Basic authentication is `user:password` in base64.
        if let Ok(bytes) = STANDARD.decode(token)
            && let Ok(login) = String::from_utf8(bytes)
            && let Some((user, password)) = login.split_once(':')
        {
            self.scan_login(user, password);
        }
    }

    /// Reads one word of a connection string, a cookie, a header's line or a PEM file.
    fn scan_word(&mut self, word: &str) {
        if let Some((name, value)) = word.trim_end_matches('=').split_once('=') {
            if is_credential_name(name) || holds_token(value) {
                self.add(value.trim_matches(['\'', '"']));
            }
        } else if let Some((user, password)) = word.split_once(':') {
            // The other thing of this shape is a host and its port.
            if !password.is_empty() && password.parse::<u16>().is_err() {
                self.scan_login(user, password);
            }
        } else if is_token(word) {
            self.scan_token(word);
        }
    }

    fn scan_login(&mut self, user: &str, password: &str) {
        if !password.is_empty() {
            self.add(&format!("{user}:{password}"));
        }
        if password != user {
            self.add(password);
        }

        // Some services take the key in the user's place.
        if is_token(user) || (password.is_empty() && looks_random(user)) {
            self.add(user);
        }
    }

    /// Reads what follows the scheme of an address that is no web URL, such as a database's with
    /// several hosts.
    fn scan_loose_address(&mut self, rest: &str) {
        let (before_query, query) = rest.rsplit_once('?').unwrap_or((rest, ""));
        let login_and_hosts = before_query
            .rsplit_once('@')
            .or_else(|| rest.rsplit_once('@'));
        if let Some((login, _)) = login_and_hosts
            && let Some((user, password)) = login.split_once(':')
        {
            self.add(password);
            self.scan_login(&percent_decode(user), &percent_decode(password));
        }

        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            if is_credential_name(&name) {
                self.add(&value);
            }
        }
    }

    /// Collects the credentials before a URL's host and in its query.
    fn scan_credentials(&mut self, address: &Url) {
        self.scan_login(
            &percent_decode(address.username()),
            &percent_decode(address.password().unwrap_or_default()),
        );

        for pair in address.query().unwrap_or_default().split('&') {
            let (name, written) = pair.split_once('=').unwrap_or(("", pair));
            let value = percent_decode(written);
            let may_be_token = is_web(address) && !name.ends_with("version");
            if is_credential_name(name)
                || (may_be_token && (value.len() >= TOKEN_LENGTH || looks_random(&value)))
            {
                self.add(&value);
                // The server reads a `+` as a space, and an encoded one as itself.
                self.add(&percent_decode(&written.replace('+', " ")));
            }
        }
    }

    /// Collects the tokens in the path and the fragment of a URL that is a secret as a whole.
    fn scan_path(&mut self, address: &Url) {
        // A database's path is its name.
        if !is_web(address) {
            return;
        }

        let path = percent_decode(address.path().trim_matches('/'));
        let segments: Vec<_> = path.split('/').collect();
        let last = segments.last().copied().unwrap_or_default();

        for segment in &segments {
            // A number on the way is an id, which results name too.
            let is_id = *segment != last && segment.bytes().all(|byte| byte.is_ascii_digit());
            if segment.len() >= TOKEN_LENGTH && !is_id {
                self.add(segment);
            }
            // Telegram's segment is `botID:TOKEN`.
            if let Some((_, token)) = segment.split_once(':')
                && is_token(token)
            {
                self.add(token);
            }
        }
        if looks_random(last) {
            self.add(last);
        }

        let has_token = segments
            .iter()
            .any(|segment| segment.len() >= TOKEN_LENGTH || looks_random(segment));
        let ends_in_code =
            last.len() >= 6 && last.contains(|character: char| character.is_ascii_digit());
        if has_token || (segments.len() > 1 && (ends_in_code || last.len() >= LONG_WORD_LENGTH)) {
            self.add(&path);
        }

        if let Some(fragment) = address.fragment()
            && is_token(fragment)
        {
            self.add(&percent_decode(fragment));
        }
    }
}

fn percent_decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn is_web(address: &Url) -> bool {
    matches!(address.scheme(), "http" | "https" | "ws" | "wss")
}

fn is_credential_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name == "code" || name == "sid" || CREDENTIAL_NAMES.iter().any(|end| name.ends_with(end))
}

/// Returns what follows the scheme in a value such as `Bearer TOKEN`.
fn without_auth_scheme(text: &str) -> Option<&str> {
    let (scheme, token) = text.split_once(' ')?;
    let is_known = AUTH_SCHEMES
        .iter()
        .any(|known| known.eq_ignore_ascii_case(scheme));
    if is_known { Some(token.trim()) } else { None }
}

/// Tells a token from a name with digits in it, such as a host's.
fn holds_token(text: &str) -> bool {
    text.split(|character: char| !character.is_ascii_alphanumeric())
        .any(is_token)
}

fn is_token(text: &str) -> bool {
    text.len() >= TOKEN_LENGTH && looks_random(text)
}

/// Tells a generated text from words, dates and versions such as `v1alpha1`.
fn looks_random(text: &str) -> bool {
    let count = |is_wanted: fn(&u8) -> bool| text.bytes().filter(is_wanted).count();
    let digits = count(u8::is_ascii_digit);
    let upper = count(u8::is_ascii_uppercase);
    let lower = count(u8::is_ascii_lowercase);

    let is_version = text.starts_with('v') && (text.contains("alpha") || text.contains("beta"));
    let is_mixed = (digits > 0 && upper + lower > 0) || (upper >= 3 && lower > 0);
    text.len() >= MIN_RANDOM_LENGTH && is_mixed && !is_version
}

/// Splits at white space and at the separators of lists, but not inside quotes.
fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut start = 0;
    let mut open_quote = None;

    for (at, character) in text.char_indices() {
        if open_quote == Some(character) {
            open_quote = None;
        } else if open_quote.is_some() {
            continue;
        } else if matches!(character, '\'' | '"') {
            open_quote = Some(character);
        } else if character.is_whitespace() || matches!(character, ';' | '&' | ',') {
            words.push(&text[start..at]);
            start = at + character.len_utf8();
        }
    }
    words.push(&text[start..]);
    words
}
