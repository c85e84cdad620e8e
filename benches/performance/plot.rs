//! The plot of the page: a pair of bars for each operation in each runtime. It is drawn from the recorded tables,
//! since each runtime is measured by a program of its own.

use anyhow::{Context, Result};

use crate::report::{docs, recorded_seconds};

const RUNTIMES: [&str; 3] = ["process", "systemd", "static-pod"];
const OPERATIONS: [&str; 4] = [
    "pivot and grow to 3",
    "grow from 1 to 5",
    "a wiped member is replaced",
    "all three serve again after a restore",
];
const SERIES: [(&str, &str); 2] = [("bare etcd", "#8c959f"), ("wardens", "#0969da")];
const LEFT: f64 = 110.0;
const LONGEST_BAR: f64 = 540.0;
const BAR: usize = 14;

pub fn redraw() -> Result<()> {
    let page = &std::fs::read_to_string(docs().join("performance.md"))?;
    let mut groups = vec![];
    for operation in OPERATIONS {
        let pair = |runtime| {
            let seconds = recorded_seconds(page, runtime, operation);
            Ok((
                runtime,
                seconds.with_context(|| format!("the table of {runtime} has no row {operation:?}"))?,
            ))
        };
        groups.push((operation, RUNTIMES.into_iter().map(pair).collect::<Result<Vec<_>>>()?));
    }
    let longest = groups.iter().flat_map(|(_, pairs)| pairs).flat_map(|(_, pair)| *pair).fold(0.0, f64::max);

    let (mut lines, mut y) = (vec![], 2 * BAR);
    for ((name, colour), x) in SERIES.into_iter().zip([LEFT, LEFT + 100.0]) {
        lines.push(format!(r#"<text x="{x}" y="20" fill="{colour}" font-weight="bold">■ {name}</text>"#));
    }
    for (operation, pairs) in groups {
        y += 2 * BAR;
        lines.push(format!(r#"<text x="10" y="{}" font-weight="bold">{operation}</text>"#, y - 8));
        for (runtime, pair) in pairs {
            lines.push(format!(
                r#"<text x="{}" y="{}" text-anchor="end">{runtime}</text>"#,
                LEFT - 8.0,
                y + BAR + 3
            ));
            for (seconds, (_, colour)) in pair.into_iter().zip(SERIES) {
                let width = seconds / longest * LONGEST_BAR;
                lines.push(format!(
                    r#"<rect x="{LEFT}" y="{y}" width="{width:.1}" height="12" fill="{colour}"/>"#
                ));
                lines.push(format!(
                    r#"<text x="{:.1}" y="{}">{seconds:.1} s</text>"#,
                    LEFT + width + 6.0,
                    y + 11
                ));
                y += BAR;
            }
            y += BAR / 2;
        }
    }
    let head = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{y}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>"#
    );
    Ok(std::fs::write(docs().join("performance.svg"), format!("{head}\n{}\n</svg>\n", lines.join("\n")))?)
}
