//! How an HTTP response becomes the result of a call.

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{
    FAILED, IN_DOUBT, SECRET, Service, assert_fails, http_capability, ok, output, project_with,
    raw, reading_from, run, writing_to,
};
use crate::services::header;
use crate::support::Outcome;

// Each of these is the text `[1]`.
const BROTLI: &[u8] = b"\x0b\x01\x80\x5b\x31\x5d\x03";
const DEFLATE: &[u8] = b"\x78\x9c\x8b\x36\x8c\x05\x00\x01\xd3\x00\xea";
const GZIP: &[u8] =
    b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x8b\x36\x8c\x05\x00\xb8\x32\x2f\x4c\x03\x00\x00\x00";
const COMPRESSED: [(&str, &[u8]); 3] = [("br", BROTLI), ("deflate", DEFLATE), ("gzip", GZIP)];

/// 64 MiB of the letter `a`, in Brotli.
const BOMB: &[u8] =
    b"\xcf\xff\xff\x7f\x00\x24\xc2\xe2\xb1\x40\x72\xef\xff\xf9\xff\xff\x0f\x80\x04\x40\x1c\x16\
    \x80\xee\xfd\x3f\xff\xff\xff\x01\x90\x00\x88\xc3\x02\xd0\xbd\xff\xcf\xff\xff\x7f\x00\x12\
    \x00\x71\x58\x00\xba\xf7\xff";

fn encoded(body: impl Into<Vec<u8>>, content_type: &str, encoding: &str) -> ResponseTemplate {
    raw(body, content_type).insert_header("content-encoding", encoding)
}

/// Asserts that a write that gets `response` succeeds with this result.
#[track_caller]
fn assert_result(response: ResponseTemplate, expected: Value) {
    let service = Service::always(response);
    assert_eq!(output(&writing_to(&service, "")), expected);
}

/// Asserts that a read that gets `response` fails with this message.
#[track_caller]
fn assert_unreadable(response: ResponseTemplate, message: &str) {
    let service = Service::always(response);
    assert_fails(&reading_from(&service, ""), message);
}

#[test]
fn a_text_response_becomes_a_string() {
    assert_result(raw("a,b\n1,2\n", "text/csv"), json!("a,b\n1,2\n"));
    assert_result(raw("ok", "text/html"), json!("ok"));
    assert_result(raw("<a/>", "application/atom+xml"), json!("<a/>"));
    assert_result(raw("[1]", "text/markdown"), json!("[1]"));
    assert_result(raw("1.10", "text/plain"), json!("1.10"));
    assert_result(
        raw("{\"a\": 1}\n", "application/x-ndjson"),
        json!("{\"a\": 1}\n"),
    );
    assert_result(raw("a stray \0", "text/plain"), json!("a stray \0"));
}

#[test]
fn a_json_response_is_parsed_even_if_it_is_mislabelled_or_odd() {
    assert_result(
        raw(r#"{"a": 1}"#, "text/plain; charset=utf-8"),
        json!({"a": 1}),
    );
    assert_result(raw("[1]", "text/html"), json!([1]));
    assert_result(raw("7", "Application/Problem+JSON"), json!(7));
    assert_result(raw("\u{feff}{}", "application/json"), json!({}));
    assert_result(encoded("[1]", "application/json", "UTF-8"), json!([1]));
    assert_result(
        raw(r#"["\ud83d", 89470000000123456789]"#, "application/json"),
        json!(["\u{fffd}", "89470000000123456789"]),
    );
}

#[test]
fn a_response_is_decoded_by_its_charset() {
    assert_result(
        raw(
            b"\"M\xFCller \xA4\"",
            r#"application/json; charset="ISO-8859-15""#,
        ),
        json!("Müller €"),
    );
    assert_result(
        raw(b"\x93\xFA\x96\x7B", "text/csv; charset=Shift_JIS"),
        json!("日本"),
    );
    assert_result(
        raw(b"\xFC", "text/csv ; header=absent ; Charset=latin1;"),
        json!("ü"),
    );
    assert_result(raw(b"\xFF\xFEa\0", "text/csv"), json!("a"));
    assert_result(
        raw("Müller", "text/plain; charset=us-ascii"),
        json!("Müller"),
    );
    assert_result(
        raw(b"M\xFCller", "text/plain; charset=latin-1"),
        json!("Müller"),
    );
}

#[test]
fn an_empty_response_becomes_null() {
    let no_content = ResponseTemplate::new(204).insert_header("content-encoding", "gzip");

    assert_result(no_content, Value::Null);
    assert_result(raw("", "application/json"), Value::Null);
    assert_result(encoded("", "text/csv", "gzip"), Value::Null);
}

#[test]
fn the_capability_decides_how_plain_text_is_read() {
    let read = |text: &str, key: &str| {
        let service = Service::always(raw(text, "text/plain"));
        let capability = http_capability("read_only", &service.url(), "") + key;
        output(&project_with(&capability))
    };

    assert_eq!(read("42", "output_schema: {type: integer}"), 42);
    assert_eq!(read("[1]", "output_schema: {type: string}"), "[1]");
    assert_eq!(read("", "output_schema: {type: string}"), "");
    assert_eq!(read("[1]", "output: text"), "[1]");
    assert_eq!(read("42", "output: json"), 42);
}

#[test]
fn a_response_that_cannot_be_decoded_is_an_error() {
    assert_unreadable(
        raw("abc", "text/plain; charset=x-klingon"),
        "unknown charset `x-klingon`",
    );
    assert_unreadable(raw(b"M\xFCller", "text/csv"), "set its `charset`");
    assert_unreadable(
        raw(b"\"M\xFCller\"", "application/json; charset=utf-8"),
        "not valid UTF-8",
    );
    assert_unreadable(
        raw(b"M\xFCller", "text/csv; charset=us-ascii"),
        "not valid US-ASCII",
    );
    assert_unreadable(raw(b"\xFF\xFE\0\0a\0\0\0", "text/plain"), "full of NUL");
    assert_unreadable(raw("a\0,\0b\0", "text/csv"), "full of NUL");
    assert_unreadable(
        raw(b"\x89PNG\0", "image/png"),
        "binary (image/png, 5 bytes)",
    );
    assert_unreadable(
        encoded(b"\x28\xB5\x2F\xFD", "text/csv", "zstd"),
        "compressed as `zstd`",
    );
    assert_unreadable(encoded("not gzip", "text/csv", "gzip"), "was cut off");
    assert_unreadable(encoded(BOMB, "text/csv", "br"), "larger than 16 MiB");
}

#[test]
fn a_binding_can_name_the_charset_that_a_response_omits() {
    let service = Service::always(raw(b"M\xFCller", "text/csv"));
    let project = reading_from(&service, "charset: latin1");

    assert_eq!(output(&project), "Müller");
}

#[test]
fn compressed_responses_are_read() {
    for (encoding, bytes) in COMPRESSED {
        let service = Service::always(encoded(bytes, "application/json", encoding));
        let project = reading_from(&service, "");

        assert_eq!(output(&project), json!([1]), "{encoding}");
    }
}

fn read_compressed(bytes: &[u8], encoding: &str) -> Outcome {
    let service = Service::always(encoded(bytes, "text/csv", encoding));
    let outcome = run(&reading_from(&service, ""));

    let request = &service.received()[0];
    assert_eq!(header(request, "accept-encoding"), "gzip, deflate, br");
    outcome
}

#[test]
fn a_compressed_response_is_read_whole_or_not_at_all() {
    for encoding in ["gzip", "GZIP", "x-gzip", "identity, gzip"] {
        let run = read_compressed(&GZIP.repeat(3), encoding).exits(0).json();
        assert_eq!(run["output"], "[1][1][1]");
    }

    for (encoding, bytes) in COMPRESSED {
        let truncated = &bytes[..bytes.len() - 1];
        let whole_then_truncated = [bytes, truncated].concat();

        read_compressed(truncated, encoding)
            .exits(FAILED)
            .prints("was cut off");
        read_compressed(&whole_then_truncated, encoding)
            .exits(FAILED)
            .prints("was cut off");
    }
}

#[test]
fn result_shapes_the_response() {
    let created = ResponseTemplate::new(201)
        .insert_header("Location", "/7")
        .set_body_json(json!({"data": {"id": 7}}));
    let service = Service::always(created);

    let expression = writing_to(&service, "result: response.body.data.id");
    assert_eq!(output(&expression), 7);

    let keys = indoc! {"
        result:
          status: ${{ response.status }}
          at: ${{ response.headers.location }}
    "};
    let map = writing_to(&service, keys);
    assert_eq!(output(&map), json!({"status": 201, "at": "/7"}));

    let mistaken = writing_to(&service, "result: response.body + 1");
    run(&mistaken)
        .exits(IN_DOUBT)
        .prints("the `result` expression failed");

    let binary_service = Service::always(raw(b"%PDF\xFF", "application/pdf"));
    let status_only = writing_to(&binary_service, "result: response.status");
    assert_eq!(output(&status_only), 200);
}

#[test]
fn result_cannot_disguise_an_echoed_secret() {
    let service = Service::always(ok(json!({"echo": SECRET})));
    let keys = indoc! {"
        headers:
          A: ${{ secrets.SECRET }}
        result: response.body.echo | upper
    "};

    assert_eq!(output(&reading_from(&service, keys)), "[REDACTED]");
}
