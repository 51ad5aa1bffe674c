//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::path::Path;

/// Returns the password on the first line that matches. Like libpq, it ignores a file that others
/// may read.
pub(super) fn look_up(file: &Path, wanted: [&str; 4]) -> Option<String> {
    if !is_private(file) {
        return None;
    }
    let text = std::fs::read_to_string(file).ok()?;
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .find_map(|line| password_on(line, wanted))
}

pub(super) fn is_private(file: &Path) -> bool {
    #[cfg(unix)]
    return file
        .metadata()
        .is_ok_and(|found| std::os::unix::fs::MetadataExt::mode(&found) & 0o077 == 0);
    #[cfg(not(unix))]
    file.exists()
}

fn password_on(line: &str, wanted: [&str; 4]) -> Option<String> {
    let mut rest = line;
    for value in wanted {
        let is_wildcard = rest.starts_with("*:");
        let (field, after) = split_field(rest);
        if !is_wildcard && field != value {
            return None;
        }
        rest = after?;
    }
    Some(split_field(rest).0)
}

/// Returns the text up to the first colon that is not escaped, and what follows that colon.
fn split_field(text: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        match letter {
            ':' => return (field, Some(letters.as_str())),
            '\\' => field.push(letters.next().unwrap_or('\\')),
            _ => field.push(letter),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_and_escapes_are_undone() {
        let wanted = ["::1", "5432", "shop", "me"];
        assert_eq!(
            password_on(r"\:\:1:*:shop:me:a\:b\\c", wanted).unwrap(),
            r"a:b\c"
        );
        for other in [r"\*:*:*:*:secret", "*:5433:*:*:secret", "*:*:*:me", ""] {
            assert_eq!(password_on(other, wanted), None, "{other}");
        }
    }
}
