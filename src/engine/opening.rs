//! How a workflow begins: from its defaults and an input, from a checkpoint, or where a test puts it.

use std::sync::Arc;

use uuid::Uuid;

use super::Checkpoint;
use super::advance::schedule;
use super::fork::schedule_first_step;
use crate::journal::{Failure, Opening, Trigger};
use crate::state::{Entry, Role, State, Write};
use crate::template::to_json;
use crate::value::{Json, JsonMap, Name, excerpt, suggest};
use crate::workflow::{Field, Graph, InputRule, Plan};

/// An input that the workflow does not take.
#[derive(Debug)]
pub struct BadInput {
    pub field: String,
    pub message: String,
}

/// Where values come from, which decides what they may hold.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// The project's own files, or a run of them.
    Workflow,
    Caller,
    /// A key that a browser or a model holds. Whatever its role, it speaks only as the user.
    Chat,
    /// Speaks only for themselves.
    EndUser,
    /// An operator who edits this state.
    Editor(&'a State),
}

/// Checks an input. Message ids derive from `seed`.
pub fn open(graph: &Graph, mut input: JsonMap, seed: Uuid, source: Source) -> Result<Opening, BadInput> {
    refuse_unknown(graph, &input, "input", |field| field.input.is_some())?;
    let start = graph.start.0.iter().map(|node| Trigger::new(node.clone()));
    let mut opening = Opening { workflow: graph.name.clone(), first: schedule(graph, start), ..Opening::default() };
    for (name, field) in &graph.state {
        opening.defaults.push(write(name, field, field.default.clone(), true, seed, Source::Workflow)?);
        opening.keep.extend(field.is_kept().then(|| name.clone()));
        match input.remove(&**name) {
            None | Some(Json::Null) if field.input == Some(InputRule::Required) => {
                let message = format!("the workflow `{}` requires the input `{name}`", graph.name);
                return Err(BadInput { field: name.to_string(), message });
            }
            Some(value) => opening.input.push(write(name, field, value, false, seed, source)?),
            None => {}
        }
    }
    Ok(opening)
}

/// Goes on from a checkpoint. `edits` go through the reducers, and `replacements` bypass them. Neither changes the next
/// nodes.
pub fn reopen(
    plan: &Plan,
    checkpoint: &Checkpoint,
    mut edits: JsonMap,
    replacements: &JsonMap,
    seed: Uuid,
) -> Result<Opening, BadInput> {
    let graph = plan.root();
    refuse_unknown(graph, &edits, "field", |_| true)?;
    refuse_unknown(graph, replacements, "field", |_| true)?;
    if let Some(name) = replacements.keys().find(|name| edits.contains_key(*name)) {
        let message = format!("`{name}` is in both `state` and `replace`; give it in one of them");
        return Err(BadInput { field: name.clone(), message });
    }
    let mut opening = Opening { workflow: graph.name.clone(), steps: checkpoint.step, ..Opening::default() };
    for (name, field) in &graph.state {
        let value = checkpoint.state.get(name).as_ref().map_or_default(to_json);
        opening.defaults.push(Write { field: name.clone(), reducer: field.reducer, reset: true, window: None, value });
        if let Some(value) = replacements.get(&**name) {
            opening.input.push(write(name, field, value.clone(), true, seed, Source::Editor(&checkpoint.state))?);
        }
        if let Some(value) = edits.remove(&**name) {
            opening.input.push(write(name, field, value, false, seed, Source::Editor(&checkpoint.state))?);
        }
    }
    opening.first = schedule_first_step(plan, checkpoint, &opening.input);
    Ok(opening)
}

/// Begins at any nodes, on any state. The fields that `state` leaves out have their defaults.
pub fn stage(
    graph: &Graph,
    nodes: &[Name],
    mut state: JsonMap,
    error: Option<Arc<Failure>>,
    seed: Uuid,
) -> Result<Opening, BadInput> {
    refuse_unknown(graph, &state, "field", |_| true)?;
    let start = nodes.iter().map(|node| Trigger { error: error.clone(), ..Trigger::new(node.clone()) });
    let mut opening = Opening { workflow: graph.name.clone(), first: schedule(graph, start), ..Opening::default() };
    for (name, field) in &graph.state {
        let value = state.remove(&**name).unwrap_or_else(|| field.default.clone());
        opening.defaults.push(write(name, field, value, true, seed, Source::Workflow)?);
    }
    Ok(opening)
}

fn refuse_unknown(
    graph: &Graph,
    given: &JsonMap,
    what: &str,
    is_open: impl Fn(&Field) -> bool,
) -> Result<(), BadInput> {
    let Some(name) = given.keys().find(|name| !graph.state.get(name.as_str()).is_some_and(&is_open)) else {
        return Ok(());
    };
    let (name, open) =
        (excerpt(name, 100), graph.state.iter().filter(|(_, field)| is_open(field)).map(|(name, _)| name));
    Err(BadInput {
        message: format!("the workflow `{}` takes no {what} `{name}`; {}", graph.name, suggest(&name, open)),
        field: name,
    })
}

fn write(name: &Name, field: &Field, value: Json, reset: bool, seed: Uuid, source: Source) -> Result<Write, BadInput> {
    let stamp = |index, entry: &mut Entry| match (entry, source) {
        // A made-up tool result would tell an agent that an action had been carried out.
        (Entry::Message(message), Source::Chat | Source::EndUser)
            if message.role != Role::User || message.name.is_some() =>
        {
            Err("takes only a user's own turns: `role: user`, with no `name`".into())
        }
        (Entry::Message(message), Source::Caller | Source::Chat | Source::EndUser | Source::Editor(_))
            if message.involves_tools() =>
        {
            Err("cannot take tool calls or their results as input".into())
        }
        (Entry::Message(message), _) => {
            // A message takes the place of any with its id, so a user's ids are kept apart from all others.
            if let (Some(id), Source::EndUser) = (&mut message.id, source)
                && !id.starts_with("user:")
            {
                id.insert_str(0, "user:");
            }
            message
                .id
                .get_or_insert_with(|| Uuid::new_v5(&seed, format!("{name}/{reset}/{index}").as_bytes()).to_string());
            Ok(())
        }
        (Entry::Removal { remove }, Source::Editor(state)) => state.require_message(name, remove),
        (Entry::Removal { .. }, _) => Err("cannot take a removal as input".into()),
    };
    field.write(name, value, reset, stamp).map_err(|message| BadInput { field: name.to_string(), message })
}
