//! Reading PDFs: sound ones, broken ones, and those that are made to hurt a parser.

use super::samples::{pdf, pdf_of_objects, pdf_of_streams, png, stream};
use crate::gateways::CHAT_COMPLETIONS;
use crate::support::{Outcome, Project, assert_contains, last_message, run_to_end, string};

/// Returns a project whose model is sent only the text of a PDF.
fn text_only() -> Project {
    Project::reading_files(CHAT_COMPLETIONS, "")
}

/// Returns the text that a model is sent for a PDF.
#[track_caller]
fn text_of(bytes: &[u8]) -> String {
    let project = text_only();
    project.run_on(&[("a.pdf", bytes)]).exits(0);

    let request = &project.model.requests()[0];
    let question = string(&last_message(request)["content"]);
    let (_, text) = question.split_once("<file name=\"a.pdf\">\n").unwrap();
    text.trim_end_matches("\n</file>").to_owned()
}

fn one_page(drawing: &str) -> Vec<u8> {
    pdf_of_streams(&[stream("", drawing.as_bytes())])
}

/// Asserts that stipule has ended by itself, and has named the file if it has failed.
#[track_caller]
fn assert_survives(outcome: Outcome) {
    let document = outcome.json();
    if document["status"] != "succeeded" {
        assert_contains(string(&document["error"]["message"]), "a.pdf");
    }
}

#[test]
fn text_is_read_in_the_order_of_the_page() {
    let drawing = "BT /Font 10 Tf 300 600 Td (12.50) Tj -228 0 Td [(T) 80 (otal) -280 (due)] TJ \
                   0 100 Td (Invoice) Tj 14 TL (No. 7) ' ET \
                   BT /Font 10 Tf 0 1 -1 0 20 100 Tm (In the margin) Tj ET \
                   q 40 0 0 40 500 700 cm /Image Do Q";

    let text = text_of(&one_page(drawing));

    assert_eq!(text, "Invoice\nNo. 7\nTotal due\t12.50\nIn the margin");
}

#[test]
fn a_scanned_page_among_others_leaves_a_note() {
    let text = text_of(&pdf(&["One", "", "Three"]));

    assert_eq!(
        text,
        "One\n\n[Page 2 is an image, whose text cannot be read.]\n\nThree"
    );
}

#[test]
fn a_scanners_stamp_is_not_the_text_of_a_scan_and_recognized_text_is() {
    let scan = "q 612 0 0 792 0 0 cm /Image Do Q BT /Font 8 Tf 9 9 Td";
    let stamped = one_page(&format!("{scan} (Scanned by a phone) Tj ET"));
    let recognized = one_page(&format!("{scan} 3 Tr (Total 12.50) Tj ET"));

    assert_contains(
        &text_only().refusal_of(&[("a.pdf", &stamped)]),
        "it is a scan",
    );
    assert_eq!(text_of(&recognized), "Total 12.50");
}

#[test]
fn a_pdf_whose_offsets_are_wrong_is_repaired_as_a_viewer_would() {
    let shifted = [
        b"Warning: headers already sent\n".as_slice(),
        &pdf(&["One"]),
    ]
    .concat();

    assert_eq!(text_of(&shifted), "One");
}

#[test]
fn a_broken_file_is_refused_before_the_run() {
    let whole = pdf(&["One", "Two"]);
    let cases: [(&[u8], &str); 5] = [
        (
            &whole[..whole.len() * 2 / 3],
            "it is a broken PDF: the file is cut off",
        ),
        (b"%PDF-1.7\nnothing\n%%EOF", "it is a broken PDF"),
        (
            &png(2, 2)[..20],
            "it is a broken image: the file is cut off",
        ),
        (
            b"\xFF\xD8\xFF\xE0\0\x10JFIF",
            "it is a broken image: the file is cut off",
        ),
        (&png(0, 2), "it has no pixels"),
    ];
    for (bytes, reason) in cases {
        let project = text_only();

        project.run_on(&[("mine", bytes)]).exits(2).prints(reason);

        assert!(project.model.requests().is_empty());
    }
}

#[test]
fn a_pdf_that_recurses_does_no_harm() {
    let nested = format!("<< /Type /Catalog /Pages {} >>", "[".repeat(1_000_000));
    let own_parent = "<< /Type /Pages /Kids [2 0 R] /Count 1 >>";
    let catalog = "<< /Type /Catalog /Pages 2 0 R >>";
    let own_form = stream("/Subtype /Form /BBox [0 0 9 9]", b"/Self Do");

    for bytes in [
        pdf_of_objects(&[nested.into()]),
        pdf_of_objects(&[catalog.into(), own_parent.into()]),
        pdf_of_streams(&[own_form]),
    ] {
        let outcome = text_only().run_on(&[("a.pdf", &bytes)]);

        assert_contains(string(&outcome.json()["error"]["message"]), "a.pdf");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_pdf_that_inflates_without_end_meets_the_memory_limit() {
    // The pair 129, 129 stands for 128 bytes of 129, so each filter multiplies the size by 64.
    let filters = format!("/Filter [{}]", "/RunLengthDecode ".repeat(6));
    // Each filter needs an end mark, 128, which the filter before it passes on as a literal.
    let mut end_marks = vec![128];
    for _ in 1..6 {
        end_marks.insert(0, end_marks.len() as u8 - 1);
        end_marks.push(128);
    }
    let data = [vec![129, 129], end_marks].concat();
    let bomb = pdf_of_streams(&[stream(&filters, &data)]);

    let message = text_only().refusal_of(&[("a.pdf", &bomb)]);

    assert_contains(&message, "more than 1 GiB of memory");
}

#[test]
fn no_mutated_pdf_crashes_the_process() {
    const WORDS: [&str; 9] = [
        "[",
        "<<",
        "(",
        " 2 0 R ",
        " -1 ",
        " 99999999999999999999 ",
        "/Filter /FlateDecode",
        " /Self Do ",
        " 0 0 0 0 0 0 cm ",
    ];
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
    let original = pdf(&["Invoice 7", "", "Total 12.50"]);
    let project = text_only();
    let mut random = fastrand::Rng::with_seed(20);

    for _ in 0..rounds {
        let mut bytes = original.clone();
        for _ in 0..random.usize(1..6) {
            let start = random.usize(9..bytes.len() - 20);
            match random.u8(..3) {
                0 => bytes[start] = random.u8(..),
                1 => _ = bytes.drain(start..start + random.usize(..20)),
                _ => _ = bytes.splice(start..start, random.choice(WORDS).unwrap().bytes()),
            }
        }

        assert_survives(project.run_on(&[("a.pdf", &bytes)]));
    }
    assert!(!project.model.requests().is_empty(), "no PDF could be read");
}

#[test]
#[ignore = "needs Python with the reportlab, pypdf and cryptography packages"]
fn pdfs_from_real_writers_are_read_unless_they_need_a_password() {
    let project = text_only();
    let writer = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/write_pdfs.py");
    run_to_end(project.program("python3").arg(writer), "").exits(0);
    let read = |name: &str| std::fs::read(project.root().join(name)).unwrap();
    let expected = "Invoice 4711 for Müller\nItem\tPrice\nOffice chair\t1.100,10 €";

    assert_eq!(text_of(&read("plain.pdf")), expected);
    assert_eq!(text_of(&read("turned.pdf")), expected);
    assert_eq!(text_of(&read("form.pdf")), "Customer\tAda Lovelace");
    for cipher in ["RC4-40", "RC4-128", "AES-128", "AES-256"] {
        assert_eq!(
            text_of(&read(&format!("restricted-{cipher}.pdf"))),
            expected
        );

        let locked = read(&format!("locked-{cipher}.pdf"));
        project
            .run_on(&[("a.pdf", &locked)])
            .exits(2)
            .prints("needs a password");
    }
}
