//! Follows every link between the pages, to its file and its heading.

use std::collections::HashSet;
use std::path::PathBuf;

use pulldown_cmark::{Event, Tag, TagEnd};

use crate::page::{Page, repository};

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in local_links(&page) {
            if !is_sound(&link) {
                broken.push(format!("{}:{}: {}", page.path, link.line, link.written));
            }
        }
    }

    assert!(broken.is_empty(), "\n{}", broken.join("\n"));
}

#[test]
fn the_index_links_to_every_page_of_the_manual() {
    let index = Page::read("docs/README.md");
    let linked: HashSet<PathBuf> = local_links(&index)
        .into_iter()
        .filter_map(|link| link.file.canonicalize().ok())
        .collect();

    for page in Page::all() {
        if page.path.starts_with("docs/") && page.path != index.path {
            let file = page.file().canonicalize().unwrap();
            assert!(linked.contains(&file), "{} is not in the index", page.path);
        }
    }
}

struct Link {
    line: usize,
    written: String,
    file: PathBuf,
    anchor: Option<String>,
}

/// Returns the links and images of a page, other than those on the web.
fn local_links(page: &Page) -> Vec<Link> {
    let mut links = Vec::new();
    for (event, range) in page.parser().into_offset_iter() {
        let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else {
            continue;
        };
        if dest_url.starts_with("https://") {
            continue;
        }

        let (path, anchor) = match dest_url.split_once('#') {
            Some((path, anchor)) => (path, Some(anchor.to_owned())),
            None => (&*dest_url, None),
        };
        let file = if path.is_empty() {
            page.file()
        } else {
            page.file().parent().unwrap().join(path)
        };
        links.push(Link {
            line: page.line_at(range.start),
            written: dest_url.to_string(),
            file,
            anchor,
        });
    }
    links
}

fn is_sound(link: &Link) -> bool {
    if !link.file.exists() {
        return false;
    }
    let Some(anchor) = &link.anchor else {
        return true;
    };

    let path = link.file.strip_prefix(repository()).unwrap();
    anchors(&Page::read(path.to_str().unwrap())).contains(anchor)
}

/// Returns the anchors that GitHub gives to the headings of a page.
fn anchors(page: &Page) -> HashSet<String> {
    let mut anchors = HashSet::new();
    let mut heading = String::new();

    for event in page.parser() {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading += &text,
            Event::End(TagEnd::Heading(_)) => {
                let slug = slug(&heading);
                let mut anchor = slug.clone();
                let mut repeats = 0;
                while !anchors.insert(anchor) {
                    repeats += 1;
                    anchor = format!("{slug}-{repeats}");
                }
            }
            _ => {}
        }
    }
    anchors
}

fn slug(heading: &str) -> String {
    let mut slug = heading.to_lowercase().replace(' ', "-");
    slug.retain(|character| character.is_alphanumeric() || matches!(character, '-' | '_'));
    slug
}
