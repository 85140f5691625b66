//! A tool that is an HTTP request.

use std::borrow::Cow;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::tool::check_template;
use crate::template::{Data, Template, Value};
use crate::value::Schema;
use crate::value::json::present;
use crate::yaml::Place;

/// A request. Its templates see `args` and `run`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Http {
    #[serde(default)]
    pub method: Method,
    pub url: UrlTemplate,
    #[serde(default)]
    pub headers: IndexMap<String, Template>,
    /// A list repeats its key, and null leaves it out. Unless given, a GET sends the arguments that no template reads.
    #[serde(default, deserialize_with = "present")]
    pub query: Option<IndexMap<String, Template>>,
    /// The arguments as JSON, unless given. Null sends no body.
    #[serde(default, deserialize_with = "present")]
    pub body: Option<Data>,
    /// The tool's result, from `response.status` and `response.body`. The body unless given.
    #[serde(default, deserialize_with = "present")]
    pub result: Option<Data>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    #[default]
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "get")]
    Get,
    #[serde(alias = "put")]
    Put,
    #[serde(alias = "patch")]
    Patch,
    #[serde(alias = "delete")]
    Delete,
}

impl From<Method> for hyper::Method {
    fn from(method: Method) -> Self {
        match method {
            Method::Post => Self::POST,
            Method::Get => Self::GET,
            Method::Put => Self::PUT,
            Method::Patch => Self::PATCH,
            Method::Delete => Self::DELETE,
        }
    }
}

/// A URL in which values can choose neither the server nor another route on it.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct UrlTemplate {
    pub template: Template,
    #[schemars(skip)]
    fixed: Option<url::Url>,
}

impl TryFrom<String> for UrlTemplate {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let template = Template::for_url(&source)?;
        Ok(Self { fixed: template.as_literal().and_then(|url| url.parse().ok()), template })
    }
}

impl UrlTemplate {
    /// The template's own error is dropped, as it would quote any secret that is in it.
    pub fn render(&self, context: &Value) -> Result<Cow<'_, url::Url>, String> {
        if let Some(url) = &self.fixed {
            return Ok(Cow::Borrowed(url));
        }
        let text = &self.template.text(context).map_err(|_| "its URL cannot be built from these arguments")?;
        let segments = |url: &str| {
            url.split(['?', '#']).next().unwrap_or_default().split('/').map(str::to_owned).collect::<Vec<_>>()
        };
        let empty = |url: &str| segments(url).iter().filter(|segment| segment.is_empty()).count();
        if segments(text).iter().any(|segment| segment == "." || segment == "..") {
            return Err("a value in the URL's path is `.` or `..`".into());
        }
        // `DELETE /users/{{ id }}` without an id would address the whole collection.
        if empty(text) > empty(self.template.source()) {
            return Err("a value in the URL's path is empty".into());
        }
        text.parse().map(Cow::Owned).map_err(|error| format!("the URL is not valid: {error}"))
    }

    fn check(&self, place: Place) {
        let source = self.template.source();
        let (fixed, rest) = source.split_at(source.find('{').unwrap_or(source.len()));
        let origin_is_fixed = fixed.split_once("://").is_some_and(|(_, after)| after.contains(['/', '?']));
        if !rest.is_empty() && !origin_is_fixed {
            place.fault(
                "a tool's scheme, host and port cannot be templated",
                "write them out, or take them from the environment: ${NAME}",
            );
        } else {
            super::check_url(fixed, place);
        }
    }
}

impl Http {
    pub fn is_get(&self) -> bool {
        self.method == Method::Get
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let texts =
            self.headers.values().chain(self.query.iter().flat_map(IndexMap::values)).chain([&self.url.template]);
        texts.chain(self.body.iter().chain(&self.result).flat_map(Data::templates))
    }

    pub(super) fn check(&self, parameters: Option<&Schema>, place: Place) {
        self.url.check(place.at("url"));
        super::check_header_names(self.headers.keys(), place.at("headers"));
        for template in self.templates() {
            let has_response = self.result.iter().flat_map(Data::templates).any(|own| std::ptr::eq(own, template));
            check_template(
                template,
                &["args", "run", "response"][..2 + usize::from(has_response)],
                parameters,
                place.holding(template.source()),
            );
        }
    }
}
