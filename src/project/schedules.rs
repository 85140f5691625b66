//! A schedule is in the settings, but can be checked only against the workflows.

use uuid::Uuid;

use super::{Files, Plans};
use crate::engine::{Source, open};
use crate::settings::Settings;
use crate::value::suggest;
use crate::yaml::{Document, Faults};

pub fn check(files: &Files, settings: &Settings, plans: &Plans, faults: &mut Faults) {
    let Some(source) = (!settings.schedules.is_empty()).then(|| files.source("heddle.yaml", faults)).flatten() else {
        return;
    };
    let document = Document::parse(source);
    for (name, schedule) in &settings.schedules {
        let (place, workflow) = (document.root().at("schedules").at(name), &schedule.workflow);
        if plans.get(workflow).is_some_and(|plan| plan.root().internal) {
            place.at("workflow").fault(
                format!("a schedule cannot start `{workflow}`, because it is internal"),
                "schedule a workflow that runs it as a child or a tool",
            );
        }
        match plans.get(workflow).map(|plan| open(plan.root(), schedule.input.clone(), Uuid::nil(), Source::Caller)) {
            Some(Ok(_)) => {}
            Some(Err(bad)) => place
                .at("input")
                .key(&bad.field)
                .fault(bad.message, "a schedule's `input` is that of a request for a run"),
            None => place
                .at("workflow")
                .fault(format!("there is no workflow `{workflow}`"), suggest(workflow, plans.keys())),
        }
    }
    document.finish(faults);
}
