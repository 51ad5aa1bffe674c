//! What is sent, where to, and how often.

use serde_json::json;
use wiremock::ResponseTemplate;

use super::{FAILED, IN_DOUBT, Service, bound_to, header, ok, output, project_with, run, run_with};

const FORM: &str = "application/x-www-form-urlencoded";

fn redirect(status: u16, location: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).insert_header("location", location)
}

fn busy(status: u16, retry_after: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).insert_header("retry-after", retry_after)
}

#[test]
fn a_body_is_encoded_as_its_content_type_says() {
    let nested = "body: {tag: [a, b], none: null, items: [{price: 2.0}], meta: {ok: true}}";
    for (content_type, body, sent) in [
        (FORM, "", &b"a=%3C%C3%BC+%26%3E"[..]),
        (FORM, nested, b"tag=a&tag=b&items%5B0%5D%5Bprice%5D=2&meta%5Bok%5D=true"),
        (FORM, "body: 'x=1&y=${{ args.a }}'", b"x=1&y=%3C%C3%BC%20%26%3E"),
        ("application/x-www-form-urlencoded; charset=iso-8859-1", "", b"a=%3C%FC+%26%3E"),
        ("text/plain", "body: 'Say ${{ args.a }}'", "Say <ü &>".as_bytes()),
        ("application/soap+xml", "body: '<a>${{ args.a }}</a>'", "<a>&lt;ü &amp;&gt;</a>".as_bytes()),
        ("text/xml; charset=iso-8859-1", "body: '${{ args.a }}'", b"<\xFC &>"),
        ("application/merge-patch+json", "", r#"{"a":"<ü &>"}"#.as_bytes()),
        ("application/x-ndjson", "body: [{a: 1}, {b: 2}]", b"{\"a\":1}\n{\"b\":2}\n"),
    ] {
        let service = Service::always(ok(json!({})));
        let project = bound_to(&service, "write", &format!("headers: {{content-TYPE: '{content_type}'}}, {body}"));
        run_with(&project, r#"{"a": "<ü &>"}"#).exits(0);

        let request = &service.received()[0];
        assert_eq!(request.body.escape_ascii().to_string(), sent.escape_ascii().to_string());
        assert_eq!(header(request, "content-type"), content_type);
    }
}

#[test]
fn a_body_that_cannot_be_encoded_is_not_sent() {
    let service = Service::always(ok(json!({})));
    for (content_type, input, complaint) in [
        ("text/xml", r#"{"a": {}}"#, "an object, which cannot be encoded as `text/xml`"),
        (FORM, r#"{"a": [1]}"#, "a map of fields"),
        ("text/plain; charset=iso-8859-1", r#"{"a": "日本"}"#, "cannot be written in"),
    ] {
        let keys = format!("headers: {{Content-Type: '{content_type}'}}, body: '${{{{ args.a }}}}'");
        run_with(&bound_to(&service, "write", &keys), input).exits(FAILED).tells(complaint);
    }
    assert!(service.received().is_empty());
}

#[test]
fn a_whole_number_goes_into_an_address_without_a_fraction() {
    let service = Service::always(ok(json!({})));
    let http = format!("url: '{}/${{{{ args.id }}}}', query: '${{{{ args }}}}'", service.url());
    run_with(&project_with(&format!("risk: read_only, http: {{{http}}}"), ""), r#"{"id": 42.0}"#).exits(0);
    assert!(service.received()[0].url.as_str().ends_with("/42?id=42"));
}

#[test]
fn retry_after_is_honoured_where_sending_again_is_safe() {
    for (risk, first, code, sendings) in [
        ("read_only", busy(503, "1"), 0, 2),
        ("read_only", busy(429, "Sun, 06 Nov 1994 08:49:37 GMT"), 0, 2),
        ("write", busy(429, "0"), 0, 2),
        ("write", busy(503, "0"), IN_DOUBT, 1),
        ("write", busy(409, "0"), IN_DOUBT, 1),
        ("write", busy(429, "3600"), FAILED, 1),
    ] {
        let service = Service::start(move |_, count| if count == 0 { first.clone() } else { ok(json!(1)) });
        run(&bound_to(&service, risk, "")).exits(code);
        assert_eq!(service.received().len(), sendings);
    }

    let service = Service::always(busy(429, "0"));
    run(&bound_to(&service, "write", "")).exits(FAILED).tells("429");
    assert_eq!(service.received().len(), 6);

    let service = Service::always(busy(429, "30"));
    let project = project_with(&format!("risk: write, timeout: 20s, http: {{url: '{}'}}", service.url()), "");
    run(&project).exits(FAILED).tells("a wait of 30 s");
}

#[test]
fn a_read_takes_no_header_to_another_host() {
    let storage = Service::always(ok(json!("the file")));
    let signed = format!("{}/file?sig=a%2Fb", storage.url());
    let service = Service::start(move |_, count| redirect(302, if count == 0 { "/moved" } else { &signed }));

    let keys =
        "headers: {X-Key: '${{ secrets.SECRET }}'}, auth: {basic: {user: ann, password: '${{ secrets.SECRET }}'}}";
    assert_eq!(output(&bound_to(&service, "read_only", keys)), "the file");

    let at_home = &service.received()[1];
    let abroad = &storage.received()[0];
    assert_eq!(abroad.url.query(), Some("sig=a%2Fb"));
    for name in ["x-key", "authorization"] {
        assert_ne!(header(at_home, name), "");
        assert_eq!(header(abroad, name), "");
    }
    assert_eq!(header(abroad, "referer"), "");
}

#[test]
fn a_redirect_takes_no_body_or_key_to_another_host() {
    let other = Service::always(ok(json!(1)));
    let address = other.url();
    let service = Service::start(move |request, _| {
        redirect(307, &format!("{address}/?{}", request.url.query().unwrap_or_default()))
    });

    for keys in ["method: POST", "query: {key: '${{ secrets.SECRET }}'}"] {
        run(&bound_to(&service, "read_only", keys)).exits(FAILED).tells("put it in `url`");
    }
    assert!(other.received().is_empty());

    let service = Service::always(redirect(303, &other.url()));
    assert_eq!(output(&bound_to(&service, "read_only", "method: POST")), 1);
    assert!(other.received()[0].method == "GET" && other.received()[0].body.is_empty());

    run(&bound_to(&Service::always(redirect(302, "/x")), "read_only", "")).exits(FAILED).tells("more than 5 times");
}

#[test]
fn a_wait_beyond_the_steps_timeout_leaves_no_doubt() {
    let service = Service::always(busy(429, "30"));
    let project = bound_to(&service, "write", "");
    project.write("workflows/flow.yaml", "steps: {a: {call: api, timeout: 20s}}");
    run(&project).exits(FAILED).tells("a wait of 30 s");
}
