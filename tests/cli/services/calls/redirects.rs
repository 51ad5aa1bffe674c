//! Which redirects a call follows, and what it keeps from other hosts.

use indoc::indoc;
use serde_json::json;
use url::Position;
use url::form_urlencoded::byte_serialize;

use super::{
    Service, assert_fails, http_capability, ok, output, project_with, reading_from, redirect,
};
use crate::services::header;

const SECRET_IN_QUERY: &str = indoc! {"
    query:
      key: ${{ secrets.SECRET }}
"};

#[test]
fn a_read_takes_no_header_to_another_host() {
    let storage = Service::always(ok(json!("the file")));
    let signed_url = format!("{}/file?sig=a%2Fb", storage.url());
    let service = Service::first_then(redirect(302, "/moved"), redirect(302, &signed_url));
    let keys = indoc! {"
        headers:
          X-Key: ${{ secrets.SECRET }}
        auth:
          basic:
            user: ann
            password: ${{ secrets.SECRET }}
    "};

    assert_eq!(output(&reading_from(&service, keys)), "the file");

    let to_same_host = &service.received()[1];
    let to_other_host = &storage.received()[0];
    assert_eq!(to_other_host.url.query(), Some("sig=a%2Fb"));
    for name in ["x-key", "authorization"] {
        assert_ne!(header(to_same_host, name), "");
        assert_eq!(header(to_other_host, name), "");
    }
    assert_eq!(header(to_other_host, "referer"), "");
}

#[test]
fn a_redirect_takes_no_body_or_key_to_another_host() {
    let other_host = Service::always(ok(json!(1)));
    let other_url = other_host.url();
    let service = Service::start(move |request, _| {
        let query = request.url.query().unwrap_or_default();
        redirect(307, &format!("{other_url}/?{query}"))
    });

    assert_fails(&reading_from(&service, "method: POST"), "put it in `url`");
    assert_fails(&reading_from(&service, SECRET_IN_QUERY), "put it in `url`");

    assert!(other_host.received().is_empty());
}

#[test]
fn see_other_turns_a_post_into_a_get_without_a_body() {
    let other_host = Service::always(ok(json!(1)));
    let service = Service::always(redirect(303, &other_host.url()));

    assert_eq!(output(&reading_from(&service, "method: POST")), 1);

    let request = &other_host.received()[0];
    assert_eq!(request.method, "GET");
    assert!(request.body.is_empty());
}

#[test]
fn a_redirect_loop_is_an_error() {
    let service = Service::always(redirect(302, "/x"));

    assert_fails(&reading_from(&service, ""), "more than 5 times");
}

/// Starts a service that redirects to `origin`, with each request's own path and query wrapped in
/// `depth` levels of `/login?next=`.
fn redirecting_to_login(origin: String, depth: usize) -> Service {
    Service::start(move |request, _| {
        let mut path = request.url[Position::BeforePath..].to_owned();
        for _ in 0..depth {
            let encoded: String = byte_serialize(path.as_bytes()).collect();
            path = format!("/login?next={encoded}");
        }
        redirect(302, &format!("{origin}{path}"))
    })
}

#[test]
fn a_redirect_takes_no_secret_to_another_host_however_deeply_it_is_nested() {
    let other_host = Service::always(ok(json!(1)));

    for depth in 0..4 {
        let service = redirecting_to_login(other_host.url(), depth);
        let url_with_secret = service.url() + "/bot${{ secrets.SECRET }}/get";
        let in_path = project_with(&http_capability("read_only", &url_with_secret, ""));
        let in_query = reading_from(&service, SECRET_IN_QUERY);

        assert_fails(&in_path, "a secret to");
        assert_fails(&in_query, "a secret to");
    }
    assert!(other_host.received().is_empty());

    // A redirect that leaves the secret out is followed.
    let signed_url = format!("{}/file?sig=abc", other_host.url());
    let service = Service::always(redirect(302, &signed_url));
    assert_eq!(output(&reading_from(&service, SECRET_IN_QUERY)), 1);
}
