//! Makes a missing key an error in the filters that read an attribute of each item.
//!
//! The template engine skips such an item, so `items | map(attribute="totl") | sum` would be 0, and choose a route.

use minijinja::value::{Kwargs, Rest, ValueOrKwargs, from_args};
use minijinja::{Environment, Error, State, Value, filters};

use super::strict::{MissingKey, OPTIONAL_MESSAGE_KEYS, is_message_role};
use crate::value::excerpt;

/// Replaces each of these built-in filters with one that checks the items first.
pub fn add_checked_filters(environment: &mut Environment<'static>) {
    let builtins = [
        ("groupby", Value::from_function(filters::groupby)),
        ("map", Value::from_function(filters::map)),
        ("max", Value::from_function(filters::max)),
        ("min", Value::from_function(filters::min)),
        ("rejectattr", Value::from_function(filters::rejectattr)),
        ("selectattr", Value::from_function(filters::selectattr)),
        ("sort", Value::from_function(filters::sort)),
        ("sum", Value::from_function(filters::sum)),
        ("unique", Value::from_function(filters::unique)),
    ];
    for (name, builtin) in builtins {
        let filter = move |state: &mut State, items: Value, arguments: Rest<ValueOrKwargs>| -> Result<Value, Error> {
            let mut arguments = arguments.into_values();
            for path in list_required_paths(name, &arguments)? {
                require_attribute(&items, &path)?;
            }
            arguments.insert(0, items);
            builtin.call(state, &arguments)
        };
        environment.add_filter(name, filter);
    }
}

/// Returns the attributes that a call of `filter` reads, unless its `arguments` say that they are optional.
fn list_required_paths(filter: &str, arguments: &[Value]) -> Result<Vec<String>, Error> {
    let (positional, keywords): (&[Value], Kwargs) = from_args(arguments)?;
    let is_selection = matches!(filter, "selectattr" | "rejectattr");
    let test = positional.get(1).and_then(Value::as_str);
    if keywords.has("default") || (is_selection && matches!(test, Some("defined" | "undefined"))) {
        return Ok(Vec::new());
    }
    let is_positional = is_selection || matches!(filter, "groupby" | "sum");
    let named: Option<Value> = keywords.peek("attribute")?;
    let attribute = named.as_ref().or(positional.first().filter(|_| is_positional));
    Ok(match attribute.filter(|attribute| !attribute.is_none()).map(Value::to_string) {
        Some(paths) if filter == "sort" => paths.split(',').map(|path| path.trim().to_owned()).collect(),
        path => path.into_iter().collect(),
    })
}

/// The built-in filter reports `items` that cannot be iterated.
fn require_attribute(items: &Value, path: &str) -> Result<(), Error> {
    let read_key = |value: Value, key: &str| match key.parse::<usize>() {
        Ok(index) => value.get_item_by_index(index),
        Err(_) => value.get_attr(key),
    };
    let has_attribute = |item: Value| path.split('.').try_fold(item, read_key).is_ok_and(|value| !value.is_undefined());
    let is_message_key = path.split('.').next().is_some_and(|key| OPTIONAL_MESSAGE_KEYS.contains(&key));
    let may_omit = |item: &Value| is_message_key && item.get_attr("role").is_ok_and(|role| is_message_role(&role));
    match items.try_iter().into_iter().flatten().position(|item| !may_omit(&item) && !has_attribute(item)) {
        Some(index) => Err(MissingKey::Attribute { path: excerpt(path, 120), index }.into_error()),
        None => Ok(()),
    }
}
