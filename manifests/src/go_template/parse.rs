//! Parses a template into a tree whose variables are resolved to slots.

use super::{Error, Result, Value};
use crate::HashMap;

/// The nesting depth of blocks and parentheses. Each `else if` counts as a level.
const MAX_NESTING: usize = 100;
/// The number of variables in scope.
const MAX_VARIABLES: usize = 256;
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

pub(super) struct Template {
    pub body: Vec<Node>,
    /// The bodies of its `define` and `block` actions.
    pub definitions: HashMap<String, Vec<Node>>,
}

pub(super) enum Node {
    Text(String),
    Action(Pipeline),
    Branch(Box<Branch>),
    /// `template` or `block`.
    Call(String, Option<Pipeline>),
    Break,
    Continue,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum BranchKind {
    If,
    With,
    Range,
}

pub(super) struct Branch {
    pub kind: BranchKind,
    pub pipeline: Pipeline,
    pub body: Vec<Node>,
    pub alternative: Vec<Node>,
}

pub(super) struct Pipeline {
    /// The slots of the variables that it declares or assigns.
    pub slots: Vec<usize>,
    /// No command is empty.
    pub commands: Vec<Vec<Operand>>,
}

/// A term, and the chain of fields that is read from it.
pub(super) struct Operand {
    pub term: Term,
    pub fields: Vec<String>,
}

pub(super) enum Term {
    Dot,
    Variable(usize),
    Function(String),
    Literal(Value),
    Pipeline(Box<Pipeline>),
}

/// What ends a list of nodes. After `Else`, the rest of that action is still unread.
#[derive(PartialEq)]
enum Terminator {
    End,
    Else,
    EndOfText,
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
    is_in_range: bool,
    /// The names of the variables in scope, by slot. The first is the empty name of `$`.
    variables: Vec<&'a str>,
    definitions: HashMap<String, Vec<Node>>,
}

pub(super) fn parse_template(text: &str) -> Result<Template> {
    let definitions = HashMap::default();
    let mut parser = Parser { text, rest: text, depth: 0, is_in_range: false, variables: vec![""], definitions };
    match parser.parse_nodes()? {
        (body, Terminator::EndOfText) => Ok(Template { body, definitions: parser.definitions }),
        (_, Terminator::End) => parser.fail("unexpected `end`"),
        (_, Terminator::Else) => parser.fail("unexpected `else`"),
    }
}

fn is_word_character(character: char) -> bool {
    character == '_' || character.is_alphanumeric()
}

fn is_blank(nodes: &[Node]) -> bool {
    nodes.iter().all(|node| matches!(node, Node::Text(text) if text.trim().is_empty()))
}

impl<'a> Parser<'a> {
    fn fail<T>(&self, message: impl Into<String>) -> Result<T> {
        let line = self.text[..self.text.len() - self.rest.len()].matches('\n').count() + 1;
        Err(Error::Syntax { line, message: message.into() })
    }

    fn fail_unexpected<T>(&self) -> Result<T> {
        match self.rest.chars().next() {
            Some(character) => self.fail(format!("unexpected {character:?} in an action")),
            None => self.fail("an action lacks its `}}`"),
        }
    }

    fn consume_prefix(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn consume_word(&mut self) -> &'a str {
        let length = self.rest.find(|character| !is_word_character(character)).unwrap_or(self.rest.len());
        let word;
        (word, self.rest) = self.rest.split_at(length);
        word
    }

    fn consume_keyword(&mut self, keyword: &str) -> bool {
        let rest = self.rest.trim_start_matches(SPACES).strip_prefix(keyword);
        rest.filter(|rest| !rest.starts_with(is_word_character)).map(|rest| self.rest = rest).is_some()
    }

    fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start_matches(SPACES);
    }

    /// Returns the text after the action, if only its closing delimiter is left.
    fn find_action_end(&self) -> Option<&'a str> {
        let rest = self.rest.trim_start_matches(SPACES);
        match rest.strip_prefix("-}}") {
            Some(after) if rest.len() < self.rest.len() => Some(after.trim_start_matches(SPACES)),
            _ => rest.strip_prefix("}}"),
        }
    }

    fn close_action(&mut self) -> Result<()> {
        let Some(rest) = self.find_action_end() else {
            self.skip_spaces();
            return self.fail_unexpected();
        };
        self.rest = rest;
        Ok(())
    }

    fn parse_nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return self.fail(format!("blocks and parentheses are nested more than {MAX_NESTING} levels deep"));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    fn parse_nodes(&mut self) -> Result<(Vec<Node>, Terminator)> {
        let mut nodes = Vec::new();
        loop {
            let mut text;
            (text, self.rest) = self.rest.split_at(self.rest.find("{{").unwrap_or(self.rest.len()));
            let has_action = self.consume_prefix("{{");
            if self.rest.strip_prefix('-').is_some_and(|rest| rest.starts_with(SPACES)) {
                (text, self.rest) = (text.trim_end_matches(SPACES), &self.rest[2..]);
            }
            if !text.is_empty() {
                nodes.push(Node::Text(text.to_owned()));
            }
            if !has_action {
                return Ok((nodes, Terminator::EndOfText));
            } else if self.consume_keyword("end") {
                self.close_action()?;
                return Ok((nodes, Terminator::End));
            } else if self.consume_keyword("else") {
                return Ok((nodes, Terminator::Else));
            }
            nodes.extend(self.parse_action()?);
        }
    }

    fn parse_until_end(&mut self) -> Result<Vec<Node>> {
        match self.parse_nodes()? {
            (nodes, Terminator::End) => Ok(nodes),
            (_, Terminator::Else) => self.fail("unexpected `else`"),
            (_, Terminator::EndOfText) => self.fail("a block lacks its `{{ end }}`"),
        }
    }

    /// Returns `None` for a comment and for a definition.
    fn parse_action(&mut self) -> Result<Option<Node>> {
        if self.consume_prefix("/*") {
            let Some((_, rest)) = self.rest.split_once("*/") else { return self.fail("a comment lacks its `*/`") };
            self.rest = rest;
            return self.close_action().map(|()| None);
        }
        for (keyword, kind) in [("if", BranchKind::If), ("with", BranchKind::With), ("range", BranchKind::Range)] {
            if self.consume_keyword(keyword) {
                return self.parse_nested(|parser| parser.parse_branch(kind)).map(Some);
            }
        }
        if self.consume_keyword("define") {
            if self.depth > 0 {
                return self.fail("`define` must not be inside a block");
            }
            let name = self.parse_template_name()?;
            return self.parse_definition(name).map(|()| None);
        }
        let is_block = self.consume_keyword("block");
        let node = if is_block || self.consume_keyword("template") {
            let name = self.parse_template_name()?;
            let has_argument = is_block || self.find_action_end().is_none();
            let argument = has_argument.then(|| self.parse_pipeline(1)).transpose()?;
            if is_block {
                self.parse_definition(name.clone())?;
                return Ok(Some(Node::Call(name, argument)));
            }
            Node::Call(name, argument)
        } else if self.consume_keyword("break") {
            Node::Break
        } else if self.consume_keyword("continue") {
            Node::Continue
        } else {
            Node::Action(self.parse_pipeline(1)?)
        };
        if matches!(node, Node::Break | Node::Continue) && !self.is_in_range {
            return self.fail("`break` and `continue` must be inside a `range`");
        }
        self.close_action().map(|()| Some(node))
    }

    fn parse_template_name(&mut self) -> Result<String> {
        self.skip_spaces();
        if self.rest.starts_with(['"', '`']) {
            self.parse_quoted()
        } else {
            self.fail("a template's name must be quoted")
        }
    }

    fn parse_definition(&mut self, name: String) -> Result<()> {
        self.close_action()?;
        let outer_scope = (std::mem::replace(&mut self.variables, vec![""]), std::mem::take(&mut self.is_in_range));
        let body = self.parse_nested(Self::parse_until_end)?;
        (self.variables, self.is_in_range) = outer_scope;
        if self.definitions.get(&name).is_none_or(|existing| is_blank(existing)) {
            self.definitions.insert(name, body);
        } else if !is_blank(&body) {
            return self.fail(format!("the template {name:?} is defined twice"));
        }
        Ok(())
    }

    fn parse_branch(&mut self, kind: BranchKind) -> Result<Node> {
        let (variable_count, was_in_range) = (self.variables.len(), self.is_in_range);
        let pipeline = self.parse_pipeline(if kind == BranchKind::Range { 2 } else { 1 })?;
        self.close_action()?;
        self.is_in_range |= kind == BranchKind::Range;
        let body_variable_start = self.variables.len();
        let (body, terminator) = self.parse_nodes()?;
        self.variables.truncate(body_variable_start);
        self.is_in_range = was_in_range;
        let alternative = match (terminator, kind) {
            (Terminator::EndOfText, _) => return self.fail("a block lacks its `{{ end }}`"),
            (Terminator::End, _) => Vec::new(),
            (_, BranchKind::If | BranchKind::With)
                if self.consume_keyword(if kind == BranchKind::If { "if" } else { "with" }) =>
            {
                vec![self.parse_nested(|parser| parser.parse_branch(kind))?]
            }
            _ => {
                self.close_action()?;
                self.parse_until_end()?
            }
        };
        self.variables.truncate(variable_count);
        Ok(Node::Branch(Box::new(Branch { kind, pipeline, body, alternative })))
    }

    /// Reads `$a, $b :=` or `$a =`, if present. Returns the names, and whether they are declared and not assigned.
    fn parse_targets(&mut self, max_count: usize) -> (Vec<&'a str>, bool) {
        let start = self.rest;
        let mut names = Vec::new();
        while names.len() < max_count {
            self.skip_spaces();
            if !self.consume_prefix("$") {
                break;
            }
            names.push(self.consume_word());
            self.skip_spaces();
            let is_declaration = self.consume_prefix(":=");
            if is_declaration || self.consume_prefix("=") {
                return (names, is_declaration);
            } else if !self.consume_prefix(",") {
                break;
            }
        }
        self.rest = start;
        (Vec::new(), false)
    }

    fn find_slot(&self, name: &str) -> Result<usize> {
        let slot = self.variables.iter().rposition(|declared| *declared == name);
        slot.map_or_else(|| self.fail(format!("the variable `${name}` is not defined")), Ok)
    }

    fn parse_pipeline(&mut self, max_variable_count: usize) -> Result<Pipeline> {
        let (names, is_declaration) = self.parse_targets(max_variable_count);
        let mut commands = vec![Vec::new()];
        while self.find_action_end().is_none() {
            self.skip_spaces();
            if self.rest.starts_with(')') {
                break;
            } else if self.consume_prefix("|") {
                commands.push(Vec::new());
            } else {
                let operand = self.parse_operand()?;
                commands.last_mut().expect("there is at least one command").push(operand);
            }
        }
        // Go accepts a trailing `|`.
        if commands.len() > 1 {
            commands.pop_if(|command| command.is_empty());
        }
        if commands.iter().any(Vec::is_empty) {
            return self.fail("a command is empty");
        }
        if is_declaration {
            self.variables.extend(&names);
        }
        if self.variables.len() > MAX_VARIABLES {
            return self.fail(format!("more than {MAX_VARIABLES} variables are in scope"));
        }
        Ok(Pipeline { slots: names.iter().map(|name| self.find_slot(name)).collect::<Result<_>>()?, commands })
    }

    fn is_at_field(&self) -> bool {
        let is_field_start = |character: char| is_word_character(character) && !character.is_ascii_digit();
        self.rest.strip_prefix('.').is_some_and(|rest| rest.starts_with(is_field_start))
    }

    fn parse_operand(&mut self) -> Result<Operand> {
        let term = self.parse_term()?;
        let mut fields = Vec::new();
        while !matches!(term, Term::Literal(_)) && self.is_at_field() {
            self.consume_prefix(".");
            fields.push(self.consume_word().to_owned());
        }
        if self.rest.starts_with('-') && !fields.is_empty() {
            return self.fail("a field's name cannot contain `-`; read it with `index`, as in `index . \"a-b\"`");
        }
        if !(self.rest.starts_with(SPACES) || self.rest.starts_with(['|', ')']) || self.rest.starts_with("}}")) {
            return self.fail_unexpected();
        }
        Ok(Operand { term, fields })
    }

    fn parse_term(&mut self) -> Result<Term> {
        let is_digit = |character: char| character.is_ascii_digit();
        if self.is_at_field() {
            Ok(Term::Dot)
        } else if self.rest.starts_with(['+', '-'])
            || self.rest.strip_prefix('.').unwrap_or(self.rest).starts_with(is_digit)
        {
            self.parse_number().map(Term::Literal)
        } else if self.consume_prefix(".") {
            if self.is_at_field() { self.fail_unexpected() } else { Ok(Term::Dot) }
        } else if self.consume_prefix("$") {
            let name = self.consume_word();
            self.find_slot(name).map(Term::Variable)
        } else if self.consume_prefix("(") {
            let pipeline = self.parse_nested(|parser| parser.parse_pipeline(1))?;
            if self.consume_prefix(")") {
                Ok(Term::Pipeline(pipeline.into()))
            } else {
                self.fail("a `(` lacks its `)`")
            }
        } else if self.rest.starts_with(['"', '`']) {
            Ok(Term::Literal(self.parse_quoted()?.into()))
        } else if self.rest.starts_with('\'') {
            match self.parse_quoted()?.parse::<char>() {
                Ok(character) => Ok(Term::Literal(Value::Int(u32::from(character).into()))),
                Err(_) => self.fail("single quotes must enclose one character; a string needs double quotes"),
            }
        } else {
            Ok(match self.consume_word() {
                "" => return self.fail_unexpected(),
                "nil" => Term::Literal(Value::Nil),
                word @ ("true" | "false") => Term::Literal(Value::Bool(word == "true")),
                name => Term::Function(name.to_owned()),
            })
        }
    }

    fn parse_number(&mut self) -> Result<Value> {
        let is_number_character = |character: char| is_word_character(character) || "+-.".contains(character);
        let text;
        (text, self.rest) =
            self.rest.split_at(self.rest.len() - self.rest.trim_start_matches(is_number_character).len());
        let digits = text.replace('_', "");
        let float = digits.parse::<f64>().ok().filter(|float| float.is_finite() && digits.contains(['.', 'e', 'E']));
        let number = parse_integer(&digits).map(Value::Int).or(float.map(Value::Float));
        number.map_or_else(|| self.fail(format!("`{text}` is not a valid number")), Ok)
    }

    /// Parses a literal that starts with any of the three quote characters.
    fn parse_quoted(&mut self) -> Result<String> {
        let mut characters = self.rest.chars();
        let quote = characters.next();
        let is_raw = quote == Some('`');
        let mut bytes = Vec::new();
        loop {
            match characters.next() {
                character if character == quote => break,
                Some('\\') if !is_raw => {
                    if decode_escape(&mut characters, &mut bytes).is_none() {
                        return self.fail("a string has an invalid escape sequence");
                    }
                }
                Some('\r') if is_raw => {}
                Some(character) if is_raw || character != '\n' => {
                    bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
                }
                _ => return self.fail("a string lacks its closing quote"),
            }
        }
        self.rest = characters.as_str();
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// Appends the bytes of the escape sequence at the start of `characters`, whose backslash has been read.
fn decode_escape(characters: &mut std::str::Chars, bytes: &mut Vec<u8>) -> Option<()> {
    let first = characters.next()?;
    let mut read_digits = |initial: u32, count: usize, radix: u32| {
        (0..count).try_fold(initial, |code, _| Some(code * radix + characters.next()?.to_digit(radix)?))
    };
    match first {
        'x' => bytes.push(read_digits(0, 2, 16)?.try_into().ok()?),
        '0'..='7' => bytes.push(read_digits(first.to_digit(8)?, 2, 8)?.try_into().ok()?),
        'u' | 'U' => {
            let character = char::from_u32(read_digits(0, if first == 'u' { 4 } else { 8 }, 16)?)?;
            bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
        }
        _ => bytes.push(b"\x07\x08\x0c\n\r\t\x0b\\\"'"["abfnrtv\\\"'".find(first)?]),
    }
    Some(())
}

/// Parses an integer in Go's syntax, in which a prefix selects the radix.
pub(super) fn parse_integer(text: &str) -> Option<i64> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &digits[2..]),
        [b'0', b'o' | b'O', ..] => (8, &digits[2..]),
        [b'0', b'b' | b'B', ..] => (2, &digits[2..]),
        [b'0', _, ..] => (8, digits),
        _ => (10, digits),
    };
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    (if text.starts_with('-') { -magnitude } else { magnitude }).try_into().ok()
}
