//! A pair of bars for each row that has a floor. Each unit has a scale of its own.

use crate::report::{Row, Table, median};

const LEFT: f64 = 250.0;
const LONGEST_BAR: f64 = 400.0;
const ROW_HEIGHT: usize = 40;
const SERIES: [(&str, &str); 2] = [("bare etcd", "#8c959f"), ("wardens", "#0969da")];

pub fn draw(table: &Table) -> String {
    let rows: Vec<_> = table.rows.iter().filter(|row| !row.floor.is_empty()).collect();
    let height = (rows.len() + 1) * ROW_HEIGHT;
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{height}" font-family="sans-serif" font-size="12">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        format!(r#"<text x="{}" y="22">bar: median; line: worst</text>"#, LEFT + 200.0),
    ];
    for ((name, colour), x) in SERIES.into_iter().zip([LEFT, LEFT + 100.0]) {
        lines.push(format!(r#"<text x="{x}" y="22" fill="{colour}" font-weight="bold">■ {name}</text>"#));
    }
    for (row, y) in rows.iter().zip((ROW_HEIGHT..).step_by(ROW_HEIGHT)) {
        let alike = rows.iter().filter(|other| other.unit == row.unit);
        let longest =
            alike.flat_map(|other| other.floor.iter().chain(&other.wardens)).copied().fold(0.0, f64::max);
        let (right, baseline) = (LEFT - 8.0, y + 18);
        lines.push(format!(r#"<text x="{right}" y="{baseline}" text-anchor="end">{}</text>"#, row.name));
        for ((figures, (_, colour)), y) in [&row.floor, &row.wardens].into_iter().zip(SERIES).zip([y, y + 15])
        {
            lines.push(bar(row, figures, LONGEST_BAR / longest, colour, y));
        }
    }
    lines.join("\n") + "\n</svg>\n"
}

fn bar(row: &Row, figures: &[f64], scale: f64, colour: &str, y: usize) -> String {
    let (usual, worst) = (median(figures) * scale, row.worst(figures) * scale);
    [
        format!(r#"<rect x="{LEFT}" y="{y}" width="{usual:.1}" height="13" fill="{colour}"/>"#),
        format!(r#"<path d="M{LEFT} {}.5 h{worst:.1}" stroke="{colour}"/>"#, y + 6),
        format!(r#"<text x="{:.1}" y="{}">{}</text>"#, LEFT + worst + 6.0, y + 11, row.show(median(figures))),
    ]
    .concat()
}
