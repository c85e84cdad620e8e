//! Tests that check the manual and `--help` against the code.

use std::path::{Path, PathBuf};

use clap::Command;

use crate::spec;

pub(super) fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub(super) fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

pub(super) fn files_below(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_below(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

fn pages() -> Vec<PathBuf> {
    let docs = in_checkout("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    docs.chain(["README.md", "pki/README.md"].map(in_checkout)).collect()
}

/// The rows of the table whose first column is headed `heading`, each as its first cell and as a whole.
pub(super) fn table(page: &str, heading: &str) -> Vec<(String, String)> {
    let text = read(&in_checkout(page)).replace("\\|", "/");
    let rows = text.lines().skip_while(|line| !line.starts_with(&format!("| {heading} |"))).skip(2);
    let cells = |row: &str| Some((row.strip_prefix("| ")?.split(" |").next()?.into(), row.into()));
    let rows: Vec<_> = rows.map_while(cells).collect();
    assert!(!rows.is_empty(), "{page} has no table of {heading}s");
    rows
}

pub(super) fn in_backticks(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

fn flags_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.starts_with('-') && word.contains(char::is_alphabetic))
}

fn takes(command: &Command, flag: &str) -> bool {
    command.get_arguments().any(|arg| {
        arg.get_long().is_some_and(|long| flag == format!("--{long}"))
            || arg.get_short().is_some_and(|short| flag == format!("-{short}"))
    })
}

/// The program, and each command and group of commands, by its whole name. A width of zero wraps no line.
pub(super) fn commands_and_groups() -> Vec<(String, Command)> {
    fn below(name: String, command: &Command) -> Vec<(String, Command)> {
        let shown = command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
        let inner = shown.flat_map(|it| below(format!("{name} {}", it.get_name()), it));
        [(name.clone(), command.clone())].into_iter().chain(inner).collect()
    }
    let mut root = super::args::command().term_width(0);
    root.build();
    below("etcd-warden".into(), &root)
}

/// Each command that does something, by its name without the program's.
pub(super) fn commands() -> Vec<(String, Command)> {
    let leaves = commands_and_groups().into_iter().filter(|(_, command)| !command.has_subcommands());
    leaves.map(|(name, command)| (name.replace("etcd-warden ", ""), command)).collect()
}

#[test]
fn each_command_has_examples_that_parse() {
    for (name, command) in commands() {
        let help = command.get_after_help().unwrap_or_else(|| panic!("src/cli/examples.rs lacks `{name}`"));
        for example in help.to_string().lines().skip(1) {
            let parsed = super::args::command().try_get_matches_from(example.split_whitespace());
            assert!(parsed.is_ok(), "{example}: {parsed:?}");
        }
    }
}

#[test]
fn each_command_line_in_the_manual_names_a_command_and_its_flags() {
    let (commands, mut faults, mut seen) = (commands(), Vec::new(), 0);
    for page in pages() {
        let text = read(&page).replace("\\\n", " ");
        let parts = text.split("```");
        let blocks = parts.clone().skip(1).step_by(2).flat_map(str::lines);
        for code in blocks.chain(parts.step_by(2).flat_map(in_backticks)) {
            let Some(line) = code.trim_start_matches(['$', ' ']).strip_prefix("etcd-warden ") else {
                continue;
            };
            let line =
                line.split(['|', '&', '#']).next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
            let command =
                commands.iter().find(|(name, _)| format!("{line} ").starts_with(&format!("{name} ")));
            let fits = command.is_some_and(|(_, it)| flags_in(&line).all(|flag| takes(it, flag)));
            seen += 1;
            if !fits && !line.starts_with("COMMAND") {
                faults.push(format!("{}: {line}", page.display()));
            }
        }
    }
    assert!(faults.is_empty() && seen > 0, "{faults:#?}");
}

#[test]
fn each_spec_in_the_manual_is_valid() {
    let mut seen = 0;
    for page in pages() {
        let text = read(&page);
        for block in text.split("```").filter_map(|block| block.strip_prefix("yaml\n")) {
            let spec = match block.strip_prefix("spec:\n") {
                _ if block.contains("kind: EtcdCluster") => block.to_owned(),
                Some(part) if part.contains("  size:") => part.to_owned(),
                Some(part) => format!("  size: 3\n{part}"),
                None => continue,
            };
            spec::read_bytes(spec.as_bytes(), &page.display().to_string()).unwrap();
            seen += 1;
        }
    }
    assert!(seen > 0);
}

#[test]
fn each_link_in_the_manual_leads_somewhere() {
    let anchor = |line: &str| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        Some(title.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', ""))
    };
    let mut broken = Vec::new();
    for page in pages() {
        let text = read(&page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_section = || read(&target).lines().filter_map(anchor).any(|it| it == section);
            if !(target.exists() && (section.is_empty() || has_section())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
