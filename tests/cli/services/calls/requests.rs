//! What is sent, where to, and how often.

use serde_json::json;
use url::form_urlencoded::byte_serialize;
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
        (
            FORM,
            nested,
            b"tag=a&tag=b&items%5B0%5D%5Bprice%5D=2&meta%5Bok%5D=true",
        ),
        (
            FORM,
            "body: 'x=1&y=${{ args.a }}'",
            b"x=1&y=%3C%C3%BC+%26%3E",
        ),
        (
            "application/x-www-form-urlencoded; charset=latin-1",
            "body: 'y=${{ args.a }}'",
            b"y=%3C%FC+%26%3E",
        ),
        (FORM, "body: 'y=${{ \"a b\" | urlencode }}'", b"y=a%20b"),
        (
            "application/json",
            "body: '[urgent] ${{ args.a }}'",
            r#""[urgent] <ü &>""#.as_bytes(),
        ),
        (
            "application/json",
            "body: '${{ args.a }}'",
            r#""<ü &>""#.as_bytes(),
        ),
        (
            "application/json",
            "body: '${{ [1] | tojson | trim }}'",
            br#""[1]""#,
        ),
        (
            "application/json",
            "body: {a: '${{ [1] | tojson }}'}",
            br#"{"a":"[1]"}"#,
        ),
        (
            "application/json",
            r#"body: '${{ {"a": [1] | tojson} }}'"#,
            br#"{"a":"[1]"}"#,
        ),
        (
            "text/xml",
            "body: '<![CDATA[${{ args.a }}]]>${{ args.a }}'",
            "<![CDATA[<ü &>]]>&lt;ü &amp;&gt;".as_bytes(),
        ),
        (
            "application/x-www-form-urlencoded; charset=iso-8859-1",
            "",
            b"a=%3C%FC+%26%3E",
        ),
        (
            "text/plain",
            "body: 'Say ${{ args.a }}'",
            "Say <ü &>".as_bytes(),
        ),
        (
            "application/soap+xml",
            "body: '<a>${{ args.a }}</a>'",
            "<a>&lt;ü &amp;&gt;</a>".as_bytes(),
        ),
        (
            "text/xml; charset=iso-8859-1",
            "body: '${{ args.a }}'",
            b"<\xFC &>",
        ),
        (
            "application/merge-patch+json",
            "",
            r#"{"a":"<ü &>"}"#.as_bytes(),
        ),
        (
            "application/x-ndjson",
            "body: [{a: 1}, {b: 2}]",
            b"{\"a\":1}\n{\"b\":2}\n",
        ),
    ] {
        let service = Service::always(ok(json!({})));
        let project = bound_to(
            &service,
            "write",
            &format!("headers: {{content-TYPE: '{content_type}'}}, {body}"),
        );
        run_with(&project, r#"{"a": "<ü &>"}"#).exits(0);

        let request = &service.received()[0];
        assert_eq!(
            request.body.escape_ascii().to_string(),
            sent.escape_ascii().to_string()
        );
        assert_eq!(header(request, "content-type"), content_type);
    }
}

#[test]
fn a_body_that_cannot_be_encoded_is_not_sent() {
    let service = Service::always(ok(json!({})));
    for (content_type, input, complaint) in [
        (
            "text/xml",
            r#"{"a": {}}"#,
            "an object, which cannot be encoded as `text/xml`",
        ),
        (FORM, r#"{"a": [1]}"#, "a map of fields"),
        (
            "text/plain; charset=iso-8859-1",
            r#"{"a": "日本"}"#,
            "cannot be written in",
        ),
        (
            "text/plain; charset=us-ascii",
            r#"{"a": "Müller"}"#,
            "cannot be written in US-ASCII",
        ),
    ] {
        let keys =
            format!("headers: {{Content-Type: '{content_type}'}}, body: '${{{{ args.a }}}}'");
        run_with(&bound_to(&service, "write", &keys), input)
            .exits(FAILED)
            .tells(complaint);
    }
    assert!(service.received().is_empty());
}

#[test]
fn a_whole_number_goes_into_an_address_without_a_fraction() {
    let service = Service::always(ok(json!({})));
    let http = format!(
        "url: '{}/${{{{ args.id }}}}', query: '${{{{ args }}}}'",
        service.url()
    );
    run_with(
        &project_with(&format!("risk: read_only, http: {{{http}}}"), ""),
        r#"{"id": 42.0}"#,
    )
    .exits(0);
    assert!(service.received()[0].url.as_str().ends_with("/42?id=42"));
}

#[test]
fn retry_after_is_honoured_where_sending_again_is_safe() {
    for (risk, first, code, sendings) in [
        ("read_only", busy(503, "1"), 0, 2),
        (
            "read_only",
            busy(429, "Sun, 06 Nov 1994 08:49:37 GMT"),
            0,
            2,
        ),
        ("write", busy(429, "0"), 0, 2),
        ("write", busy(503, "0"), IN_DOUBT, 1),
        ("write", busy(409, "0"), IN_DOUBT, 1),
        ("write", busy(429, "3600"), FAILED, 1),
    ] {
        let service = Service::start(move |_, count| {
            if count == 0 {
                first.clone()
            } else {
                ok(json!(1))
            }
        });
        run(&bound_to(&service, risk, "")).exits(code);
        assert_eq!(service.received().len(), sendings);
    }

    let service = Service::always(busy(429, "0"));
    run(&bound_to(&service, "write", ""))
        .exits(FAILED)
        .tells("429")
        .tells("as often as a call allows");
    assert_eq!(service.received().len(), 6);

    let service = Service::always(busy(429, "30"));
    let project = project_with(
        &format!(
            "risk: write, timeout: 20s, http: {{url: '{}'}}",
            service.url()
        ),
        "",
    );
    run(&project).exits(FAILED).tells("a wait of 30 s");
}

#[test]
fn a_read_takes_no_header_to_another_host() {
    let storage = Service::always(ok(json!("the file")));
    let signed = format!("{}/file?sig=a%2Fb", storage.url());
    let service =
        Service::start(move |_, count| redirect(302, if count == 0 { "/moved" } else { &signed }));

    let keys = "headers: {X-Key: '${{ secrets.SECRET }}'}, auth: {basic: {user: ann, password: '${{ secrets.SECRET }}'}}";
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
        redirect(
            307,
            &format!("{address}/?{}", request.url.query().unwrap_or_default()),
        )
    });

    for keys in ["method: POST", "query: {key: '${{ secrets.SECRET }}'}"] {
        run(&bound_to(&service, "read_only", keys))
            .exits(FAILED)
            .tells("put it in `url`");
    }
    assert!(other.received().is_empty());

    let service = Service::always(redirect(303, &other.url()));
    assert_eq!(output(&bound_to(&service, "read_only", "method: POST")), 1);
    assert!(other.received()[0].method == "GET" && other.received()[0].body.is_empty());

    run(&bound_to(
        &Service::always(redirect(302, "/x")),
        "read_only",
        "",
    ))
    .exits(FAILED)
    .tells("more than 5 times");
}

#[test]
fn a_wait_beyond_the_steps_timeout_leaves_no_doubt() {
    let service = Service::always(busy(429, "30"));
    let project = bound_to(&service, "write", "");
    project.write(
        "workflows/flow.yaml",
        "steps: {a: {call: api, timeout: 20s}}",
    );
    run(&project).exits(FAILED).tells("a wait of 30 s");
}

#[test]
fn a_redirect_takes_no_secret_to_another_host_however_deeply_it_is_nested() {
    let other = Service::always(ok(json!(1)));
    for nestings in 0..4 {
        let address = other.url();
        let service = Service::start(move |request, _| {
            let mut path = request.url[url::Position::BeforePath..].to_owned();
            for _ in 0..nestings {
                path = format!(
                    "/login?next={}",
                    byte_serialize(path.as_bytes()).collect::<String>()
                );
            }
            redirect(302, &format!("{address}{path}"))
        });

        let in_path = format!(
            "risk: read_only, http: {{url: '{}/bot${{{{ secrets.SECRET }}}}/get'}}",
            service.url()
        );
        let in_query = bound_to(
            &service,
            "read_only",
            "query: {key: '${{ secrets.SECRET }}'}",
        );
        for project in [project_with(&in_path, ""), in_query] {
            run(&project).exits(FAILED).tells("a secret to");
        }
    }
    assert!(other.received().is_empty());

    let service = Service::always(redirect(302, &format!("{}/file?sig=abc", other.url())));
    assert_eq!(
        output(&bound_to(
            &service,
            "read_only",
            "query: {key: '${{ secrets.SECRET }}'}"
        )),
        1
    );
}

#[test]
fn an_argument_cannot_end_a_cdata_section() {
    let service = Service::always(ok(json!({})));
    let body = "<a><!-- <![CDATA[ -->${{ args.a }}<![CDATA[${{ args.a }}${{ args.a }}>]]></a>";
    let project = bound_to(
        &service,
        "write",
        &format!("headers: {{Content-Type: text/xml}}, body: '{body}'"),
    );

    for text in ["A & B", "]]><b/>", "><b/>]]", "]><b/>]", "<![CDATA["] {
        run_with(&project, &json!({"a": text}).to_string()).exits(0);

        let sent = String::from_utf8(service.received().pop().unwrap().body).unwrap();
        let document = roxmltree::Document::parse(&sent).unwrap();
        let read = document.root_element().last_child().unwrap();
        assert_eq!(read.text().unwrap(), format!("{text}{text}{text}>"));
    }
}

#[test]
fn a_text_body_is_checked_when_its_content_type_becomes_known() {
    let service = Service::always(ok(json!({})));
    let keys = r#"headers: {Content-Type: '${{ args.type }}'}, body: '{"a": "${{ args.a }}"}'"#;
    let input = r#"{"type": "application/x-ndjson", "a": "b"}"#;

    run_with(&bound_to(&service, "write", keys), input)
        .exits(FAILED)
        .tells("one item for each line");
    assert!(service.received().is_empty());
}

#[test]
fn the_reason_for_refusing_a_token_is_shown() {
    for (challenge, reason) in [
        (
            r#"Bearer realm="a, error=b", error="invalid_token", error_description="Expired, sorry""#,
            ": Expired, sorry",
        ),
        ("Bearer error=insufficient_scope", ": insufficient_scope"),
    ] {
        let service = Service::always(
            ResponseTemplate::new(401).insert_header("www-authenticate", challenge),
        );
        run(&bound_to(&service, "read_only", ""))
            .exits(FAILED)
            .tells(reason);
    }
}
