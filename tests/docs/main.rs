//! Tests of the manual: its commands are run as they are written, and its links are followed.
//!
//! `CONTRIBUTING.md` says how to mark the blocks of a page. With `UPDATE_DOCS=1`, the output that a
//! page shows is replaced wherever it differs from the real one.
#![cfg(test)]
#![cfg(all(unix, feature = "embedded"))]

mod help;
mod links;
mod output;
mod page;
mod session;

use self::page::{Action, Page};

/// Declares a test for each page that has commands, and the list of those pages.
macro_rules! tested_pages {
    ($($(#[$attribute:meta])* $name:ident: $path:literal,)*) => {
        const TESTED_PAGES: &[&str] = &[$($path,)*];

        $(
            #[test]
            $(#[$attribute])*
            fn $name() {
                session::run_and_compare(&Page::read($path));
            }
        )*
    };
}

tested_pages! {
    tutorial: "docs/getting-started/tutorial.md",
    examples: "docs/getting-started/examples.md",
    #[ignore = "needs Python"]
    call_an_http_api: "docs/guides/call-an-http-api.md",
    #[ignore = "needs mcp-server-git"]
    use_an_mcp_server: "docs/guides/use-an-mcp-server.md",
    #[ignore = "needs Python"]
    write_a_python_tool: "docs/guides/write-a-python-tool.md",
    use_a_hosted_model: "docs/guides/use-a-hosted-model.md",
    #[ignore = "needs jq"]
    ship_a_new_version: "docs/guides/ship-a-new-version.md",
    #[ignore = "needs Python"]
    adopt_a_skill: "docs/guides/adopt-a-skill.md",
    process_invoices: "docs/guides/process-invoices.md",
    #[ignore = "needs curl and jq"]
    wait_for_an_event: "docs/guides/wait-for-an-event.md",
    #[ignore = "needs jq"]
    run_on_a_schedule: "docs/guides/run-on-a-schedule.md",
    #[ignore = "needs curl and OpenSSL"]
    receive_a_webhook: "docs/guides/receive-a-webhook.md",
    #[ignore = "downloads a second model"]
    move_to_a_cheaper_model: "docs/guides/move-to-a-cheaper-model.md",
    run_in_ci: "docs/guides/run-in-ci.md",
    #[ignore = "needs curl and jq"]
    deploy: "docs/guides/deploy.md",
    #[ignore = "needs LangGraph"]
    coming_from_langgraph: "docs/guides/coming-from-langgraph.md",
}

#[test]
fn every_page_that_shows_commands_with_their_output_is_tested() {
    for page in Page::all() {
        if page.path == "README.md" {
            continue;
        }
        let has_commands = page.commands().next().is_some();
        let is_tested = TESTED_PAGES.contains(&page.path.as_str());

        assert_eq!(has_commands, is_tested, "{}", page.path);
    }
}

/// The README has no room to set its examples up, so it quotes pages that do.
#[test]
fn the_examples_of_the_readme_are_those_of_tested_pages() {
    let readme = Page::read("README.md");
    let pages: Vec<Page> = TESTED_PAGES.iter().map(|path| Page::read(path)).collect();
    assert!(readme.commands().count() > 0);

    for example in readme.commands() {
        let is_quoted = pages.iter().flat_map(Page::commands).any(|tested| {
            tested.text == example.text && output::matches(&example.output, &tested.output)
        });

        assert!(
            is_quoted,
            "README.md:{}: no tested page shows this output of `{}`",
            example.line, example.text
        );
    }
}

/// Readers do not see a block's attributes, so the text must say where the block goes.
#[test]
fn the_text_before_a_file_names_it() {
    for page in Page::all() {
        for action in &page.actions {
            if let Action::Write(file) = action {
                assert!(
                    file.introduction.contains(&file.path),
                    "{}:{}: the paragraph before this block does not name `{}`",
                    page.path,
                    file.line,
                    file.path
                );
            }
        }
    }
}
