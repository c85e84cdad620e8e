//! The generated pages of the manual. `ETCD_WARDEN_UPDATE_SNAPSHOTS=1 scripts/test --lib reference` writes them.

use clap::{Arg, Command};
use serde_json::Value;

use super::manual::{commands, in_checkout, read};
use crate::spec::Spec;

const COMMANDS: &str = "# Commands

This page is generated from the program, and says what `--help` says. The [reference](reference.md#commands) has what
holds for all commands, and notes on some.
";

const FIELDS: &str = "# Fields of the spec

This page is generated from the spec's schema, and says what `kubectl explain` says. The
[reference](reference.md#the-spec) has the forms of a spec file, and notes on the fields.

| field | type | meaning |
|---|---|---|
";

fn row(cells: &[&str]) -> String {
    let cells: Vec<_> = cells.iter().map(|cell| cell.replace('|', "\\|").replace('\n', " ")).collect();
    format!("| {} |\n", cells.join(" | "))
}

fn argument(arg: &Arg) -> String {
    let short = arg.get_short().map(|short| format!("`-{short}`, ")).unwrap_or_default();
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    // A default that clap does not fill in is described in the help.
    let (meaning, default) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let (mut meaning, mut default) = (meaning.to_owned(), default.trim_end_matches(']').to_owned());
    if arg.get_action().takes_values() {
        default.extend(arg.get_default_values().iter().map(|value| value.to_string_lossy()));
        let choices: Vec<_> = arg.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        if !choices.is_empty() {
            meaning += &format!(" (`{}`)", choices.join("`, `"));
        }
    }
    row(&[&format!("{short}`{arg}`"), &default, meaning.trim()])
}

fn section(name: &str, command: &Command) -> String {
    let mut text = format!("\n## `{name}`\n\n{}.\n", command.get_about().unwrap());
    let is_own = |arg: &&Arg| !arg.is_hide_set() && !arg.is_global_set() && arg.get_id() != "help";
    let rows: String = command.get_arguments().filter(is_own).map(argument).collect();
    if !rows.is_empty() {
        text += &format!("\n| argument | default | meaning |\n|---|---|---|\n{rows}");
    }
    let examples = command.get_after_help().unwrap().to_string();
    let examples: Vec<_> = examples.lines().skip(1).map(str::trim).collect();
    text + &format!("\n```sh\n{}\n```\n", examples.join("\n"))
}

/// A row for each field below `path`. It stops at the fields of `pod`, whose insides are Kubernetes'.
fn fields(path: &str, schema: &Value) -> String {
    if let Some(inner) = schema["properties"].as_object()
        && !path.starts_with("pod.")
    {
        let rows = inner.iter().map(|(name, it)| fields(format!("{path}.{name}").trim_matches('.'), it));
        return rows.collect();
    }
    let meaning = schema["description"].as_str().unwrap_or_else(|| panic!("{path} has no doc comment"));
    row(&[&format!("`{path}`"), schema["type"].as_str().unwrap(), meaning])
}

fn assert_current(page: &str, text: &str) {
    let path = in_checkout(page);
    if std::env::var_os("ETCD_WARDEN_UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(read(&path) == text, "{page} is out of date; ETCD_WARDEN_UPDATE_SNAPSHOTS=1 rewrites it");
}

#[test]
fn the_page_of_commands_is_what_clap_defines() {
    let sections: String = commands().iter().map(|(name, command)| section(name, command)).collect();
    assert_current("docs/commands.md", &format!("{COMMANDS}{sections}"));
}

#[test]
fn the_page_of_fields_is_what_the_schema_defines() {
    let settings = schemars::generate::SchemaSettings::openapi3().with(|it| it.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<Spec>();
    assert_current("docs/fields.md", &format!("{FIELDS}{}", fields("", schema.as_value())));
}
