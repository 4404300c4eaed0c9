//! Evaluates a parsed template.

use super::{
    Engine, Error, MissingKey, Result, STEP_COST, Value, fail,
    parse::{Branch, BranchKind, Node, Operand, Pipeline, Term},
};

/// The combined depth of blocks, parentheses and template calls.
const MAX_EVALUATION_DEPTH: usize = 128;

/// How a list of nodes ended.
#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Completed,
    Break,
    Continue,
}

/// The values of one template call's variables, by slot.
struct Variables(Vec<Value>);

impl Variables {
    fn set(&mut self, slot: usize, value: Value) {
        self.0.resize(self.0.len().max(slot + 1), Value::Nil);
        self.0[slot] = value;
    }
}

impl Engine {
    pub(super) fn run_template(&mut self, body: &[Node], dot: &Value, output: &mut String) -> Result<()> {
        self.run_nodes(body, dot, &mut Variables(vec![dot.clone()]), output).map(drop)
    }

    fn run_nested<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_EVALUATION_DEPTH {
            return Err(Error::TooDeep);
        }
        self.charge(STEP_COST)?;
        self.depth += 1;
        let result = run(self);
        self.depth -= 1;
        result
    }

    fn run_nodes(
        &mut self,
        nodes: &[Node],
        dot: &Value,
        variables: &mut Variables,
        output: &mut String,
    ) -> Result<Flow> {
        self.run_nested(|engine| {
            for node in nodes {
                let flow = engine.run_node(node, dot, variables, output)?;
                if flow != Flow::Completed {
                    return Ok(flow);
                }
            }
            Ok(Flow::Completed)
        })
    }

    fn run_node(&mut self, node: &Node, dot: &Value, variables: &mut Variables, output: &mut String) -> Result<Flow> {
        match node {
            Node::Text(text) => self.append_text(output, text)?,
            Node::Action(pipeline) => match self.evaluate_pipeline(pipeline, dot, variables)? {
                _ if !pipeline.slots.is_empty() => {}
                Value::Nil => self.append_text(output, "<no value>")?,
                value => self.write_value(output, &value, 0)?,
            },
            Node::Branch(branch) => return self.run_branch(branch, dot, variables, output),
            Node::Call(name, argument) => {
                self.charge(name.len())?;
                let argument = argument.as_ref().map(|pipeline| self.evaluate_pipeline(pipeline, dot, variables));
                let argument = argument.transpose()?.unwrap_or_default();
                let owner = self.active_templates.iter().rfind(|template| template.definitions.contains_key(name));
                let Some(owner) = owner.cloned() else { return fail(format!("the template {name:?} is not defined")) };
                self.run_template(&owner.definitions[name], &argument, output)?;
            }
            Node::Break => return Ok(Flow::Break),
            Node::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Completed)
    }

    fn run_branch(
        &mut self,
        branch: &Branch,
        dot: &Value,
        variables: &mut Variables,
        output: &mut String,
    ) -> Result<Flow> {
        let value = self.evaluate_pipeline(&branch.pipeline, dot, variables)?;
        let entries: Box<dyn Iterator<Item = (Value, Value)>> = match (branch.kind, &value) {
            (BranchKind::Range, Value::Bool(_) | Value::Float(_) | Value::String(_)) => {
                return fail(format!("`range` cannot iterate over a value of type {}", value.get_type_name()));
            }
            (BranchKind::Range, Value::Int(_)) if branch.pipeline.slots.len() > 1 => {
                return fail("`range` over an integer takes at most one variable");
            }
            (BranchKind::Range, Value::Int(count)) if *count > 0 => {
                Box::new((0..*count).map(|index| (index.into(), index.into())))
            }
            (BranchKind::Range, Value::List(items)) if !items.is_empty() => {
                Box::new((0..).map(Value::Int).zip(items.iter().cloned()))
            }
            (BranchKind::Range, Value::Map(map)) if value.is_truthy() => {
                self.charge(value.get_shallow_cost())?;
                Box::new(map.list_entries().into_iter().map(|(key, item)| (key.into(), item)))
            }
            (BranchKind::If, _) if value.is_truthy() => return self.run_nodes(&branch.body, dot, variables, output),
            (BranchKind::With, _) if value.is_truthy() => {
                return self.run_nodes(&branch.body, &value, variables, output);
            }
            _ => return self.run_nodes(&branch.alternative, dot, variables, output),
        };
        for (key, item) in entries {
            for (slot, value) in branch.pipeline.slots.iter().rev().zip([item.clone(), key]) {
                variables.set(*slot, value);
            }
            if self.run_nodes(&branch.body, &item, variables, output)? == Flow::Break {
                break;
            }
        }
        Ok(Flow::Completed)
    }

    fn evaluate_pipeline(&mut self, pipeline: &Pipeline, dot: &Value, variables: &mut Variables) -> Result<Value> {
        let mut result = None;
        for command in &pipeline.commands {
            if let [Operand { term: Term::Literal(Value::Nil), .. }] = command[..] {
                return fail("`nil` is not a command");
            }
            result = Some(self.evaluate_command(command, result, dot, variables)?);
        }
        let result = result.unwrap_or_default();
        for slot in &pipeline.slots {
            variables.set(*slot, result.clone());
        }
        Ok(result)
    }

    /// Evaluates the first operand of `command`, whose arguments are the other operands and then `piped`.
    fn evaluate_command(
        &mut self,
        command: &[Operand],
        piped: Option<Value>,
        dot: &Value,
        variables: &mut Variables,
    ) -> Result<Value> {
        self.charge(STEP_COST)?;
        let (Operand { term, fields }, arguments) = command.split_first().expect("no command is empty");
        let value = match term {
            Term::Function(name) if fields.is_empty() => {
                return self.run_nested(|engine| engine.evaluate_call(name, arguments, piped, dot, variables));
            }
            _ if piped.is_some() || !arguments.is_empty() => return fail("only a function can take arguments"),
            Term::Function(name) => self.call_function(name, &[])?,
            Term::Dot => dot.clone(),
            Term::Variable(slot) => variables.0.get(*slot).cloned().unwrap_or_default(),
            Term::Literal(value) => value.clone(),
            Term::Pipeline(pipeline) => self.run_nested(|engine| engine.evaluate_pipeline(pipeline, dot, variables))?,
        };
        self.read_fields(value, fields)
    }

    fn evaluate_call(
        &mut self,
        name: &str,
        operands: &[Operand],
        piped: Option<Value>,
        dot: &Value,
        variables: &mut Variables,
    ) -> Result<Value> {
        let mut arguments = Vec::with_capacity(operands.len() + 1);
        for operand in operands {
            let argument = self.evaluate_command(std::slice::from_ref(operand), None, dot, variables)?;
            if matches!((name, argument.is_truthy()), ("and", false) | ("or", true)) {
                return Ok(argument);
            }
            arguments.push(argument);
        }
        arguments.extend(piped);
        self.call_function(name, &arguments)
    }

    fn read_fields(&mut self, value: Value, fields: &[String]) -> Result<Value> {
        // Go distinguishes an absent value, whose fields are absent too, from a nil in a map, which has no fields.
        let mut current = Some(value).filter(|value| !matches!(value, Value::Nil));
        for field in fields {
            self.charge(STEP_COST + field.len())?;
            current = match &current {
                Some(Value::Map(map)) => {
                    map.get(field).or_else(|| (self.missing_key == MissingKey::Zero).then(|| map.get_zero_value()))
                }
                Some(other) => return Err(Error::NotAMap { field: field.clone(), type_name: other.get_type_name() }),
                None => None,
            };
            if current.is_none() && self.missing_key == MissingKey::Error {
                return Err(Error::MissingKey(field.clone()));
            }
        }
        Ok(current.unwrap_or_default())
    }
}
