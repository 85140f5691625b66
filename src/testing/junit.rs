//! Verdicts as JUnit XML, which CI services read.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::Verdict;

/// A suite for each file.
pub fn junit(verdicts: &[Verdict]) -> io::Result<Vec<u8>> {
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    group(&mut xml, "testsuites", "heddle", verdicts, |xml| {
        verdicts.chunk_by(|one, other| one.path == other.path).try_for_each(|file| {
            group(xml, "testsuite", &file[0].path, file, |xml| file.iter().try_for_each(|verdict| case(xml, verdict)))
        })
    })?;
    Ok(xml.into_inner())
}

type Xml = Writer<Vec<u8>>;

fn group(
    xml: &mut Xml,
    tag: &str,
    name: &str,
    verdicts: &[Verdict],
    content: impl FnOnce(&mut Xml) -> io::Result<()>,
) -> io::Result<()> {
    let failures = verdicts.iter().filter(|verdict| !verdict.problems.is_empty()).count();
    let (tests, failures) = (verdicts.len().to_string(), failures.to_string());
    let attributes =
        [("name", &*legal(name)), ("tests", &tests), ("failures", &failures), ("time", &seconds(verdicts))];
    xml.create_element(tag).with_attributes(attributes).write_inner_content(content).map(drop)
}

fn case(xml: &mut Xml, verdict: &Verdict) -> io::Result<()> {
    let (name, path, time) = (legal(&verdict.name), legal(&verdict.path), seconds(std::slice::from_ref(verdict)));
    let element =
        xml.create_element("testcase").with_attributes([("name", &*name), ("classname", &path), ("time", &time)]);
    if verdict.problems.is_empty() {
        return element.write_empty().map(drop);
    }
    let text = legal(&verdict.problems.join("\n"));
    let failure = |xml: &mut Xml| {
        let message = ("message", text.lines().next().unwrap_or_default());
        xml.create_element("failure").with_attribute(message).write_text_content(BytesText::new(&text)).map(drop)
    };
    element.write_inner_content(failure).map(drop)
}

fn seconds(verdicts: &[Verdict]) -> String {
    format!("{:.3}", verdicts.iter().map(|verdict| verdict.took.as_secs_f64()).sum::<f64>())
}

/// XML has no way to write these, not even escaped.
fn legal(text: &str) -> String {
    text.replace(|c: char| (c < ' ' && !matches!(c, '\n' | '\t')) || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}
