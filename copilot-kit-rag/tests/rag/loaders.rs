use std::io::{Cursor, Write};

use copilot_kit_rag::{Chunking, Document, Index, RagError, SkipCause};
use proptest::prelude::*;

use crate::support::{MAX_FILE_BYTES, cause, seeded};

fn text(name: &str, bytes: impl AsRef<[u8]>) -> String {
    Document::from_bytes(name, bytes).unwrap().text()
}

/// The best passage for each query, as `place | heading | text`.
async fn hits<const N: usize>(
    name: &str,
    bytes: impl AsRef<[u8]>,
    queries: [&str; N],
) -> Vec<String> {
    let index = Index::builder().chunking(Chunking::words(8)).tfidf().unwrap();
    index.add(Document::from_bytes(name, bytes).unwrap()).await.unwrap();
    let mut hits = Vec::new();
    for query in queries {
        let hit = index.search(query).await.unwrap().into_iter().next().expect(query);
        hits.push(format!("{hit} | {} | {}", hit.heading.as_deref().unwrap_or("-"), hit.text));
    }
    hits
}

fn skip_cause(name: &str, bytes: impl AsRef<[u8]>) -> SkipCause {
    match cause(Document::from_bytes(name, bytes)) {
        RagError::Unreadable(skipped) if skipped.name == name => skipped.cause,
        other => panic!("{other}"),
    }
}

const MARKDOWN: &str = "---\nby: Ann\n---\n# Guide\n## Set `up`\n\n```sh\n# a comment\n```\n\n\
                        Usage\n-----\nRun it daily.\n\n## Lonely\n";

#[tokio::test]
async fn markdown_is_divided_at_its_headings_however_it_was_saved() {
    let utf16 = format!("\u{feff}{MARKDOWN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = format!("\u{feff}{}", MARKDOWN.replace('\n', "\r\n")).into_bytes();
    for bytes in [MARKDOWN.into(), windows, MARKDOWN.replace('\n', "\r").into_bytes(), utf16] {
        assert_eq!(
            hits("a.MD", bytes, ["Ann", "comment", "daily", "lonely"]).await,
            [
                "a.MD:1-3 | - | ---\nby: Ann\n---",
                "a.MD:7-9 | Guide > Set up | ```sh\n# a comment\n```",
                "a.MD:13 | Guide > Usage | Run it daily.",
                "a.MD:15 | Guide > Lonely | Lonely",
            ]
        );
    }
}

#[tokio::test]
async fn html_gives_what_a_reader_sees_with_its_lines() {
    let html = "<style>p { color: red }</style><script>if (a<b) hidden()</script>\n\
                <nav><h2>Menu</h2></nav><h1>Fish &amp; <em>chips</em></h1>\n\
                <p>Cod is\n   <b>fr</b>esh&nbsp;today.<!-- hidden -->\n\
                <h2>Prices</h2><table><tr><th>Dish<th>Cost\n<tr><td>Hake<td>&pound;9</table>";
    assert_eq!(
        hits("a.html", html, ["fresh", "hake"]).await,
        [
            "a.html:3-4 | Fish & chips | Cod is fresh today.",
            "a.html:5-6 | Fish & chips > Prices | Dish | Cost \nHake | £9",
        ]
    );
    assert!(!["hidden", "color", "Menu"].iter().any(|word| text("a.html", html).contains(word)));
    assert_eq!(text("deep.html", "<div>".repeat(100_000) + "bottom"), "bottom");
}

#[test]
fn an_element_with_no_end_tag_does_not_swallow_the_page() {
    for start in [
        "<title/><script src='a.js'/>",
        "<svg><style/></svg>",
        "<div><nav><div>Menu</div>More</div>",
    ] {
        assert_eq!(text("a.xhtml", format!("{start}<p>Kept.</p>")), "Kept.");
    }
}

#[test]
fn values_are_never_labelled_with_what_is_not_a_header() {
    for (csv, expected) in [
        (",price\ntea,2\njam,3", "tea; price: 2\njam; price: 3"),
        (
            "By,Ann\nOn,Monday\n\nitem,price,note\ntea,2,hot",
            "By; Ann\nOn; Monday\nitem: tea; price: 2; note: hot",
        ),
        ("item,price\ntea,2,hot\njam,3,red", "item: tea; price: 2; hot\nitem: jam; price: 3; red"),
        ("note\nsoon; later\nnow\nnever", "note\nsoon; later\nnow\nnever"),
    ] {
        assert_eq!(text("a.csv", csv), expected);
    }
}

#[tokio::test]
async fn rows_carry_their_column_names_in_any_dialect() {
    let expected = "name: Ann; note: red, big\nname: Bob; note: two lines";
    for csv in [
        "name,note\nAnn,\"red, big\"\nBob,\"two\nlines\"\n",
        "\u{feff}name;note\r\n\r\nAnn;red, big\r\n;\r\nBob;\"two\r\nlines\"",
        "sep=|\nname|note|\nAnn|red, big|\nBob|two lines|\n",
        "name\tnote\n Ann \tred, big\nBob\ttwo lines\n",
    ] {
        assert_eq!(text("a.csv", csv), expected);
    }
    assert_eq!(text("a.csv", "Stock,\n\nitem,price\ntea,2\n"), "Stock\nitem: tea; price: 2");
    assert_eq!(
        text("a.csv", "item;price\ntea;2,50\njam;3,10"),
        "item: tea; price: 2,50\nitem: jam; price: 3,10"
    );
    assert_eq!(text("a.csv", "Ann\nBob"), "Ann\nBob");
    assert_eq!(text("a.csv", "Ann,Bob"), "Ann; Bob");
    let csv = "name,note\nAnn,\"one\ntwo three\"\n\nBob,four five six\n";
    assert_eq!(hits("a.csv", csv, ["Bob"]).await, ["a.csv:5 | - | name: Bob; note: four five six"]);
}

#[tokio::test]
async fn records_and_code_keep_their_lines() {
    let records = "{\"by\":{\"name\":\"Ann\"},\"tags\":[1,true],\"x\":null}\n\n{\"text\":\"caf\\u00e9 is open\"}\n{\"cut";
    assert_eq!(
        text("a.jsonl", records),
        "by.name: Ann; tags: 1; tags: true\ntext: café is open\n{\"cut"
    );
    assert_eq!(
        hits("a.jsonl", records, ["cafe"]).await,
        ["a.jsonl:3-4 | - | text: café is open\n{\"cut"]
    );
    let code = "fn one() {\n    first(1, 2);\n}\n\nfn two() {\n    second();\n}\n";
    assert_eq!(
        hits("a.rs", code, ["second"]).await,
        ["a.rs:5-7 | - | fn two() {\n    second();\n}"]
    );
}

fn docx(parts: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, xml) in parts {
        zip.start_file(format!("word/{name}.xml"), zip::write::SimpleFileOptions::default())
            .unwrap();
        write!(zip, "<w:root xmlns:w='w'>{xml}</w:root>").unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[tokio::test]
async fn word_documents_give_headings_tables_and_notes() {
    let styles = "<w:style w:styleId='berschrift1'><w:name w:val='heading 1'/></w:style>";
    let body = "<w:p><w:pPr><w:pStyle w:val='berschrift1'/></w:pPr><w:r><w:t>Leave</w:t></w:r></w:p>\
        <w:p><w:r><w:t>R&amp;D gets thir</w:t></w:r><w:del><w:r><w:delText>old</w:delText></w:r></w:del>\
        <w:r><w:t>ty days of paid leave.</w:t></w:r></w:p><w:tbl><w:tr><w:tc><w:p><w:r><w:t>Oslo</w:t></w:r></w:p>\
        </w:tc><w:tc><w:p><w:r><w:t>25</w:t></w:r></w:p></w:tc></w:tr></w:tbl>";
    let notes = "<w:p><w:r><w:t>Except interns.</w:t></w:r></w:p>";
    let file = docx(&[("styles", styles), ("document", body), ("footnotes", notes)]);
    assert_eq!(
        hits("a.docx", file, ["thirty", "Oslo", "interns"]).await,
        [
            "a.docx | Leave | R&D gets thirty days of paid leave.",
            "a.docx | Leave | Oslo | 25 |",
            "a.docx | - | Except interns.",
        ]
    );
}

#[tokio::test]
async fn word_passages_are_on_the_pages_that_word_marked() {
    let paragraph = |text: &str| {
        let text = text.replace('^', "</w:t><w:lastRenderedPageBreak/><w:t>");
        format!("<w:p><w:r><w:t>{text}</w:t></w:r></w:p>")
    };
    let cell = format!("<w:tc>{}</w:tc>", paragraph("A row that runs ^over two pages"));
    let body = [
        paragraph("Apples are the subject of this page."),
        paragraph("^Pears start the second page, and ^go on."),
        format!("<w:tbl><w:tr>{cell}{cell}</w:tr></w:tbl>"),
        paragraph("Plums come after the table, on four."),
    ];
    // Word on the web gives the main part this name.
    let file = docx(&[("document2", &body.concat()), ("footnotes", &paragraph("Figs."))]);
    let hits = hits("a.docx", file, ["apples", "pears", "plums", "figs"]).await;
    let places: Vec<_> = hits.iter().filter_map(|hit| hit.split(" | ").next()).collect();
    assert_eq!(places, ["a.docx, page 1", "a.docx, page 2", "a.docx, page 4", "a.docx"]);
}

/// A PDF with these page contents. In its font `/M`, `A` maps to half a surrogate pair.
fn pdf(pages: &[&str]) -> Vec<u8> {
    let stream = |data: &str| format!("<< /Length {} >>\nstream\n{data}\nendstream", data.len());
    let kids: String = (0..pages.len()).map(|n| format!("{} 0 R ", 6 + n * 2)).collect();
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!("<< /Type /Pages /Kids [{kids}] /Count {} >>", pages.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".into(),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /ToUnicode 5 0 R >>".into(),
        stream(
            "/CIDInit /ProcSet findresource begin 12 dict begin begincmap /CMapName /M def \
             1 begincodespacerange <00> <FF> endcodespacerange \
             1 beginbfchar <41> <D835> endbfchar endcmap end end",
        ),
    ];
    for content in pages {
        objects.push(format!(
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Contents {} 0 R \
             /Resources << /Font << /F 3 0 R /M 4 0 R >> >> >>",
            objects.len() + 2
        ));
        objects.push(stream(&format!("BT /F 12 Tf 50 700 Td {content} ET")));
    }
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (object, number) in objects.iter().zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let (size, start) = (objects.len() + 1, file.len());
    format!("{file}xref\n0 {size}\n{table}trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{start}\n%%EOF").into()
}

#[tokio::test]
async fn pdfs_give_pages_with_words_from_their_gaps() {
    let second =
        "[(Ker) 20 (ned) -300 (words and hy-)] TJ 0 -14 Td (phens) Tj 0 -14 Td 2 Tr (Bold) Tj";
    assert_eq!(
        hits("a.pdf", pdf(&["(First page.) Tj", "", second]), ["first", "hyphens"]).await,
        ["a.pdf, page 1 | - | First page.", "a.pdf, page 3 | - | Kerned words and hyphens\nBold"]
    );
}

#[tokio::test]
async fn a_broken_character_costs_a_pdf_only_that_character() {
    let file = pdf(&["(The area ) Tj /M 12 Tf (A) Tj /F 12 Tf ( of a circle.) Tj"]);
    let hit = hits("a.pdf", file, ["circle"]).await.remove(0);
    assert!(hit.contains("The area ") && hit.ends_with(" of a circle."), "{hit}");
}

#[test]
fn a_file_that_gives_nothing_says_why() {
    assert_eq!(skip_cause("a.txt", " \n"), SkipCause::NoText);
    assert_eq!(skip_cause("empty.pdf", ""), SkipCause::NoText);
    assert_eq!(skip_cause("scan.pdf", pdf(&[""])), SkipCause::NoText);
    assert_eq!(text("log.txt", "a stray\0 byte"), "a stray byte");
    assert_eq!(skip_cause("a.png", b"\x89PNG\0"), SkipCause::Binary);
    assert_eq!(skip_cause("latin1.txt", b"caf\xe9"), SkipCause::Encoding);
    assert_eq!(skip_cause("huge.txt", vec![0; MAX_FILE_BYTES + 1]), SkipCause::TooLarge);
    assert!(matches!(skip_cause("a.pdf", "<html>Not found"), SkipCause::Malformed(_)));
    assert!(matches!(skip_cause("a.docx", "text"), SkipCause::Malformed(_)));
    assert!(matches!(skip_cause("a.docx", docx(&[("other", "")])), SkipCause::Malformed(_)));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_text_parser_fails_or_loses_a_word(noise in "(é|\\PC|\n|\"|,|;|#|> |- |```|\\{|\t|=){0,60}") {
        for name in ["a.md", "a.csv", "a.jsonl", "a.txt", "a.html"] {
            let text = text(name, format!("needle<br>\n\nfirst\n\n{noise}"));
            prop_assert!(text.contains("needle"), "{name}: {text}");
        }
    }
}
