//! The key `paginate`, which reads all the pages of a listing in one call.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{FAILED, Service, assert_fails, busy, ok, output, reading_from, run};
use crate::services::header;
use crate::support::{Outcome, Project};

fn queries(service: &Service) -> Vec<String> {
    service
        .received()
        .iter()
        .map(|request| request.url.query().unwrap_or_default().to_owned())
        .collect()
}

fn second_body(service: &Service) -> Value {
    service.received()[1].body_json().unwrap()
}

/// Starts a service with the pages `[0]` and `[1]`. The first has the cursor `c`.
fn two_pages() -> Service {
    Service::first_then(
        ok(json!({"items": [0], "next": "c"})),
        ok(json!({"items": [1], "next": null})),
    )
}

/// Creates a project that finds the cursor with the expression `next`.
fn with_next(service: &Service, next: &str) -> Project {
    let keys = formatdoc! {r#"
        paginate:
          items: response.body.items
          next: "{next}"
          param: c
    "#};
    reading_from(service, &keys)
}

#[test]
fn cursors_are_followed_through_empty_pages_and_waits() {
    let service = Service::start(|_, index| match index {
        0 => ok(json!({"items": [1, 2], "next": "a+b&c"})),
        1 => busy(429, "0"),
        2 => ok(json!({"items": [], "next": 0})),
        _ => ok(json!({"items": [3], "next": ""})),
    });
    let keys = indoc! {"
        query: {cursor: start, q: x}
        paginate:
          items: response.body.items
          next: response.body.next
          param: cursor
          max_pages: 3
    "};

    let items = output(&reading_from(&service, keys));

    assert_eq!(items, json!([1, 2, 3]));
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
    let service = two_pages();
    let keys = indoc! {"
        method: POST
        body: {q: x}
        paginate:
          items: response.body.items
          next: response.body.next
          param: cursor
          in: body
        result: response.body | length
    "};

    let count = output(&reading_from(&service, keys));

    assert_eq!(count, 2);
    assert_eq!(second_body(&service), json!({"q": "x", "cursor": "c"}));
}

#[test]
fn a_cursor_can_go_among_the_variables_of_graphql() {
    let service = two_pages();
    let keys = indoc! {"
        method: POST
        body:
          variables: {first: 1}
        paginate:
          items: response.body.items
          next: response.body.next
          param: variables.after
          in: body
    "};

    let items = output(&reading_from(&service, keys));

    assert_eq!(items, json!([0, 1]));
    assert_eq!(
        second_body(&service),
        json!({"variables": {"first": 1, "after": "c"}})
    );
}

#[test]
fn a_link_header_is_followed_with_the_bindings_headers() {
    let links = r#"<?page=9>; rel="last", <?page=2>; rel="next""#;
    let service = Service::first_then(ok(json!([1])).insert_header("link", links), ok(json!([2])));
    let keys = indoc! {"
        headers: {A: b}
        paginate: {}
    "};

    let items = output(&reading_from(&service, keys));

    assert_eq!(items, json!([1, 2]));
    assert_eq!(queries(&service), ["", "page=2"]);
    assert_eq!(header(&service.received()[1], "a"), "b");
}

#[test]
fn a_link_in_the_body_is_followed() {
    let service = Service::first_then(
        ok(json!({"value": [0], "@odata.nextLink": "/x?$skip=1"})),
        ok(json!({"value": [1], "@odata.nextLink": null})),
    );
    let keys = indoc! {"
        paginate:
          items: response.body.value
          next: response.body['@odata.nextLink']
    "};

    assert_eq!(output(&reading_from(&service, keys)), json!([0, 1]));
}

#[test]
fn a_link_to_another_host_is_not_followed() {
    let other_host = Service::always(ok(json!([])));
    let page = ok(json!({"items": [1], "next": other_host.url()}))
        .insert_header("link", format!("<{}>; rel=next", other_host.url()));
    let service = Service::always(page);
    let by_header = indoc! {"
        paginate:
          items: response.body.items
    "};
    let by_body = indoc! {"
        paginate:
          items: response.body.items
          next: response.body.next
    "};

    assert_fails(&reading_from(&service, by_header), "another host");
    assert_fails(&reading_from(&service, by_body), "another host");

    assert!(other_host.received().is_empty());
}

#[test]
fn pages_that_never_end_or_make_no_sense_are_an_error() {
    struct Case {
        page: fn(usize) -> Value,
        message: &'static str,
        requests: usize,
    }
    let cases = [
        Case {
            page: |index| json!({"items": [1], "next": index}),
            message: "more pages after 5",
            requests: 5,
        },
        Case {
            page: |index| json!({"items": [1], "next": index % 2}),
            message: "page 3 repeats an earlier cursor",
            requests: 3,
        },
        Case {
            page: |index| json!({"items": ["a".repeat(9 << 20)], "next": index}),
            message: "together are larger than 16 MiB",
            requests: 2,
        },
        Case {
            page: |_| json!({"itmes": [1]}),
            message: "`paginate.items` found nothing",
            requests: 1,
        },
        Case {
            page: |_| json!({"items": [1], "next": true}),
            message: "not a cursor",
            requests: 1,
        },
    ];
    let keys = indoc! {"
        paginate:
          items: response.body.items
          next: response.body.next
          param: cursor
          max_pages: 5
    "};

    for case in cases {
        let service = Service::start(move |_, index| ok((case.page)(index)));

        assert_fails(&reading_from(&service, keys), case.message);
        assert_eq!(service.received().len(), case.requests);
    }
}

#[test]
fn a_mistake_in_next_does_not_pass_for_the_last_page() {
    let page = json!({"items": [1], "cursor": "c", "has_more": true, "meta": {"nextToken": "t"}});
    let service = Service::always(ok(page).insert_header("x-next-page", "2"));
    let assert_suggests = |next: &str, suggestion: &str| {
        let message = format!("did you mean `{suggestion}`");
        assert_fails(&with_next(&service, next), &message);
    };

    assert_suggests("response.body.cursr", "cursor");
    assert_suggests("response.body.meta.next_token", "nextToken");
    assert_suggests("response.body.mta.nextToken", "meta");
    assert_suggests("response.body.nextToken", "response.body.meta.nextToken");
    assert_suggests("response.body.cursor if response.body.hasMore", "has_more");
    assert_suggests("response.headers['x-nextpage']", "x-next-page");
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
        assert_eq!(output(&with_next(&service, next)), json!([{"next": 1}]));
    }
}

/// Reads a listing whose first page, `[1]`, links to this one.
fn read_with_second_page(second_page: ResponseTemplate) -> Outcome {
    let first_page = ok(json!([1])).insert_header("link", "<?page=2>; rel=next");
    let service = Service::first_then(first_page, second_page);
    run(&reading_from(&service, "paginate: {}"))
}

#[test]
fn a_page_that_is_linked_to_must_be_readable() {
    read_with_second_page(ResponseTemplate::new(200))
        .exits(FAILED)
        .prints("on page 2")
        .prints("with no body");
    read_with_second_page(ResponseTemplate::new(202))
        .exits(FAILED)
        .prints("not ready");

    for malformed_link in [
        r#"/x?p=3; rel="next""#,
        "</x?p=3; rel=next, </x?p=9>; rel=last",
        "</x>; rel=prev </x?p=3>; rel=next",
    ] {
        let page = ok(json!([2])).insert_header("link", malformed_link);
        read_with_second_page(page)
            .exits(FAILED)
            .prints("`<address>; rel=next`");
    }

    for empty_page in [ResponseTemplate::new(204), ok(json!([])), ok(Value::Null)] {
        let run = read_with_second_page(empty_page).exits(0).json();
        assert_eq!(run["output"], json!([1]));
    }
}
