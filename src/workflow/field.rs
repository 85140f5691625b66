//! A declared field of the state, and the rules for what may be written to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::state::{Entry, Reducer, Window, Write};
use crate::value::json::describe;
use crate::value::{Json, Name, Schema};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Field {
    pub description: Option<String>,
    /// What the field holds when it is not null.
    pub r#type: Option<Type>,
    /// A JSON Schema that each written value must fit, for more than `type` can say.
    pub schema: Option<Schema>,
    pub reducer: Reducer,
    /// The value at the start of each run.
    pub default: Json,
    /// Cuts a list back to its newest items.
    pub window: Option<Window>,
    /// Whether a caller must, or may, give this field.
    pub input: Option<InputRule>,
    /// Marks the field as part of the workflow's answer, which end users may see.
    pub output: bool,
    /// Masks each value that is written to the field, like the value of a tool's `sensitive` argument.
    #[serde(skip_serializing_if = "crate::value::is_default")]
    pub sensitive: bool,
    /// Carry the value over to the thread's next run. Messages are kept unless told otherwise.
    pub keep: Option<bool>,
    /// The only nodes that may read the field.
    pub readers: Option<Vec<Name>>,
    /// The only nodes that may write the field.
    pub writers: Option<Vec<Name>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    String,
    Number,
    Integer,
    Boolean,
    Array,
    Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputRule {
    Optional,
    Required,
}

impl Type {
    fn admits(self, value: &Json) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Number => value.is_number(),
            Self::Integer => value.as_f64().is_some_and(|number| number.fract() == 0.0),
            Self::Boolean => value.is_boolean(),
            Self::Array => value.is_array(),
            Self::Object => value.is_object(),
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::String => "a string",
            Self::Number => "a number",
            Self::Integer => "a whole number",
            Self::Boolean => "a boolean",
            Self::Array => "a list",
            Self::Object => "a map",
        }
    }
}

impl Field {
    pub fn is_kept(&self) -> bool {
        self.keep.unwrap_or(self.reducer == Reducer::Messages)
    }

    pub fn is_readable_by(&self, node: &str) -> bool {
        self.readers.as_ref().is_none_or(|readers| readers.iter().any(|reader| &**reader == node))
    }

    /// The type that the reducer works on.
    pub fn reduced_type(&self) -> Option<Type> {
        match self.reducer {
            Reducer::Replace => None,
            Reducer::Merge => Some(Type::Object),
            Reducer::Add => Some(Type::Number),
            Reducer::Append | Reducer::Union | Reducer::Messages => Some(Type::Array),
        }
    }

    /// The error completes a sentence that starts with the field's name.
    pub fn admit(&self, value: &Json) -> Result<(), String> {
        if value.is_null() {
            return Ok(());
        }
        if let Some(wanted) = self.r#type.into_iter().chain(self.reduced_type()).find(|wanted| !wanted.admits(value)) {
            return Err(format!("takes {}, but got {}", wanted.describe(), describe(value)));
        }
        self.schema
            .as_ref()
            .map_or(Ok(()), |schema| schema.validate(value))
            .map_err(|cause| format!("does not fit its schema: {cause}"))
    }

    /// Checks a value and makes a write of it. `stamp` completes or refuses each message.
    pub fn write(
        &self,
        name: &Name,
        mut value: Json,
        reset: bool,
        mut stamp: impl FnMut(usize, &mut Entry) -> Result<(), String>,
    ) -> Result<Write, String> {
        let named = |cause| format!("`{name}` {cause}");
        self.admit(&value).map_err(named)?;
        if self.reducer == Reducer::Messages {
            let mut messages = Entry::list(value).map_err(|cause| named(format!("holds messages, and {cause}")))?;
            messages.iter_mut().enumerate().try_for_each(|(index, message)| stamp(index, message)).map_err(named)?;
            value = serde_json::to_value(messages).expect("messages are plain data");
        }
        Ok(Write { field: name.clone(), reducer: self.reducer, reset, window: self.window, value })
    }
}
