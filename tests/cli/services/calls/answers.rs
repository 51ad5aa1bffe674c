//! What becomes of an HTTP answer, and of a command's output.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{
    FAILED, IN_DOUBT, SECRET, Service, bound_to, header, ok, output, project_with, raw, run,
};

/// The text `[1]` in each coding.
const COMPRESSED: [(&str, &[u8]); 3] = [
    ("br", b"\x0b\x01\x80\x5b\x31\x5d\x03"),
    ("deflate", b"\x78\x9c\x8b\x36\x8c\x05\x00\x01\xd3\x00\xea"),
    ("gzip", b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x8b\x36\x8c\x05\x00\xb8\x32\x2f\x4c\x03\x00\x00\x00"),
];
/// 64 MiB of the letter `a`, in Brotli.
const BOMB: &[u8] =
    b"\xcf\xff\xff\x7f\x00\x24\xc2\xe2\xb1\x40\x72\xef\xff\xf9\xff\xff\x0f\x80\x04\x40\x1c\x16\
    \x80\xee\xfd\x3f\xff\xff\xff\x01\x90\x00\x88\xc3\x02\xd0\xbd\xff\xcf\xff\xff\x7f\x00\x12\
    \x00\x71\x58\x00\xba\xf7\xff";

#[test]
fn a_write_is_done_whatever_text_it_is_answered_with() {
    for (answer, result) in [
        (raw("a,b\n1,2\n", "text/csv"), json!("a,b\n1,2\n")),
        (raw("ok", "text/html"), json!("ok")),
        (raw("<a/>", "application/atom+xml"), json!("<a/>")),
        (raw("[1]", "text/markdown"), json!("[1]")),
        (raw("1.10", "text/plain"), json!("1.10")),
        (
            raw("{\"a\": 1}\n", "application/x-ndjson"),
            json!("{\"a\": 1}\n"),
        ),
        (
            raw("{\"a\": 1}", "text/plain; charset=utf-8"),
            json!({"a": 1}),
        ),
        (raw("[1]", "text/html"), json!([1])),
        (raw("7", "Application/Problem+JSON"), json!(7)),
        (raw("\u{feff}{}", "application/json"), json!({})),
        (
            raw(
                &b"\"M\xFCller \xA4\""[..],
                "application/json; charset=\"ISO-8859-15\"",
            ),
            json!("Müller €"),
        ),
        (
            raw(&b"\x93\xFA\x96\x7B"[..], "text/csv; charset=Shift_JIS"),
            json!("日本"),
        ),
        (
            raw(&b"\xFC"[..], "text/csv ; header=absent ; Charset=latin1;"),
            json!("ü"),
        ),
        (raw(&b"\xFF\xFEa\0"[..], "text/csv"), json!("a")),
        (
            raw(r#"["\ud83d", 89470000000123456789]"#, "application/json"),
            json!(["\u{fffd}", "89470000000123456789"]),
        ),
        (
            raw("Müller", "text/plain; charset=us-ascii"),
            json!("Müller"),
        ),
        (
            raw(&b"M\xFCller"[..], "text/plain; charset=latin-1"),
            json!("Müller"),
        ),
        (raw("a stray \0", "text/plain"), json!("a stray \0")),
        (
            raw("", "text/csv").insert_header("content-encoding", "gzip"),
            Value::Null,
        ),
        (
            raw("[1]", "application/json").insert_header("content-encoding", "UTF-8"),
            json!([1]),
        ),
        (raw("", "application/json"), Value::Null),
        (
            ResponseTemplate::new(204).insert_header("content-encoding", "gzip"),
            Value::Null,
        ),
    ] {
        assert_eq!(
            output(&bound_to(&Service::always(answer), "write", "")),
            result
        );
    }
}

#[test]
fn the_capability_settles_what_plain_text_means() {
    for (text, keys, result) in [
        ("42", "output_schema: {type: integer}", json!(42)),
        ("[1]", "output_schema: {type: string}", json!("[1]")),
        ("", "output_schema: {type: string}", json!("")),
        ("[1]", "output: text", json!("[1]")),
        ("42", "output: json", json!(42)),
    ] {
        let service = Service::always(raw(text, "text/plain"));
        let project = project_with(
            &format!(
                "risk: read_only, http: {{url: '{}'}}, {keys}",
                service.url()
            ),
            "",
        );
        assert_eq!(output(&project), result);
    }
}

#[test]
fn what_cannot_be_decoded_is_an_error() {
    for (answer, complaint) in [
        (
            raw("abc", "text/plain; charset=x-klingon"),
            "unknown charset `x-klingon`",
        ),
        (raw(&b"M\xFCller"[..], "text/csv"), "name its `charset`"),
        (
            raw(&b"\"M\xFCller\""[..], "application/json; charset=utf-8"),
            "not valid UTF-8",
        ),
        (
            raw(&b"M\xFCller"[..], "text/csv; charset=us-ascii"),
            "not valid US-ASCII",
        ),
        (
            raw(&b"\xFF\xFE\0\0a\0\0\0"[..], "text/plain"),
            "full of NUL",
        ),
        (raw("a\0,\0b\0", "text/csv"), "full of NUL"),
        (
            raw(&b"\x89PNG\0"[..], "image/png"),
            "binary (image/png, 5 bytes)",
        ),
        (
            raw(&b"\x28\xB5\x2F\xFD"[..], "text/csv").insert_header("content-encoding", "zstd"),
            "compressed as `zstd`",
        ),
        (
            raw("not gzip", "text/csv").insert_header("content-encoding", "gzip"),
            "broke off",
        ),
        (
            raw(BOMB, "text/csv").insert_header("content-encoding", "br"),
            "larger than 16 MiB",
        ),
    ] {
        run(&bound_to(&Service::always(answer), "read_only", ""))
            .exits(FAILED)
            .tells(complaint);
    }

    let service = Service::always(raw(&b"M\xFCller"[..], "text/csv"));
    assert_eq!(
        output(&bound_to(&service, "read_only", "charset: latin1")),
        "Müller"
    );
}

#[test]
fn compressed_answers_are_read() {
    for (coding, bytes) in COMPRESSED {
        let service = Service::always(
            raw(bytes, "application/json").insert_header("content-encoding", coding),
        );
        assert_eq!(
            output(&bound_to(&service, "read_only", "")),
            json!([1]),
            "{coding}"
        );
    }
}

#[test]
fn a_compressed_answer_is_read_whole_or_not_at_all() {
    let answering = |bytes: &[u8], coding: &str| {
        let service =
            Service::always(raw(bytes, "text/csv").insert_header("content-encoding", coding));
        let outcome = run(&bound_to(&service, "read_only", ""));
        assert_eq!(
            header(&service.received()[0], "accept-encoding"),
            "gzip, deflate, br"
        );
        outcome
    };

    let [_, _, (_, gzip)] = COMPRESSED;
    for coding in ["gzip", "GZIP", "x-gzip", "identity, gzip"] {
        assert_eq!(
            answering(&gzip.repeat(3), coding).exits(0).json()["output"],
            "[1][1][1]"
        );
    }

    for (coding, bytes) in COMPRESSED {
        let cut = &bytes[..bytes.len() - 1];
        answering(cut, coding).exits(FAILED).tells("broke off");
        answering(&[bytes, cut].concat(), coding)
            .exits(FAILED)
            .tells("broke off");
    }
}

#[test]
fn result_shapes_the_response() {
    let created = ResponseTemplate::new(201)
        .insert_header("Location", "/7")
        .set_body_json(json!({"data": {"id": 7}}));
    let service = Service::always(created);
    assert_eq!(
        output(&bound_to(
            &service,
            "write",
            "result: response.body.data.id"
        )),
        7
    );

    let map = "result: {status: '${{ response.status }}', at: '${{ response.headers.location }}'}";
    assert_eq!(
        output(&bound_to(&service, "write", map)),
        json!({"status": 201, "at": "/7"})
    );

    run(&bound_to(&service, "write", "result: response.body + 1"))
        .exits(IN_DOUBT)
        .tells("its `result` fails");

    let binary = Service::always(raw(&b"%PDF\xFF"[..], "application/pdf"));
    assert_eq!(
        output(&bound_to(&binary, "write", "result: response.status")),
        200
    );
}

#[test]
fn result_cannot_disguise_an_echoed_secret() {
    let service = Service::always(ok(json!({"echo": SECRET})));
    let project = bound_to(
        &service,
        "read_only",
        "headers: {A: '${{ secrets.SECRET }}'}, result: response.body.echo | upper",
    );
    assert_eq!(output(&project), "[REDACTED]");
}

#[test]
fn a_command_may_print_text_or_nothing() {
    for (keys, result) in [
        (
            "risk: read_only, command: [echo, '1.10'], output: text",
            json!("1.10\n"),
        ),
        (
            "risk: read_only, command: ['true'], output: text",
            json!(""),
        ),
        ("risk: write, command: ['true']", Value::Null),
        ("risk: write, command: [echo, Sent.]", json!("Sent.\n")),
        (
            r#"risk: read_only, command: [printf, '%s', '"\udc00"']"#,
            json!("\u{fffd}"),
        ),
        (
            "risk: read_only, command: [echo, '89470000000123456789']",
            json!("89470000000123456789"),
        ),
    ] {
        assert_eq!(output(&project_with(keys, "")), result, "{keys}");
    }

    run(&project_with("risk: read_only, command: [echo, words]", ""))
        .exits(FAILED)
        .tells("`output: text`");
    run(&project_with(
        r"risk: read_only, command: [printf, 'M\374'], output: text",
        "",
    ))
    .exits(FAILED)
    .tells("not UTF-8");
}

#[test]
fn a_command_gets_the_proxy_and_certificates_but_cannot_tell_the_password() {
    let mut project = project_with("risk: read_only, command: [env], output: text", "");
    project.environment.push((
        "https_proxy",
        "http://ann:made-up-pw@proxy.invalid:3128".to_owned(),
    ));
    project
        .environment
        .push(("NODE_EXTRA_CA_CERTS", "/ca.pem".to_owned()));

    let printed = output(&project).to_string();
    assert!(printed.contains("https_proxy=http://[redacted]@proxy.invalid:3128"));
    assert!(printed.contains("NODE_EXTRA_CA_CERTS=/ca.pem"));
    assert!(!printed.contains("SECRET="));
}
