use super::{Content, MOST_SECTIONS, Section};
use crate::value::excerpt;

/// Gathers text under the headings that lead to it.
#[derive(Default)]
pub struct Outline {
    above: Vec<(u8, String)>,
    content: Content,
}

impl Outline {
    pub fn heading(&mut self, level: u8, text: &str) {
        if self.content.sections.len() > MOST_SECTIONS {
            return;
        }
        self.above.retain(|(other, _)| *other < level);
        self.above.extend(Some((level, text.trim().to_owned())).filter(|(_, text)| !text.is_empty()));
        if level <= 1 && self.content.title.is_none() {
            self.content.title = self.above.first().map(|(_, text)| text.clone());
        }
        let heading =
            self.above.iter().map(|(_, text)| excerpt(text, 300 / self.above.len())).collect::<Vec<_>>().join(" › ");
        self.content.sections.push(Section { heading, text: String::new() });
    }

    pub fn text(&mut self, text: &str) {
        match self.content.sections.last_mut() {
            Some(section) => section.text += text,
            None => self.content.sections.push(Section { heading: String::new(), text: text.into() }),
        }
    }

    /// A heading with nothing under it may be all that there is to say.
    pub fn finish(mut self) -> Result<Content, String> {
        let sections = &mut self.content.sections;
        if sections.len() > MOST_SECTIONS {
            return Err(format!("has more than {MOST_SECTIONS} headings"));
        }
        for place in 0..sections.len() {
            let leads_on =
                sections.get(place + 1).is_some_and(|next| next.heading.starts_with(&sections[place].heading));
            if sections[place].text.trim().is_empty() && !leads_on {
                sections[place].text = sections[place].heading.clone();
            }
        }
        Ok(self.content)
    }
}
