//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::path::Path;

/// What a line of the file must match.
#[derive(Clone, Copy)]
pub(super) struct Login<'a> {
    pub(super) host: &'a str,
    pub(super) port: &'a str,
    pub(super) database: &'a str,
    pub(super) user: &'a str,
}

/// Returns the password on the first line that matches. Like libpq, it ignores a file that others
/// may read.
pub(super) fn look_up(file: &Path, login: Login<'_>) -> Option<String> {
    if !is_private(file) {
        return None;
    }
    let text = std::fs::read_to_string(file).ok()?;
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .find_map(|line| password_on(line, login))
}

/// Returns whether a file exists, and only its owner may use it.
#[cfg(unix)]
pub(super) fn is_private(file: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;

    file.metadata().is_ok_and(|found| found.mode() & 0o077 == 0)
}

/// Returns whether a file exists. libpq checks permissions only on Unix.
#[cfg(not(unix))]
pub(super) fn is_private(file: &Path) -> bool {
    file.exists()
}

fn password_on(line: &str, login: Login<'_>) -> Option<String> {
    let mut rest = line;
    for wanted in [login.host, login.port, login.database, login.user] {
        let is_wildcard = rest.starts_with("*:");
        let (field, after) = split_field(rest);
        if !is_wildcard && field != wanted {
            return None;
        }
        rest = after?;
    }

    let (password, _) = split_field(rest);
    Some(password)
}

/// Returns the text up to the first colon that is not escaped, and what follows that colon.
fn split_field(text: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_and_escapes_are_undone() {
        let login = Login {
            host: "::1",
            port: "5432",
            database: "shop",
            user: "me",
        };

        let password = password_on(r"\:\:1:*:shop:me:a\:b\\c", login);
        assert_eq!(password.unwrap(), r"a:b\c");
        for other in [r"\*:*:*:*:secret", "*:5433:*:*:secret", "*:*:*:me", ""] {
            assert_eq!(password_on(other, login), None, "{other}");
        }
    }
}
