//! YAML, and so JSON, as a tree that keeps each scalar as it was written and each value's line.
//!
//! The field decides a scalar's type. Left to YAML, `version: 3.10` would be the number 3.1.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError};

use super::text::MAX_BYTES;
use crate::spec::error::{Result, SpecError, quoted};

const MAX_DEPTH: usize = 64;

/// How many bytes aliases may add to a file: as many as the largest file holds.
const MAX_ALIASED_WEIGHT: usize = MAX_BYTES;

const MERGE_KEY: &str = "<<";

/// A YAML value, and the line where it was written.
#[derive(Clone)]
pub(super) struct Node {
    pub line: usize,
    pub content: Rc<Content>,
    /// Roughly its size in bytes with every alias expanded.
    weight: usize,
    depth: usize,
}

pub(super) enum Content {
    Null,
    Scalar(String),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

/// Parses a YAML stream into its documents.
pub(super) fn parse(text: &str) -> Result<Vec<Node>> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| syntax_error(&error, text))?;
        builder.accept(event, span.start.line())?;
    }
    Ok(builder.documents)
}

/// Builds the tree from the parser's events.
#[derive(Default)]
struct Builder {
    documents: Vec<Node>,
    open: Vec<Collection>,
    anchors: HashMap<usize, Node>,
    aliased_weight: usize,
}

/// A list or map whose end is still to come. A map's keys and values alternate in `children`.
struct Collection {
    line: usize,
    anchor: usize,
    children: Vec<Node>,
}

impl Builder {
    fn accept(&mut self, event: Event<'_>, line: usize) -> Result<()> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_string =
                    style != ScalarStyle::Plain || tag.is_some_and(|it| it.is_yaml_core_schema_tag("str"));
                let is_null = !is_string && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let weight = 1 + text.len();
                let content = if is_null { Content::Null } else { Content::Scalar(text.into_owned()) };
                self.add(Node { line, content: Rc::new(content), weight, depth: 0 }, anchor)
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.open.push(Collection { line, anchor, children: Vec::new() });
                self.check_depth(0, line)
            }
            Event::SequenceEnd => self.close(|items| Ok(Content::List(items))),
            Event::MappingEnd => self.close(|children| into_map(&children)),
            Event::Alias(anchor) => self.expand(anchor, line),
            _ => Ok(()),
        }
    }

    fn close(&mut self, build: fn(Vec<Node>) -> Result<Content>) -> Result<()> {
        let Some(Collection { line, anchor, children }) = self.open.pop() else { return Ok(()) };
        let weight = 1 + children.iter().map(|child| child.weight).sum::<usize>();
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        self.add(Node { line, content: Rc::new(build(children)?), weight, depth }, anchor)
    }

    fn expand(&mut self, anchor: usize, line: usize) -> Result<()> {
        let refusal = |cause| SpecError::new(cause, "write the values out").on_line(line);
        let node = self.anchors.get(&anchor).cloned().ok_or_else(|| refusal("an alias refers to itself"))?;
        self.aliased_weight += node.weight;
        if self.aliased_weight > MAX_ALIASED_WEIGHT {
            return Err(refusal("aliases expand to more than 1 MiB"));
        }
        self.add(Node { line, ..node }, anchor)
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<()> {
        self.check_depth(node.depth, node.line)?;
        // The parser numbers anchors from 1.
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        self.open.last_mut().map_or(&mut self.documents, |parent| &mut parent.children).push(node);
        Ok(())
    }

    fn check_depth(&self, below: usize, line: usize) -> Result<()> {
        if self.open.len() + below <= MAX_DEPTH {
            return Ok(());
        }
        let cause = format!("values are nested more than {MAX_DEPTH} deep");
        Err(SpecError::new(cause, "check the brackets and the indentation").on_line(line))
    }
}

fn into_map(children: &[Node]) -> Result<Content> {
    let mut entries = BTreeMap::new();
    for [key, value] in children.as_chunks().0 {
        let Content::Scalar(name) = &*key.content else {
            let fix = "fill in any {{ template }} variables, and give every value a plain key";
            return Err(SpecError::new("a key is empty, or is a list or a map", fix).on_line(key.line));
        };
        // A reader looks for the key's line, and a block value begins below it.
        let value = Node { line: key.line, ..value.clone() };
        if let Some(first) = entries.insert(name.trim().to_owned(), value) {
            let cause = format!("duplicate key {}, first given on line {}", quoted(name), first.line);
            return Err(SpecError::new(cause, "keep one of the two").on_line(key.line));
        }
    }
    if let Some(merged) = entries.remove(MERGE_KEY) {
        inherit(&mut entries, &merged)?;
    }
    Ok(Content::Map(entries))
}

/// Applies YAML's merge key `<<`: a map's own keys win, and then the earlier of several sources.
fn inherit(entries: &mut BTreeMap<String, Node>, source: &Node) -> Result<()> {
    match &*source.content {
        Content::List(sources) => sources.iter().try_for_each(|source| inherit(entries, source)),
        Content::Map(defaults) => {
            for (key, value) in defaults {
                entries.entry(key.clone()).or_insert_with(|| value.clone());
            }
            Ok(())
        }
        _ => Err(SpecError::new("<< can merge only maps", "give it the alias of a map").on_line(source.line)),
    }
}

fn syntax_error(error: &ScanError, text: &str) -> SpecError {
    let (line, column) = (error.marker().line(), error.marker().col() + 1);
    // The parser often stumbles a line or more after the mistake.
    let culprit =
        (1..=line).zip(text.lines()).find_map(|(number, text)| Some((number, common_mistake(text)?)));
    let fix = match culprit {
        Some((number, mistake)) => format!("line {number} has {mistake}"),
        None => "check the indentation, quotes, commas and brackets up to there".to_owned(),
    };
    SpecError::new(format!("not valid YAML or JSON at column {column}: {}", error.info()), fix).on_line(line)
}

/// Names a leftover of pasting from a web page or another language, many of which are invisible.
fn common_mistake(line: &str) -> Option<&'static str> {
    let content = line.trim_start();
    if content.starts_with('#') {
        None
    } else if content.starts_with("```") {
        Some("a Markdown fence; remove it")
    } else if content.starts_with("//") {
        Some("a // comment; begin it with # instead")
    } else if line.contains('\u{A0}') {
        Some("a no-break space; type an ordinary one")
    } else if line.trim_start_matches(' ').starts_with('\t') && content.starts_with(char::is_alphabetic) {
        Some("a tab in its indentation; use spaces")
    } else {
        None
    }
}
