//! JSON Schemas of the project's files, for editors. They come from the types that read the files.

use clap::ValueEnum;
use schemars::generate::SchemaSettings;
use schemars::transform::transform_subschemas;
use schemars::{Schema, json_schema};

use crate::settings::Settings;
use crate::testing::TestFile;
use crate::workflow::Workflow;

#[derive(Clone, Copy, ValueEnum)]
pub enum File {
    Workflow,
    Settings,
    Test,
}

pub fn of(file: File) -> String {
    // The draft that most editors understand.
    let generator = SchemaSettings::draft07();
    let schema = match file {
        File::Workflow => generator.into_generator().into_root_schema_for::<Workflow>(),
        File::Test => generator.into_generator().into_root_schema_for::<TestFile>(),
        File::Settings => generator.with_transform(allow_variables).into_generator().into_root_schema_for::<Settings>(),
    };
    format!("{:#}\n", schema.as_value())
}

/// In the settings, any single value may come from the environment.
fn allow_variables(schema: &mut Schema) {
    transform_subschemas(&mut allow_variables, schema);
    let types = schema.get("type").map_or_default(ToString::to_string);
    let is_choice = ["enum", "oneOf", "pattern"].iter().any(|key| schema.get(*key).is_some());
    if is_choice || ["integer", "number", "boolean"].iter().any(|kind| types.contains(kind)) {
        let description = schema.remove("description");
        *schema = json_schema!({ "anyOf": [schema, { "type": "string", "pattern": "\\$\\{" }] });
        schema.ensure_object().extend(description.map(|text| ("description".into(), text)));
    }
}
