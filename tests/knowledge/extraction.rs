//! The indexed text means what the document means to its reader.

use std::io::{Cursor, Write};

use super::{DECLARED, DOCUMENTS, FIND, fixture, search, upload};
use crate::support::*;

async fn start_app() -> App {
    App::with_settings(Store::Sqlite, &format!("{SETTINGS}{DECLARED}"), &[FIND]).await
}

async fn extract_passages(app: &App, name: &str, content: impl Into<Vec<u8>>) -> Vec<String> {
    let stored = upload(app, &format!("source={name}"), content).await.expect(200);
    let document = app.get(&format!("{DOCUMENTS}/{}", stored["id"].as_str().unwrap())).await.expect(200);
    list(&document["content"]).iter().map(|passage| passage["text"].as_str().unwrap().to_owned()).collect()
}

/// Each part is a path and the content of its root element.
fn build_docx(parts: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, xml) in parts {
        let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(format!("word/{path}"), options).unwrap();
        write!(archive, "<root>{xml}</root>").unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[tokio::test]
async fn markdown_comments_are_removed_except_in_code() {
    let app = start_app().await;
    let cases = [
        ("<div>\n<!-- secret -->A\n</div>", "<div>\nA\n</div>"),
        ("<!-- x --> <!-- secret -->\n\nA", "A"),
        ("A <!-- secret\n\n# secret\n\nsecret -->B", "A B"),
        ("> - A<!-- secret -->", "> - A"),
        ("A\n\n[//]: # (secret)\n[note]: <> (secret)", "A"),
        ("A\n\n<!-- secret\n\nsecret", "A"),
        ("Write `<!-- x -->` or \\<!-- y -->.", "Write `<!-- x -->` or \\<!-- y -->."),
        ("```\n<!-- x -->\n```", "```\n<!-- x -->\n```"),
        ("---\n# secret\n\ntags: [a]\n...\nA", "A"),
    ];
    for (markdown, expected) in cases {
        assert_eq!(extract_passages(&app, "a.md", markdown).await, [expected], "{markdown}");
    }
}

#[tokio::test]
async fn every_passage_of_a_long_table_has_the_header() {
    let app = start_app().await;
    let build_rows =
        |template: &str| -> String { (0..300).map(|index| template.replace('N', &index.to_string())).collect() };
    let docx_row = "<tr><tc><p><r><t>LEFT</t></r></p></tc><tc><p><r><t>RIGHT</t></r></p></tc></tr>";
    let docx_header = docx_row.replace("LEFT", "Part").replace("RIGHT", "Fee");
    let docx_rows = build_rows(&docx_row.replace("LEFT", "pN").replace("RIGHT", "N"));
    let documents = [
        ("a.md", format!("| Part | Fee |\n| --- | --- |\n{}", build_rows("| pN | N |\n")).into_bytes()),
        ("a.html", format!("<table><tr><td>Part<td>Fee{}</table>", build_rows("<tr><td>pN<td>N")).into_bytes()),
        ("a.docx", build_docx(&[("document.xml", &format!("<tbl>{docx_header}{docx_rows}</tbl>"))])),
    ];
    for (name, content) in documents {
        let passages = extract_passages(&app, name, content).await;
        let mut rows = String::new();
        for passage in &passages {
            assert!(passage.len() <= 1500, "{name}");
            rows +=
                passage.strip_prefix("| Part | Fee |\n| --- | --- |\n").unwrap_or_else(|| panic!("{name}: {passage}"));
            rows.push('\n');
        }
        assert_eq!(rows, build_rows("| pN | N |\n"), "{name}");
    }
}

#[tokio::test]
async fn html_keeps_marks_spans_and_notes_and_omits_hidden_elements() {
    let app = start_app().await;
    let cases = [
        ("<p><del>Free.</del> 10<sup>3</sup><span hidden> secret</span>", "~~Free.~~ 10^3^"),
        ("<article><p>A</p><footer>Note</footer></article><footer>Imprint</footer>", "A\n\nNote"),
        (
            "<table><tr><th>Zone<th colspan=2>Fee<tr><td rowspan=2>EU<td><td>4<tr><td>1<td>2<tr hidden><td>x</table>",
            "| Zone | Fee | Fee |\n| --- | --- | --- |\n| EU |  | 4 |\n| EU | 1 | 2 |",
        ),
    ];
    for (html, expected) in cases {
        assert_eq!(extract_passages(&app, "a.html", html).await, [expected], "{html}");
    }
}

#[tokio::test]
async fn docx_keeps_labels_links_and_hyphens_and_omits_hidden_text() {
    let app = start_app().await;
    let numbering = r#"<abstractNum abstractNumId="0">
        <lvl ilvl="0"><start val="4"/><numFmt val="upperRoman"/><lvlText val="Art. %1"/></lvl>
        <lvl ilvl="1"><start val="1"/><numFmt val="lowerLetter"/><lvlText val="%1(%2)"/></lvl></abstractNum>
        <num numId="1"><abstractNumId val="0"/></num>"#;
    let clauses = [0, 1, 1, 0, 1].map(|level| {
        format!(r#"<p><pPr><numPr><ilvl val="{level}"/><numId val="1"/></numPr></pPr><r><t>x</t></r></p>"#)
    });
    let inline = r#"<p><r><t>3</t><noBreakHyphen/><t>5 days </t></r><hyperlink id="r1"><r><t>form</t></r></hyperlink>
        <r><rPr><vanish/></rPr><t>secret</t></r><moveFrom><r><t>secret</t></r></moveFrom>
        <r><footnoteReference id="2"/></r><r><rPr><strike/></rPr><t>free</t></r></p>"#;
    let content = build_docx(&[
        ("document.xml", &(clauses.concat() + inline)),
        ("numbering.xml", numbering),
        ("footnotes.xml", r#"<footnote id="2"><p><r><t>Weekdays.</t></r></p></footnote>"#),
        ("_rels/document.xml.rels", r#"<Relationship Id="r1" Target="https://example.com/form"/>"#),
    ]);
    let expected = "Art. IV x\n\nIV(a) x\n\nIV(b) x\n\nArt. V x\n\nV(a) x\n\n\
        3-5 days [form](https://example.com/form) [Weekdays.]~~free~~";
    assert_eq!(extract_passages(&app, "a.docx", content).await, [expected]);
}

#[tokio::test]
async fn commas_within_cells_are_not_taken_for_the_separator() {
    let app = start_app().await;
    for separator in [";", "\t", "|"] {
        let content = "Item;Fee, net, EUR\nLid;1,5,0\n".replace(';', separator);
        assert_eq!(extract_passages(&app, "a.csv", content).await, ["Item: Lid\nFee, net, EUR: 1,5,0"]);
    }
}

#[tokio::test]
async fn header_with_an_empty_first_cell_is_not_skipped_as_a_title() {
    let app = start_app().await;
    assert_eq!(extract_passages(&app, "a.csv", ",Fee\nLid,4\nCord,2\n").await, ["Lid\nFee: 4", "Cord\nFee: 2"]);
}

#[tokio::test]
async fn word_hyphenated_at_a_line_end_is_found() {
    let app = start_app().await;
    upload(&app, "source=a.txt", "The guaran-\ntee is well-\nknown.").await.expect(200);
    for query in ["guarantee", "known"] {
        assert_eq!(search(&app, json!({ "query": query })).await[0]["source"], "a.txt", "{query}");
    }
}

#[tokio::test]
async fn code_fence_around_a_csv_is_not_a_row() {
    let app = start_app().await;
    for content in ["```csv\nItem,Fee\nLid,4\n```\n", "\n~~~\r\nItem;Fee\r\nLid;4\r\n~~~"] {
        assert_eq!(extract_passages(&app, "a.csv", content).await, ["Item: Lid\nFee: 4"], "{content}");
    }
}

/// Chromium printed the fixture. Page 1 is bidirectional, page 2 has a font with a width range, and page 3 has no text.
#[tokio::test]
async fn pdf_text_is_in_logical_order_without_extra_spaces() {
    let app = start_app().await;
    let passages = extract_passages(&app, "a.pdf", fixture("printed.pdf")).await;
    let lines: Vec<_> = passages.iter().flat_map(|passage| passage.lines()).filter(|line| !line.is_empty()).collect();
    let expected = [
        "האחריות היא 24 חודשים (לא כולל iPhone 15), בהנחה של 12.5%.",
        "لا يشمل الضمان خصم 50% في 2027-01-05",
        "\u{5e9}\u{5b8}\u{5c1}\u{5dc}\u{5d5}\u{5b9}\u{5dd} \u{5e2}\u{5d5}\u{5b9}\u{5dc}\u{5b8}\u{5dd}",
        "מחיר כמות",
        "10 20",
        "The Hebrew word for warranty is אחריות, as printed.",
        "Order 12345678 costs 90 euros.",
    ];
    assert_eq!(lines, expected);
}

#[tokio::test]
async fn upload_reports_pdf_pages_without_text() {
    let app = start_app().await;
    let partial = upload(&app, "source=a.pdf", fixture("printed.pdf")).await.expect(200);
    assert_eq!(partial["warnings"], json!(["`a.pdf` has pages without text, which need OCR if they are scans: p. 3"]));
    assert_eq!(upload(&app, "source=b.md", "Complete.").await.expect(200)["warnings"], json!([]));
}
