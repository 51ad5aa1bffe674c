//! Small PDFs and images that the tests make for themselves.

/// This draws an image over a whole page.
const SCANNED_PAGE: &str = "q 612 0 0 792 0 0 cm /Image Do Q";

/// Returns a PDF with one line of text on each page. A page without text is a scan.
pub(crate) fn pdf(pages: &[&str]) -> Vec<u8> {
    let mut streams = Vec::new();
    for text in pages {
        let drawing = if text.is_empty() {
            SCANNED_PAGE.to_owned()
        } else {
            format!("BT /Font 12 Tf 72 700 Td ({text}) Tj ET")
        };
        streams.push(stream("", drawing.as_bytes()));
    }
    pdf_of_streams(&streams)
}

/// Returns a stream object with these additional entries in its dictionary.
pub(crate) fn stream(entries: &str, data: &[u8]) -> Vec<u8> {
    let head = format!("<< /Length {} {entries} >>\nstream\n", data.len());
    [head.as_bytes(), data, b"\nendstream"].concat()
}

/// Returns a PDF with a page for each content stream. The pages can use `/Font` and `/Image`, and
/// `/Self` is the first page's stream.
pub(crate) fn pdf_of_streams(streams: &[Vec<u8>]) -> Vec<u8> {
    let page_number = |index: usize| 5 + 2 * index;
    let kids: String = (0..streams.len())
        .map(|index| format!("{} 0 R ", page_number(index)))
        .collect();
    let image = "/Subtype /Image /Width 2 /Height 2 /ColorSpace /DeviceGray /BitsPerComponent 8";

    let mut objects: Vec<Vec<u8>> = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".into(),
        format!("<< /Type /Pages /Kids [{kids}] /Count {} >>", streams.len()).into(),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".into(),
        stream(image, b"\x00\xFF\xFF\x00"),
    ];
    for (index, contents) in streams.iter().enumerate() {
        let page = format!(
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents {} 0 R /Resources \
             << /Font << /Font 3 0 R >> /XObject << /Image 4 0 R /Self 6 0 R >> >> >>",
            page_number(index) + 1
        );
        objects.push(page.into());
        objects.push(contents.clone());
    }
    pdf_of_objects(&objects)
}

/// Returns a PDF of these objects, numbered from 1. The first is its catalog.
pub(crate) fn pdf_of_objects(objects: &[Vec<u8>]) -> Vec<u8> {
    let size = objects.len() + 1;
    let mut file = b"%PDF-1.4\n".to_vec();
    let mut table = format!("xref\n0 {size}\n0000000000 65535 f \n");

    for (index, object) in objects.iter().enumerate() {
        table += &format!("{:010} 00000 n \n", file.len());
        file.extend(format!("{} 0 obj\n", index + 1).bytes());
        file.extend(object);
        file.extend(b"\nendobj\n");
    }

    let start = file.len();
    table += &format!("trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{start}\n%%EOF\n");
    file.extend(table.bytes());
    file
}

/// Returns the header and the end of a PNG with these sides. It has no pixels to decode.
pub(crate) fn png(width: u32, height: u32) -> Vec<u8> {
    let mut file = b"\x89PNG\r\n\x1A\n\0\0\0\x0DIHDR".to_vec();
    file.extend(width.to_be_bytes());
    file.extend(height.to_be_bytes());
    file.extend(b"\x08\0\0\0\0\0\0\0\0");
    file.extend(b"\0\0\0\0IEND\xAE\x42\x60\x82");
    file
}

/// Returns a PNG of about this many bytes.
pub(crate) fn png_of_size(bytes: usize) -> Vec<u8> {
    let mut file = png(100, 100);
    let end = file.split_off(file.len() - 12);
    let filler: Vec<u8> = (0..=250).collect();
    [file, filler.repeat(bytes / filler.len()), end].concat()
}
