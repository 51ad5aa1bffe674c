//! What an HTTP call sends, and how often it sends it.

use indoc::{formatdoc, indoc};
use serde_json::json;
use wiremock::ResponseTemplate;

use super::{
    FAILED, IN_DOUBT, Service, assert_fails, busy, calling, http_capability, ok, project_with, run,
    run_with, writing_to,
};
use crate::services::header;
use crate::support::Project;

const FORM: &str = "application/x-www-form-urlencoded";
const JSON: &str = "application/json";

/// Creates a project that writes with this content type. `body` is the key `body`, or is empty.
fn sending(service: &Service, content_type: &str, body: &str) -> Project {
    let keys = formatdoc! {"
        headers:
          Content-Type: '{content_type}'
        {body}
    "};
    writing_to(service, &keys)
}

/// Asserts which bytes are sent for the arguments `{"a": "<ü &>"}`.
#[track_caller]
fn assert_sends(content_type: &str, body: &str, expected: impl AsRef<[u8]>) {
    let service = Service::always(ok(json!({})));
    let project = sending(&service, content_type, body);
    // The case of a header's name must not matter.
    project.edit("stipule.yaml", "Content-Type", "content-TYPE");

    run_with(&project, r#"{"a": "<ü &>"}"#).exits(0);

    let request = &service.received()[0];
    assert_eq!(
        request.body.escape_ascii().to_string(),
        expected.as_ref().escape_ascii().to_string()
    );
    assert_eq!(header(request, "content-type"), content_type);
}

#[test]
fn a_form_body_is_url_encoded() {
    let nested = indoc! {"
        body:
          tag: [a, b]
          none: null
          items:
            - price: 2.0
          meta: {ok: true}
    "};
    let latin_1 = format!("{FORM}; charset=latin-1");
    let iso_8859_1 = format!("{FORM}; charset=iso-8859-1");

    assert_sends(FORM, "", "a=%3C%C3%BC+%26%3E");
    assert_sends(
        FORM,
        nested,
        "tag=a&tag=b&items%5B0%5D%5Bprice%5D=2&meta%5Bok%5D=true",
    );
    assert_sends(
        FORM,
        "body: 'x=1&y=${{ args.a }}'",
        "x=1&y=%3C%C3%BC+%26%3E",
    );
    assert_sends(FORM, r#"body: 'y=${{ "a b" | urlencode }}'"#, "y=a%20b");
    assert_sends(&latin_1, "body: 'y=${{ args.a }}'", "y=%3C%FC+%26%3E");
    assert_sends(&iso_8859_1, "", "a=%3C%FC+%26%3E");
}

#[test]
fn a_json_body_is_encoded_as_json() {
    assert_sends(
        JSON,
        "body: '[urgent] ${{ args.a }}'",
        r#""[urgent] <ü &>""#,
    );
    assert_sends(JSON, "body: '${{ args.a }}'", r#""<ü &>""#);
    assert_sends(JSON, "body: '${{ [1] | tojson | trim }}'", r#""[1]""#);
    assert_sends(JSON, "body: {a: '${{ [1] | tojson }}'}", r#"{"a":"[1]"}"#);
    assert_sends(
        JSON,
        r#"body: '${{ {"a": [1] | tojson} }}'"#,
        r#"{"a":"[1]"}"#,
    );
    assert_sends("application/merge-patch+json", "", r#"{"a":"<ü &>"}"#);
    assert_sends(
        "application/x-ndjson",
        "body: [{a: 1}, {b: 2}]",
        "{\"a\":1}\n{\"b\":2}\n",
    );
}

#[test]
fn values_in_a_text_body_are_escaped_only_in_xml() {
    assert_sends("text/plain", "body: 'Say ${{ args.a }}'", "Say <ü &>");
    assert_sends(
        "application/soap+xml",
        "body: '<a>${{ args.a }}</a>'",
        "<a>&lt;ü &amp;&gt;</a>",
    );
    assert_sends(
        "text/xml",
        "body: '<![CDATA[${{ args.a }}]]>${{ args.a }}'",
        "<![CDATA[<ü &>]]>&lt;ü &amp;&gt;",
    );

    // A value that is the whole body is the document itself.
    assert_sends(
        "text/xml; charset=iso-8859-1",
        "body: '${{ args.a }}'",
        b"<\xFC &>",
    );
}

#[test]
fn a_body_that_cannot_be_encoded_is_not_sent() {
    let service = Service::always(ok(json!({})));
    let send = |content_type: &str, input: &str| {
        let project = sending(&service, content_type, "body: ${{ args.a }}");
        run_with(&project, input).exits(FAILED)
    };

    send("text/xml", r#"{"a": {}}"#).prints("an object, which cannot be encoded as `text/xml`");
    send(FORM, r#"{"a": [1]}"#).prints("a map of fields");
    send("text/plain; charset=iso-8859-1", r#"{"a": "日本"}"#).prints("cannot be encoded in");
    send("text/plain; charset=us-ascii", r#"{"a": "Müller"}"#)
        .prints("cannot be encoded in US-ASCII");

    assert!(service.received().is_empty());
}

#[test]
fn an_argument_cannot_end_a_cdata_section() {
    let service = Service::always(ok(json!({})));
    let body =
        "body: '<a><!-- <![CDATA[ -->${{ args.a }}<![CDATA[${{ args.a }}${{ args.a }}>]]></a>'";
    let project = sending(&service, "text/xml", body);

    for text in ["A & B", "]]><b/>", "><b/>]]", "]><b/>]", "<![CDATA["] {
        run_with(&project, &json!({"a": text}).to_string()).exits(0);

        let request = service.received().pop().unwrap();
        let xml = String::from_utf8(request.body).unwrap();
        let document = roxmltree::Document::parse(&xml).unwrap();
        let text_node = document.root_element().last_child().unwrap();
        assert_eq!(text_node.text().unwrap(), format!("{text}{text}{text}>"));
    }
}

#[test]
fn a_text_body_is_checked_when_its_content_type_becomes_known() {
    let service = Service::always(ok(json!({})));
    let project = sending(
        &service,
        "${{ args.type }}",
        r#"body: '{"a": "${{ args.a }}"}'"#,
    );

    run_with(&project, r#"{"type": "application/x-ndjson", "a": "b"}"#)
        .exits(FAILED)
        .prints("one item for each line");

    assert!(service.received().is_empty());
}

#[test]
fn a_whole_number_goes_into_a_url_without_a_fraction() {
    let service = Service::always(ok(json!({})));
    let url = service.url() + "/${{ args.id }}";
    let project = project_with(&http_capability("read_only", &url, "query: ${{ args }}"));

    run_with(&project, r#"{"id": 42.0}"#).exits(0);

    assert!(service.received()[0].url.as_str().ends_with("/42?id=42"));
}

/// Calls a service that gives `refusal` once and then succeeds. Returns the number of requests.
#[track_caller]
fn requests_after(refusal: ResponseTemplate, risk: &str, expected_exit: i32) -> usize {
    let service = Service::first_then(refusal, ok(json!(1)));
    run(&calling(&service, risk, "")).exits(expected_exit);
    service.received().len()
}

#[test]
fn retry_after_is_honoured_where_sending_again_is_safe() {
    let past_date = "Sun, 06 Nov 1994 08:49:37 GMT";

    assert_eq!(requests_after(busy(503, "1"), "read_only", 0), 2);
    assert_eq!(requests_after(busy(429, past_date), "read_only", 0), 2);
    assert_eq!(requests_after(busy(429, "0"), "write", 0), 2);

    assert_eq!(requests_after(busy(503, "0"), "write", IN_DOUBT), 1);
    assert_eq!(requests_after(busy(409, "0"), "write", IN_DOUBT), 1);
    assert_eq!(requests_after(busy(429, "3600"), "write", FAILED), 1);
}

#[test]
fn a_call_is_sent_again_at_most_five_times() {
    let service = Service::always(busy(429, "0"));

    run(&writing_to(&service, ""))
        .exits(FAILED)
        .prints("429")
        .prints("has used all of its retries");

    assert_eq!(service.received().len(), 6);
}

#[test]
fn a_wait_beyond_the_capabilitys_timeout_leaves_no_doubt() {
    let service = Service::always(busy(429, "30"));
    let capability = http_capability("write", &service.url(), "") + "timeout: 20s";

    assert_fails(&project_with(&capability), "asks to wait 30 s");
}

#[test]
fn a_wait_beyond_the_steps_timeout_leaves_no_doubt() {
    let service = Service::always(busy(429, "30"));
    let project = writing_to(&service, "");
    let workflow = indoc! {"
        steps:
          a:
            call: api
            timeout: 20s
    "};
    project.write_workflow("flow", workflow);

    assert_fails(&project, "asks to wait 30 s");
}
