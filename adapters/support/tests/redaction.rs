//! Tests the redactor with examples and seeded properties.

#![cfg(test)]

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use fastrand::Rng;
use serde_json::json;
use stipule_support::{REDACTED, Redactor};

const ROUNDS: u64 = 500;

fn redactor_for(secret: &str) -> Redactor {
    let redactor = Redactor::default();
    redactor.add(secret);
    redactor
}

fn random_text(rng: &mut Rng, alphabet: &str, length: usize) -> String {
    let characters: Vec<_> = alphabet.chars().collect();
    (0..length)
        .map(|_| characters[rng.usize(..characters.len())])
        .collect()
}

/// Returns a secret without separators, which therefore has no parts.
fn random_secret(rng: &mut Rng) -> String {
    let length = rng.usize(8..40);
    format!(
        "Z{}Z",
        random_text(rng, "abcdnuxABCDEF0123456789/+%\\\"'<>?#@é€😀", length)
    )
}

#[derive(Clone, Copy)]
enum Encoding {
    Json,
    Percent,
    Html,
}

const ENCODINGS: [Encoding; 3] = [Encoding::Json, Encoding::Percent, Encoding::Html];

/// Escapes what must be escaped, and each other character by chance, as encoders differ in that.
fn escape_randomly(rng: &mut Rng, text: &str, encoding: Encoding) -> String {
    let mut written = String::new();
    for character in text.chars() {
        if !"%\\&".contains(character) && rng.bool() {
            written.push(character);
            continue;
        }

        written += &match encoding {
            Encoding::Json => json_escape(rng, character),
            Encoding::Percent => percent_escape(rng, character),
            Encoding::Html => html_entity(rng, character),
        };
    }
    written
}

fn json_escape(rng: &mut Rng, character: char) -> String {
    let prefers_short_form = rng.bool();
    if prefers_short_form && matches!(character, '/' | '"' | '\\') {
        return format!("\\{character}");
    }

    let mut buffer = [0; 2];
    let units = character.encode_utf16(&mut buffer);
    units.iter().map(|unit| format!("\\u{unit:04x}")).collect()
}

fn percent_escape(rng: &mut Rng, character: char) -> String {
    let bytes = character.to_string().into_bytes();
    let escaped: String = bytes.iter().map(|byte| format!("%{byte:02x}")).collect();
    if rng.bool() {
        escaped.to_uppercase()
    } else {
        escaped
    }
}

fn html_entity(rng: &mut Rng, character: char) -> String {
    let is_hexadecimal = rng.bool();
    let code = u32::from(character);
    match character {
        '&' => "&amp;".to_owned(),
        '<' => "&lt;".to_owned(),
        '"' => "&quot;".to_owned(),
        _ if is_hexadecimal => format!("&#x{code:X};"),
        _ => format!("&#{code};"),
    }
}

#[test]
fn a_secret_is_found_under_any_two_layers_of_escapes_and_nothing_else_changes() {
    for seed in 0..ROUNDS {
        let mut rng = Rng::with_seed(seed);
        let secret = random_secret(&mut rng);
        let mut echo = secret.clone();
        for _ in 0..rng.usize(0..=2) {
            let encoding = ENCODINGS[usize::from(rng.u8(..3))];
            echo = escape_randomly(&mut rng, &echo, encoding);
        }

        let noise = random_text(&mut rng, "%20\\un&amp;#é \n", 30);
        let redacted = redactor_for(&secret).redact(&format!("{noise} {echo} {noise} {echo}"));
        assert_eq!(
            redacted,
            format!("{noise} {REDACTED} {noise} {REDACTED}"),
            "seed {seed}: {secret} as {echo}"
        );
    }
}

#[test]
fn a_secret_is_found_in_base64_at_any_alignment() {
    for seed in 0..ROUNDS {
        let mut rng = Rng::with_seed(seed);
        let secret = random_secret(&mut rng);
        let before = "-".repeat(rng.usize(..70));
        let after = "-".repeat(rng.usize(..4));
        let engine = if rng.bool() { STANDARD } else { URL_SAFE };

        let mut echo = engine.encode(format!("{before}{secret}{after}"));
        if echo.len() > 76 && rng.bool() {
            echo.insert(76, '\n');
        }

        let redacted = redactor_for(&secret).redact(&echo);
        let (start, end) = redacted.split_once(REDACTED).unwrap();
        assert!(
            start.trim().len() <= before.len() * 4 / 3 + 2,
            "seed {seed}: {redacted}"
        );
        assert!(
            end.trim_end_matches('=').len() <= after.len() * 4 / 3 + 3,
            "seed {seed}: {redacted}"
        );
    }
}

#[test]
fn a_stream_gives_what_the_whole_text_gives_however_it_is_cut() {
    for seed in 0..ROUNDS {
        let mut rng = Rng::with_seed(seed);
        let secret = random_secret(&mut rng);
        let redactor = redactor_for(&secret);
        redactor.add("correct horse battery");
        let encoded: String = secret.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let text =
            format!("One {secret}, correct horse battery, correct horse, {encoded} and the end");

        let mut pending = String::new();
        let mut shown = String::new();
        for character in text.chars() {
            pending.push(character);
            if rng.u8(..3) == 0 {
                shown += &redactor.redact_settled(&mut pending);
            }
        }
        shown += &redactor.redact_settled(&mut pending);

        assert_eq!(pending, "end");
        assert_eq!(shown + &pending, redactor.redact(&text), "seed {seed}");
    }
}

#[test]
fn a_malformed_secret_is_hidden_among_malformed_escapes() {
    let prefixes = ["", "https://", "postgres://", "Basic ", "{\"key\":\""];
    for seed in 0..ROUNDS {
        let mut rng = Rng::with_seed(seed);
        let prefix = prefixes[rng.usize(..prefixes.len())];
        let secret = format!("{prefix}{}", random_text(&mut rng, "aZ9:/@?&=%;'\" é", 12));
        let noise = random_text(&mut rng, "\\ud83%C&#x9;é\r\n", 40);

        let redacted = redactor_for(&secret).redact(&format!("{noise}{secret}{noise}"));

        assert!(!redacted.contains(&secret), "seed {seed}");
    }
}

#[test]
fn the_credential_inside_a_secret_is_hidden_by_itself() {
    let basic = format!("Basic {}", STANDARD.encode("ann:swordfish"));
    for (secret, part) in [
        (
            "https://hooks.example.com/services/T0/madeUpHookToken123",
            "services/T0/madeUpHookToken123",
        ),
        (
            "https://hooks.example.com/services/T0/madeUpHookToken123",
            "madeUpHookToken123",
        ),
        (
            "https://hooks.example.com/catch/123456/ab1cd2/",
            "catch/123456/ab1cd2",
        ),
        (
            "https://api.example.com/bot12:madeUpBotToken12345/sendMessage",
            "madeUpBotToken12345",
        ),
        (
            "https://example.com/run?api-version=2024-10-01-preview&sig=ab%2Bcd",
            "ab+cd",
        ),
        ("https://example.com/run?x=madeUp1234", "madeUp1234"),
        ("https://madeUpToken1@example.com/repo", "madeUpToken1"),
        ("postgres://ann:p%40ssword@db.example.com/shop", "p@ssword"),
        (
            "postgres://ann:swordfish@one:5432,two:5432/shop",
            "swordfish",
        ),
        ("postgres:///shop?host=/run&password=swordfish", "swordfish"),
        ("host=db user=ann password='sword fish'", "sword fish"),
        ("Bearer swordfish", "swordfish"),
        ("Token token=swordfish", "swordfish"),
        ("sid=swordfish; theme=dark", "swordfish"),
        ("ann:swordfish", "swordfish"),
        (&basic, "swordfish"),
        (
            r#"{"project": "shop", "private_key": "BEGIN\nmadeUpLineOfAKey0123\nEND"}"#,
            "madeUpLineOfAKey0123",
        ),
    ] {
        assert_eq!(
            redactor_for(secret).redact(&format!("<{part}>")),
            "<[redacted]>",
            "{secret}"
        );
    }
}

#[test]
fn ordinary_words_of_a_secret_stay() {
    let redactor = Redactor::default();
    for secret in [
        "https://hooks.example.com/services/T0/madeUpHookToken123\
         ?format=json&api-version=2024-10-01-preview",
        "https://api.example.com/v1alpha1/orders",
        "postgres://postgres:password@localhost/shop_production_2024?sslmode=verify-full",
        "Bearer madeUpToken",
        "localhost:5432",
        "host=db1.internal.example.com dbname=shop_production_2024 password=swordfish",
        "abc",
    ] {
        redactor.add(secret);
    }
    redactor.add_key("ollama");
    redactor.add_header("anthropic-beta", "prompt-caching-2024-07-31");

    let text = "https://hooks.example.com/services/T0 json 2024-10-01-preview /v1alpha1/orders \
                postgres password db1.internal.example.com localhost 5432 shop_production_2024 \
                verify-full Bearer abc ollama prompt-caching-2024-07-31";
    assert_eq!(redactor.redact(text), text);
}

#[test]
fn overlapping_secrets_go_together() {
    let redactor = redactor_for("first-middle");
    redactor.add("middle-last");
    assert_eq!(redactor.redact("a first-middle-last b"), "a [redacted] b");
    assert_eq!(redactor_for("aaaa").redact(&"a".repeat(100_000)), REDACTED);
}

#[test]
fn a_secret_that_is_added_later_reaches_every_clone() {
    let redactor = redactor_for("12345678");
    let in_use = redactor.clone();
    let value = json!({"fetched-token": [12_345_678, 1234, "a fetched-token"]});
    assert_eq!(
        in_use.redact_value(value.clone()),
        json!({"fetched-token": [REDACTED, 1234, "a fetched-token"]})
    );

    redactor.add("fetched-token");
    assert_eq!(
        in_use.redact_value(value),
        json!({REDACTED: [REDACTED, 1234, "a [redacted]"]})
    );
}

#[test]
fn a_temporary_secret_is_hidden_while_anybody_holds_it() {
    let redactor = Redactor::default();
    let first = redactor.add_temporary("made-up-token");
    let second = redactor.add_temporary("made-up-token");
    let also_permanent = redactor.add_temporary("made-up-key");
    redactor.add("made-up-key");

    drop(first);
    drop(also_permanent);
    assert_eq!(
        redactor.redact("made-up-token made-up-key"),
        "[redacted] [redacted]"
    );

    drop(second);
    assert_eq!(
        redactor.redact("made-up-token made-up-key"),
        "made-up-token [redacted]"
    );
}
