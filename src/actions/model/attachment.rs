//! One URL of a message's `images`, and its media type.

const PDF: &str = "application/pdf";

pub struct Attachment<'a> {
    pub url: &'a str,
    pub media_type: &'a str,
    /// The base64 content of a `data:` URL.
    pub data: Option<&'a str>,
}

impl<'a> Attachment<'a> {
    pub fn parse(url: &'a str) -> Self {
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((header, data)) => {
                Self { url, media_type: header.split(';').next().unwrap_or(header), data: Some(data) }
            }
            None => Self { url, media_type: infer_media_type(url), data: None },
        }
    }

    pub fn is_pdf(&self) -> bool {
        self.media_type == PDF
    }
}

/// By the file extension in the path of `url`.
fn infer_media_type(url: &str) -> &'static str {
    let path = url.split(['?', '#']).next().unwrap_or(url);
    match path.rsplit('.').next().unwrap_or(path).to_lowercase().as_str() {
        "gif" => "image/gif",
        "heic" => "image/heic",
        "pdf" => PDF,
        "png" => "image/png",
        "webp" => "image/webp",
        _ => "image/jpeg",
    }
}
