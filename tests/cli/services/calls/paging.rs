//! `paginate`.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{FAILED, Service, bound_to, header, ok, output, run};

const BY_CURSOR: &str = "items: response.body.items, next: response.body.next, param: cursor";

fn queries(service: &Service) -> Vec<String> {
    service
        .received()
        .iter()
        .map(|request| request.url.query().unwrap_or_default().to_owned())
        .collect()
}

#[test]
fn cursors_are_followed_through_empty_pages_and_waits() {
    let service = Service::start(|_, count| match count {
        0 => ok(json!({"items": [1, 2], "next": "a+b&c"})),
        1 => ResponseTemplate::new(429).insert_header("retry-after", "0"),
        2 => ok(json!({"items": [], "next": 0})),
        _ => ok(json!({"items": [3], "next": ""})),
    });
    let keys = format!("query: {{cursor: start, q: x}}, paginate: {{{BY_CURSOR}, max_pages: 3}}");

    assert_eq!(
        output(&bound_to(&service, "read_only", &keys)),
        json!([1, 2, 3])
    );
    assert_eq!(
        queries(&service),
        [
            "cursor=start&q=x",
            "q=x&cursor=a%2Bb%26c",
            "q=x&cursor=a%2Bb%26c",
            "q=x&cursor=0"
        ]
    );
}

#[test]
fn a_cursor_can_go_in_the_body() {
    let service = Service::start(|_, count| {
        ok(json!({"items": [count], "next": (count == 0).then_some("c")}))
    });
    let keys = format!(
        "method: POST, body: {{q: x}}, paginate: {{{BY_CURSOR}, in: body}}, result: response.body | length"
    );

    assert_eq!(output(&bound_to(&service, "read_only", &keys)), 2);
    assert_eq!(
        service.received()[1].body_json::<Value>().unwrap(),
        json!({"q": "x", "cursor": "c"})
    );
}

#[test]
fn a_cursor_can_go_among_the_variables_of_graphql() {
    let service = Service::start(|_, count| {
        ok(json!({"items": [count], "next": (count == 0).then_some("c")}))
    });
    let paging =
        "{items: response.body.items, next: response.body.next, param: variables.after, in: body}";
    let keys = format!("method: POST, body: {{variables: {{first: 1}}}}, paginate: {paging}");

    assert_eq!(
        output(&bound_to(&service, "read_only", &keys)),
        json!([0, 1])
    );
    assert_eq!(
        service.received()[1].body_json::<Value>().unwrap(),
        json!({"variables": {"first": 1, "after": "c"}})
    );
}

#[test]
fn links_are_followed_with_the_headers() {
    let service = Service::start(|_, count| match count {
        0 => {
            ok(json!([1])).insert_header("link", r#"<?page=9>; rel="last", <?page=2>; rel="next""#)
        }
        _ => ok(json!([2])),
    });
    assert_eq!(
        output(&bound_to(
            &service,
            "read_only",
            "headers: {A: b}, paginate: {}"
        )),
        json!([1, 2])
    );
    assert_eq!(queries(&service), ["", "page=2"]);
    assert_eq!(header(&service.received()[1], "a"), "b");

    let service = Service::start(|_, count| {
        ok(json!({"value": [count], "@odata.nextLink": (count == 0).then_some("/x?$skip=1")}))
    });
    let keys =
        r#"paginate: {items: response.body.value, next: "response.body['@odata.nextLink']"}"#;
    assert_eq!(
        output(&bound_to(&service, "read_only", keys)),
        json!([0, 1])
    );
}

#[test]
fn a_link_to_another_host_is_not_followed() {
    let other = Service::always(ok(json!([])));
    let answer = ok(json!({"items": [1], "next": other.url()}));
    let service =
        Service::always(answer.insert_header("link", format!("<{}>; rel=next", other.url())));

    for next in ["", "next: response.body.next"] {
        let keys = format!("paginate: {{items: response.body.items, {next}}}");
        run(&bound_to(&service, "read_only", &keys))
            .exits(FAILED)
            .tells("another host");
    }
    assert!(other.received().is_empty());
}

#[test]
fn pages_that_never_end_or_make_no_sense_are_an_error() {
    type Pages = fn(usize) -> Value;
    let cases: [(Pages, &str, usize); 5] = [
        (
            |count| json!({"items": [1], "next": count}),
            "more pages after 5",
            5,
        ),
        (
            |count| json!({"items": [1], "next": count % 2}),
            "page 3 repeats an earlier cursor",
            3,
        ),
        (
            |count| json!({"items": ["a".repeat(9 << 20)], "next": count}),
            "together larger than 16 MiB",
            2,
        ),
        (
            |_| json!({"itmes": [1]}),
            "`paginate.items` finds nothing",
            1,
        ),
        (|_| json!({"items": [1], "next": true}), "not a cursor", 1),
    ];
    for (pages, complaint, requests) in cases {
        let service = Service::start(move |_, count| ok(pages(count)));
        let project = bound_to(
            &service,
            "read_only",
            &format!("paginate: {{{BY_CURSOR}, max_pages: 5}}"),
        );
        run(&project).exits(FAILED).tells(complaint);
        assert_eq!(service.received().len(), requests);
    }
}

#[test]
fn a_mistake_in_next_does_not_pass_for_the_last_page() {
    let page = json!({"items": [1], "cursor": "c", "has_more": true, "meta": {"nextToken": "t"}});
    let service = Service::always(ok(page).insert_header("x-next-page", "2"));

    for (next, meant) in [
        ("response.body.cursr", "`cursor`"),
        ("response.body.meta.next_token", "`nextToken`"),
        ("response.body.mta.nextToken", "`meta`"),
        ("response.body.nextToken", "`response.body.meta.nextToken`"),
        (
            "response.body.cursor if response.body.hasMore",
            "`has_more`",
        ),
        ("response.headers['x-nextpage']", "`x-next-page`"),
    ] {
        let keys = format!("paginate: {{items: response.body.items, next: \"{next}\", param: c}}");
        run(&bound_to(&service, "read_only", &keys))
            .exits(FAILED)
            .tells(&format!("did you mean {meant}"));
    }
}

#[test]
fn a_single_page_may_leave_its_cursor_out() {
    let page = json!({"items": [{"next": 1}], "text": "a", "nextSyncToken": "b", "cursors": "c"});
    let service = Service::always(ok(page));

    for next in [
        "response.body.next",
        "response.body.nextPageToken",
        "response.body.get('cursor')",
    ] {
        let keys = format!("paginate: {{items: response.body.items, next: \"{next}\", param: c}}");
        assert_eq!(
            output(&bound_to(&service, "read_only", &keys)),
            json!([{"next": 1}])
        );
    }
}

#[test]
fn a_promised_page_must_come() {
    let ending_in = |last: ResponseTemplate| {
        let service = Service::start(move |_, count| match count {
            0 => ok(json!([1])).insert_header("link", "<?page=2>; rel=next"),
            _ => last.clone(),
        });
        run(&bound_to(&service, "read_only", "paginate: {}"))
    };

    ending_in(ResponseTemplate::new(200))
        .exits(FAILED)
        .tells("on page 2")
        .tells("with no body");
    ending_in(ResponseTemplate::new(202))
        .exits(FAILED)
        .tells("not ready");
    for link in [
        "/x?p=3; rel=\"next\"",
        "</x?p=3; rel=next, </x?p=9>; rel=last",
        "</x>; rel=prev </x?p=3>; rel=next",
    ] {
        ending_in(ok(json!([2])).insert_header("link", link))
            .exits(FAILED)
            .tells("`<address>; rel=next`");
    }

    for last in [ResponseTemplate::new(204), ok(json!([])), ok(Value::Null)] {
        assert_eq!(ending_in(last).exits(0).json()["output"], json!([1]));
    }
}
