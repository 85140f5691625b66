//! Static data flow: which parts of its context a template copies into a part of its value.
//! Conditions, indexes and counts influence the value but are not copied, so they are not sources.

use minijinja::machinery::ast::{BinOpKind, Call, CallArg, CallType, Expr, Filter, Stmt};
use minijinja::machinery::parse;

use super::selector::{Segment, Selector};
use super::{Data, Template};

impl Data {
    /// The sources of the part of the value that `target` selects. The first key of each is a variable's name.
    pub fn find_sources(&self, target: &Selector) -> Vec<Selector> {
        match self {
            Self::Plain(_) => Vec::new(),
            Self::Template(template) => template.find_sources(target),
            Self::List(items) => items.iter().flat_map(|item| item.find_sources(&target.enter_item())).collect(),
            Self::Map(members) => members
                .iter()
                .filter_map(|(key, member)| Some(member.find_sources(&target.enter_key(key)?)))
                .flatten()
                .collect(),
        }
    }
}

impl Template {
    pub fn find_sources(&self, target: &Selector) -> Vec<Selector> {
        // The source has been compiled, so it parses.
        let Ok(root) = parse(self.source(), "template", Default::default()) else { return Vec::new() };
        let mut tracer = Tracer::default();
        tracer.trace_statements(std::slice::from_ref(&root), target, &mut Vec::new());
        tracer.sources
    }
}

/// A variable that `set`, `with` or `for` declares, and the expression that it is taken from.
type Binding<'a> = (&'a str, &'a Expr<'a>);

#[derive(Default)]
struct Tracer {
    sources: Vec<Selector>,
}

impl Tracer {
    fn trace_statements<'a>(&mut self, statements: &'a [Stmt<'a>], target: &Selector, bindings: &mut Vec<Binding<'a>>) {
        for statement in statements {
            match statement {
                Stmt::EmitExpr(emit) => self.trace_expression(&emit.expr, target, bindings),
                Stmt::Set(set) => bind_variables(&set.target, &set.expr, bindings),
                Stmt::ForLoop(block) => {
                    bind_variables(&block.target, &block.iter, bindings);
                    self.trace_statements(&block.body, target, bindings);
                    self.trace_statements(&block.else_body, target, bindings);
                }
                Stmt::IfCond(block) => {
                    self.trace_statements(&block.true_body, target, bindings);
                    self.trace_statements(&block.false_body, target, bindings);
                }
                Stmt::WithBlock(block) => {
                    for (variables, value) in &block.assignments {
                        bind_variables(variables, value, bindings);
                    }
                    self.trace_statements(&block.body, target, bindings);
                }
                Stmt::Template(block) => self.trace_statements(&block.children, target, bindings),
                Stmt::SetBlock(block) => self.trace_statements(&block.body, target, bindings),
                Stmt::FilterBlock(block) => self.trace_statements(&block.body, target, bindings),
                Stmt::AutoEscape(block) => self.trace_statements(&block.body, target, bindings),
                _ => {}
            }
        }
    }

    fn trace_expression(&mut self, expression: &Expr, target: &Selector, bindings: &[Binding]) {
        match expression {
            Expr::Var(variable) => self.trace_variable(variable.id, target, bindings),
            Expr::GetAttr(access) => self.trace_expression(&access.expr, &target.prepend_key(access.name), bindings),
            Expr::GetItem(access) => {
                self.trace_expression(&access.expr, &prepend_subscript(target, &access.subscript_expr), bindings);
            }
            Expr::Slice(slice) => self.trace_expression(&slice.expr, target, bindings),
            Expr::BinOp(operation) => {
                if matches!(operation.op, BinOpKind::ScAnd | BinOpKind::ScOr | BinOpKind::Add | BinOpKind::Concat) {
                    self.trace_expression(&operation.left, target, bindings);
                    self.trace_expression(&operation.right, target, bindings);
                }
            }
            Expr::IfExpr(choice) => {
                for branch in std::iter::once(&choice.true_expr).chain(&choice.false_expr) {
                    self.trace_expression(branch, target, bindings);
                }
            }
            Expr::List(list) => self.trace_items(&list.items, target, bindings),
            Expr::Tuple(tuple) => self.trace_items(&tuple.items, target, bindings),
            Expr::Map(map) => {
                for (key, member) in map.keys.iter().zip(&map.values) {
                    match get_constant_text(key) {
                        Some(key) => self.trace_member(&key, member, target, bindings),
                        None => {
                            self.trace_expression(key, target, bindings);
                            self.trace_expression(member, &target.enter_item(), bindings);
                        }
                    }
                }
            }
            Expr::Filter(filter) => self.trace_filter(filter, target, bindings),
            Expr::Call(call) => self.trace_call(call, target, bindings),
            Expr::Const(_) | Expr::UnaryOp(_) | Expr::Compare(_) | Expr::Test(_) => {}
        }
    }

    /// Any earlier binding of `name` may be the current one, since branches are not evaluated.
    fn trace_variable(&mut self, name: &str, target: &Selector, bindings: &[Binding]) {
        match bindings.iter().rposition(|(bound_name, _)| *bound_name == name) {
            Some(index) => {
                self.trace_expression(bindings[index].1, target, &bindings[..index]);
                if bindings[..index].iter().any(|(bound_name, _)| *bound_name == name) {
                    self.trace_variable(name, target, &bindings[..index]);
                }
            }
            None => self.sources.push(target.prepend_key(name)),
        }
    }

    fn trace_items(&mut self, items: &[Expr], target: &Selector, bindings: &[Binding]) {
        for item in items {
            self.trace_expression(item, &target.enter_item(), bindings);
        }
    }

    fn trace_member(&mut self, key: &str, member: &Expr, target: &Selector, bindings: &[Binding]) {
        if let Some(target) = target.enter_key(key) {
            self.trace_expression(member, &target, bindings);
        }
    }

    fn trace_filter(&mut self, filter: &Filter, target: &Selector, bindings: &[Binding]) {
        let Some(input) = &filter.expr else { return };
        match (filter.name, filter.args.first()) {
            ("length" | "count" | "bool", _) => {}
            ("map", Some(CallArg::Kwarg("attribute", attribute))) | ("attr", Some(CallArg::Pos(attribute))) => {
                let target = match get_constant_text(attribute) {
                    Some(path) => path.rsplit('.').fold(target.clone(), |selector, key| selector.prepend_key(key)),
                    None => prepend_subscript(target, attribute),
                };
                self.trace_expression(input, &target, bindings);
            }
            ("default" | "d", Some(CallArg::Pos(fallback))) => {
                self.trace_expression(input, target, bindings);
                self.trace_expression(fallback, target, bindings);
            }
            ("format", _) => self.trace_arguments(&filter.args, target, bindings),
            _ => self.trace_expression(input, target, bindings),
        }
    }

    fn trace_call(&mut self, call: &Call, target: &Selector, bindings: &[Binding]) {
        match (call.identify_call(), call.args.as_slice()) {
            (CallType::Method(receiver, "get"), [CallArg::Pos(key), fallback @ ..]) => {
                self.trace_expression(receiver, &prepend_subscript(target, key), bindings);
                self.trace_arguments(fallback, target, bindings);
            }
            (CallType::Method(receiver, "values"), _) => {
                self.trace_expression(receiver, &target.prepend(Segment::Wildcard), bindings);
            }
            (CallType::Method(_, "join" | "format") | CallType::Function(_), arguments) => {
                self.trace_arguments(arguments, target, bindings);
            }
            (CallType::Method(receiver, _), _) => self.trace_expression(receiver, target, bindings),
            _ => {}
        }
    }

    fn trace_arguments(&mut self, arguments: &[CallArg], target: &Selector, bindings: &[Binding]) {
        for argument in arguments {
            match argument {
                CallArg::Kwarg(key, value) => self.trace_member(key, value, target, bindings),
                CallArg::Pos(value) | CallArg::PosSplat(value) | CallArg::KwargSplat(value) => {
                    self.trace_expression(value, target, bindings);
                }
            }
        }
    }
}

fn bind_variables<'a>(variables: &'a Expr<'a>, value: &'a Expr<'a>, bindings: &mut Vec<Binding<'a>>) {
    let unpacked = match variables {
        Expr::Var(variable) => return bindings.push((variable.id, value)),
        Expr::List(list) => &list.items,
        Expr::Tuple(tuple) => &tuple.items,
        _ => return,
    };
    for variable in unpacked {
        bind_variables(variable, value, bindings);
    }
}

fn get_constant_text(expression: &Expr) -> Option<String> {
    expression.as_const()?.as_str().map(str::to_owned)
}

fn prepend_subscript(target: &Selector, subscript: &Expr) -> Selector {
    match get_constant_text(subscript) {
        Some(key) => target.prepend_key(&key),
        None => target.prepend(Segment::Wildcard),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sources_are_the_copied_values_only() {
        let context = json!({ "state": {
            "pin": "pin", "name": "name", "index": "index",
            "cards": [{ "number": "number", "brand": "brand" }],
            "login": { "password": "password", "user": "user" },
        } });
        let cases: [(&str, &[&str]); 11] = [
            ("{{ state.pin | trim | default(state.login['password']) }}", &["pin", "password"]),
            ("{{ state.pin if state.name == 'ann' else '' }}", &["pin"]),
            ("{{ state.name | length }}", &[]),
            ("{{ state.cards[state.index].number }}", &["number"]),
            ("{{ state.cards[-1].number }}", &["number"]),
            ("{{ state.cards | map(attribute='number') | first }}", &["number"]),
            ("{{ state.login.get('password') }}", &["password"]),
            ("{{ {'a': state.pin, 'b': state.name}.a }}", &["pin"]),
            ("Bearer {{ state.pin.strip() ~ state.name }}", &["pin", "name"]),
            ("{% for card in state.cards %}{{ card.number }}{% endfor %}", &["number"]),
            ("{% set login = state.login %}{% if login.user %}{{ login.password }}{% endif %}", &["password"]),
        ];
        for (source, expected) in cases {
            let mut values = Vec::new();
            for selector in Template::try_from(source.to_owned()).unwrap().find_sources(&Selector::default()) {
                selector.visit_matches("", &context, &mut |_, value, _| values.push(value.clone()));
            }
            assert_eq!(json!(values), json!(expected), "{source}");
        }
    }
}
