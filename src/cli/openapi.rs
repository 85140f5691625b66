//! `heddle import-openapi`: an API's operations, as tools to paste into `heddle.yaml`.
//!
//! They are printed and not loaded, because somebody must judge each one's risk, and because a
//! changed document should not silently change what agents can do.

use std::path::Path;

use anyhow::{Context, bail};
use serde_json::json;

use crate::template::as_text;
use crate::value::{Json, JsonMap, listed};

pub fn import(file: &Path, base_url: Option<&str>, only: &[String]) -> anyhow::Result<String> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let options = serde_saphyr::options! { strict_booleans: true };
    let document: Json = serde_saphyr::from_str_with_options(&encoding_rs::UTF_8.decode(&bytes).0, options)
        .context("this is neither JSON nor YAML")?;
    if !document["openapi"].to_string().trim_matches('"').starts_with('3') {
        bail!("{} is not an OpenAPI 3 document", file.display());
    }
    let server = &document["servers"][0];
    let defaults = server["variables"].as_object().into_iter().flatten();
    let fill = |url: String, (name, variable): (&String, &Json)| {
        url.replace(&format!("{{{name}}}"), &as_text(variable["default"].clone()))
    };
    let own_url = text(&defaults.fold(as_text(server["url"].clone()), fill));
    let base_url = base_url.or(Some(&*own_url).filter(|url| url.starts_with("http") && !url.contains('{')));
    let base_url =
        base_url.context("the document names no full server URL; give one with --base-url")?.trim_end_matches('/');

    let only: Vec<_> = only.iter().map(|id| tool_name(id)).collect();
    let mut tools = JsonMap::new();
    for (path, item) in document["paths"].as_object().into_iter().flatten() {
        for method in ["get", "post", "put", "patch", "delete"].into_iter().filter(|method| item[method].is_object()) {
            let id = item[method]["operationId"].as_str().map_or_else(|| format!("{method} {path}"), Into::into);
            let name = tool_name(&id);
            match tool(&document, item, method, &format!("{base_url}{}", text(path))) {
                _ if !only.is_empty() && !only.contains(&name) => {}
                Ok(_) if tools.contains_key(&name) => {
                    eprintln!("left out {method} {path}: another operation is also called `{name}`")
                }
                Ok(tool) => drop(tools.insert(name, tool)),
                Err(cause) => eprintln!("left out `{name}`: {cause}"),
            }
        }
    }
    let missing = listed(only.iter().filter(|name| !tools.contains_key(*name)));
    if !missing.is_empty() || tools.is_empty() {
        bail!("the document has no operation {missing} that can be imported");
    }
    Ok(serde_saphyr::to_string(&json!({ "tools": tools }))?)
}

fn tool_name(operation_id: &str) -> String {
    let words: Vec<_> =
        operation_id.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    words.join("_").chars().take(64).collect()
}

fn tool(document: &Json, item: &Json, method: &str, url: &str) -> Result<Json, String> {
    let operation = &item[method];
    let (mut url, mut properties, mut required, mut query, mut headers) =
        (url.to_owned(), JsonMap::new(), Vec::new(), JsonMap::new(), JsonMap::new());
    for parameter in [&item["parameters"], &operation["parameters"]].into_iter().filter_map(Json::as_array).flatten() {
        let parameter = inlined(document, parameter, &mut Vec::new())?;
        let name = parameter["name"].as_str().ok_or("a parameter has no name")?;
        if !name.chars().all(|c| c.is_alphanumeric() || "_-.[]$:@".contains(c)) {
            return Err(format!("the parameter name {name:?} is not plain"));
        }
        let is_required = parameter["required"] == true || parameter["in"] == "path";
        let is_joined =
            parameter["schema"]["type"] == "array" && (parameter["in"] != "query" || parameter["explode"] == false);
        let template = match parameter["style"].as_str() {
            Some(style) if !matches!(style, "form" | "simple") => {
                return Err(format!("`{name}` has the style `{style}`"));
            }
            _ if parameter["schema"]["type"] == "object" => return Err(format!("the parameter `{name}` is an object")),
            _ if is_joined => format!("{{{{ args['{name}'] | join(',') if args['{name}'] }}}}"),
            _ => format!("{{{{ args['{name}']{} }}}}", if is_required { "" } else { " | default" }),
        };
        match parameter["in"].as_str() {
            Some("path") => url = url.replace(&format!("{{{name}}}"), &template),
            Some("query") => drop(query.insert(name.into(), template.into())),
            Some("header") => drop(headers.insert(name.into(), template.into())),
            _ if is_required => return Err(format!("it needs the cookie `{name}`")),
            _ => continue,
        }
        let mut schema = parameter.get("schema").filter(|schema| schema.is_object()).cloned().unwrap_or(json!({}));
        parameter.get("description").into_iter().for_each(|description| schema["description"] = description.clone());
        properties.insert(name.into(), schema);
        required.extend(Some(name.to_owned()).filter(|name| is_required && !required.contains(name)));
    }
    let mut http = json!({ "method": method.to_uppercase(), "url": url });
    if let Some(body) = operation.get("requestBody") {
        let body = inlined(document, body, &mut Vec::new())?;
        let media = body["content"]
            .as_object()
            .into_iter()
            .flatten()
            .find(|(kind, _)| kind.contains("json"))
            .ok_or("its body is not JSON")?;
        properties.insert("body".into(), media.1.get("schema").cloned().unwrap_or(json!({})));
        required.extend((body["required"] == true).then(|| "body".into()));
        http["body"] = "{{ args.body | default }}".into();
    } else if method != "get" {
        http["body"] = "{{ null }}".into();
    }
    for (key, map) in [("query", query), ("headers", headers)].into_iter().filter(|(_, map)| !map.is_empty()) {
        http[key] = map.into();
    }
    let description: Vec<_> =
        ["summary", "description"].into_iter().filter_map(|key| operation[key].as_str()).collect();
    Ok(json!({
        "description": text(&description.join("\n")),
        "risk": if method == "get" { "low" } else { "high" },
        "parameters": { "type": "object", "properties": properties, "required": required, "additionalProperties": false },
        "http": http,
    }))
}

/// A document's text must not read Heddle's environment once it stands in the settings.
fn text(foreign: &str) -> String {
    crate::yaml::Environment::escape(foreign)
}

/// A copy with its references filled in, in today's JSON Schema. A reference to itself allows anything.
fn inlined<'a>(document: &'a Json, value: &'a Json, within: &mut Vec<&'a str>) -> Result<Json, String> {
    const DEEPEST_REFERENCE: usize = 5;
    match value {
        Json::String(foreign) => Ok(text(foreign).into()),
        Json::Array(items) => items.iter().map(|item| inlined(document, item, within)).collect(),
        Json::Object(map) if let Some(reference) = map.get("$ref").and_then(Json::as_str) => {
            if within.contains(&reference) || within.len() == DEEPEST_REFERENCE {
                return Ok(json!({}));
            }
            let target = reference.strip_prefix('#').and_then(|pointer| document.pointer(pointer));
            within.push(reference);
            let copy =
                inlined(document, target.ok_or_else(|| format!("`{reference}` is not in this document"))?, within);
            within.pop();
            copy
        }
        Json::Object(map) => {
            let entry = |(key, item): (&String, &'a Json)| Ok((key.clone(), inlined(document, item, within)?));
            let mut copy: JsonMap = map.iter().map(entry).collect::<Result<_, String>>()?;
            if let (Some(Json::Bool(true)), Some(kind)) = (map.get("nullable"), copy.get_mut("type")) {
                *kind = json!([kind, "null"]);
            }
            // Everything here describes a request, which holds no property that only answers have.
            let is_sent = |name: &Json| {
                copy.get("properties").is_none_or(|all| all[name.as_str().unwrap_or_default()]["readOnly"] != true)
            };
            if let Some(required) = copy
                .get("required")
                .and_then(Json::as_array)
                .map(|all| all.iter().filter(|name| is_sent(name)).cloned().collect())
            {
                copy["required"] = required;
            }
            for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
                if copy.get(flag) == Some(&Json::Bool(true)) {
                    copy[flag] = copy.shift_remove(bound).unwrap_or(false.into());
                }
            }
            copy.retain(|key, item| {
                !(item.is_boolean() && matches!(key.as_str(), "nullable" | "exclusiveMinimum" | "exclusiveMaximum"))
            });
            Ok(copy.into())
        }
        other => Ok(other.clone()),
    }
}
