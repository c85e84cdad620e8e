//! A cursor into the YAML tree. It reads typed values, and gives each error its field and line.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::str::FromStr;

use strum::VariantNames;

use super::tree::{Content, Node};
use crate::spec::error::{Result, SpecError, child_path, closest, malformed};

/// Fields that are accepted but have no effect, each with the reason.
pub(super) type Ignored = &'static [(&'static str, &'static str)];

/// What reading gathers besides values: warnings, each field's line, and the flags written as false.
#[derive(Default)]
pub(super) struct Notes {
    pub warnings: RefCell<Vec<String>>,
    lines: RefCell<HashMap<String, usize>>,
    pub switched_off: RefCell<BTreeSet<String>>,
}

impl Notes {
    /// Adds the line to an error that knows only its field.
    pub fn locate(&self, error: SpecError) -> SpecError {
        let line = self.lines.borrow().get(&error.field).copied();
        error.on_line(line)
    }
}

/// A place in a document. An absent field and a null one read alike, as they do in Kubernetes.
#[derive(Clone)]
pub(super) struct Field<'a> {
    content: &'a Content,
    path: String,
    pub line: usize,
    notes: &'a Notes,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node, notes: &'a Notes) -> Self {
        Self { content: &node.content, path: String::new(), line: node.line, notes }
    }

    /// The same value, with paths starting anew from it.
    pub fn into_root(self) -> Self {
        Self { path: String::new(), ..self }
    }

    fn child(&self, path: String, node: Option<&'a Node>) -> Self {
        let Some(node) = node else { return Self { content: &Content::Null, path, ..*self } };
        self.notes.lines.borrow_mut().insert(path.clone(), node.line);
        Self { content: &node.content, path, line: node.line, notes: self.notes }
    }

    fn place(&self, error: SpecError) -> SpecError {
        error.at(&self.path).on_line(self.line)
    }

    pub fn error(&self, cause: impl Into<String>, fix: impl Into<String>) -> SpecError {
        self.place(SpecError::new(cause, fix))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.content, Content::Map(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.content, Content::List(_))
    }

    /// Whether the field is absent, null, `""`, `[]` or `{}`.
    pub fn is_empty(&self) -> bool {
        match self.content {
            Content::Null => true,
            Content::Scalar(text) => text.trim().is_empty(),
            Content::List(items) => items.is_empty(),
            Content::Map(entries) => entries.is_empty(),
        }
    }

    /// Reads the field unless it is empty.
    pub fn optional<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        if self.is_empty() { Ok(None) } else { read(self).map(Some) }
    }

    pub fn required(&self) -> Result<&Self> {
        if self.is_empty() { Err(self.error("is missing", "give it a value")) } else { Ok(self) }
    }

    /// Whichever of a field's two spellings is used.
    pub fn or_older(self, older: Self) -> Result<Self> {
        if !self.is_empty() && !older.is_empty() {
            return Err(older.error(format!("is an older name for {}, also set", self.path), "keep one"));
        }
        Ok(if older.is_empty() { self } else { older })
    }

    /// The text exactly as written.
    pub fn verbatim(&self) -> Result<String> {
        match self.content {
            Content::Null => Ok(String::new()),
            Content::Scalar(text) => Ok(text.clone()),
            _ => Err(self.wrong_shape("a single value")),
        }
    }

    pub fn text(&self) -> Result<String> {
        Ok(self.verbatim()?.trim().to_owned())
    }

    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        parse(&self.required()?.text()?).map_err(|error| self.place(error))
    }

    pub fn whole_number<T: FromStr>(&self) -> Result<T> {
        self.parse(|text| {
            // Tools that hold every number as a float write 3 as 3.0.
            let digits = text.strip_suffix(".0").unwrap_or(text);
            digits.parse().map_err(|_| malformed(text, "a whole number in range", "write one such as 3"))
        })
    }

    /// Reads a boolean. Accepts YAML 1.1's spellings too, as Kubernetes does.
    pub fn flag(&self) -> Result<bool> {
        let text = self.text()?;
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => {
                self.notes.switched_off.borrow_mut().insert(self.path.clone());
                Ok(false)
            }
            "" => Ok(false),
            _ => Err(self.place(malformed(&text, "a boolean", "write true or false"))),
        }
    }

    /// The variant with the name that is written here.
    pub fn one_of<T: FromStr + VariantNames>(&self) -> Result<T> {
        let fix = format!("use one of {}", T::VARIANTS.join(", "));
        self.parse(|text| text.parse().map_err(|_| malformed(text, "a known value", &fix)))
    }

    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let item = |(i, node)| read(&self.child(format!("{}[{i}]", self.path), Some(node)));
        match self.content {
            Content::List(items) => items.iter().enumerate().map(item).collect(),
            _ if self.is_empty() => Ok(Vec::new()),
            _ => Err(self.wrong_shape("a list")),
        }
    }

    /// Reads a map whose keys are the user's to choose.
    pub fn map<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<BTreeMap<String, T>> {
        self.keys()?.into_iter().map(|key| Ok((key.to_owned(), read(&self.get(key))?))).collect()
    }

    /// One entry of a map, with no check on the others.
    pub fn get(&self, key: &str) -> Self {
        let node = if let Content::Map(entries) = self.content { entries.get(key) } else { None };
        self.child(child_path(&self.path, key), node)
    }

    /// Refuses any of `names`, which belong at another level.
    pub fn refuse_strays(&self, names: &[&str], fix: &str) -> Result<()> {
        let stray = names.iter().map(|name| self.get(name)).find(|field| !field.is_empty());
        stray.map_or(Ok(()), |stray| Err(stray.error("unknown field at this level", fix)))
    }

    /// The named entries of a map that may have no others.
    pub fn fields<const N: usize>(&self, names: [&str; N]) -> Result<[Self; N]> {
        self.fields_ignoring(names, &[])
    }

    /// As `fields`, but also accepts the `ignored` entries, with a warning for each that is set.
    pub fn fields_ignoring<const N: usize>(&self, names: [&str; N], ignored: Ignored) -> Result<[Self; N]> {
        let known: Vec<&str> = names.into_iter().chain(ignored.iter().map(|(name, _)| *name)).collect();
        if let Some(unknown) = self.keys()?.into_iter().find(|key| !known.contains(key)) {
            let fix = match closest(unknown, &known) {
                Some(name) => format!("did you mean {name}?"),
                None => {
                    format!("check its indentation, or remove it; the fields here are {}", names.join(", "))
                }
            };
            return Err(self.get(unknown).error("unknown field", fix));
        }
        for (name, why) in ignored {
            let field = self.get(name);
            if !field.is_empty() {
                let warning = format!("{}: has no effect, because {why}", field.path);
                self.notes.warnings.borrow_mut().push(warning);
            }
        }
        Ok(names.map(|name| self.get(name)))
    }

    fn keys(&self) -> Result<Vec<&'a str>> {
        match self.content {
            Content::Map(entries) => Ok(entries.keys().map(String::as_str).collect()),
            _ if self.is_empty() => Ok(Vec::new()),
            _ => Err(self.wrong_shape("a map of key: value")),
        }
    }

    fn wrong_shape(&self, expected: &str) -> SpecError {
        let found = match self.content {
            Content::Null => "nothing",
            // Not quoted: a private key, given in place of the spec, is one long scalar.
            Content::Scalar(_) => "plain text",
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        };
        self.error(format!("expected {expected}, found {found}"), "check the indentation, dashes and colons")
    }
}
