//! Text and JSON output. Control characters in text from Git or from a cluster are escaped.

use std::io::Write;

use anstyle::{AnsiColor, Style};
use muster_manifests::escape_controls;
use serde::Serialize;

/// Unstyled text.
pub const PLAIN: Style = Style::new();
/// Headings and subjects.
pub const BOLD: Style = Style::new().bold();
/// Secondary or stale information.
pub const DIM: Style = Style::new().dimmed();
/// Healthy states and desired values.
pub const SUCCESS: Style = AnsiColor::Green.on_default();
/// Errors and drifted values.
pub const ERROR: Style = AnsiColor::Red.on_default();
const WARNING: Style = AnsiColor::Yellow.on_default();

/// The `--output` flag.
#[derive(clap::Args)]
pub struct Output {
    /// Output format
    #[arg(short, long, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// A line of text that contains no escape sequences other than its styles.
#[derive(Clone, Default, PartialEq)]
pub struct Line(String);

impl Line {
    /// Creates a line from `text`, escaped, in `style`.
    pub fn new(style: Style, text: impl AsRef<str>) -> Self {
        Self::default().append(style, text)
    }

    /// Appends `text`, escaped, in `style`.
    pub fn append(self, style: Style, text: impl AsRef<str>) -> Self {
        Self(format!("{}{style}{}{style:#}", self.0, escape_controls(text.as_ref())))
    }
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        Self::new(PLAIN, text)
    }
}

impl Output {
    /// Returns whether the format is JSON.
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }

    /// Prints `value` as JSON, or as the lines that `format_text` returns.
    pub fn print<T: Serialize, L: Into<Line>>(
        &self,
        value: &T,
        format_text: impl FnOnce(&T) -> Vec<L>,
    ) -> anyhow::Result<()> {
        match self.output {
            Format::Json => print_lines([Line(escape_json_controls(&serde_json::to_string_pretty(value)?))]),
            Format::Text => print_lines(format_text(value).into_iter().map(Into::into)),
        }
    }
}

/// Writes `lines` to standard output.
pub fn print_lines(lines: impl IntoIterator<Item = Line>) -> anyhow::Result<()> {
    let text: String = lines.into_iter().map(|line| line.0 + "\n").collect();
    // anstream strips the styles unless standard output is a terminal.
    Ok(anstream::stdout().write_all(text.as_bytes())?)
}

/// Escapes DEL and the C1 control characters, which JSON allows unescaped but some terminals interpret.
fn escape_json_controls(json: &str) -> String {
    let needs_escape = |character: char| character.is_control() && character != '\n';
    let escape = |part: &str| match part.char_indices().next_back().filter(|(_, character)| needs_escape(*character)) {
        Some((index, character)) => format!("{}\\u{:04x}", &part[..index], u32::from(character)),
        None => part.into(),
    };
    json.split_inclusive(needs_escape).map(escape).collect()
}

/// A table cell.
pub type Cell = (Style, String);

/// Formats `rows` in aligned columns under `heading`.
pub fn format_table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [Cell; N]>) -> Vec<Line> {
    let rows: Vec<_> = [heading.map(|title| (DIM, title.into()))].into_iter().chain(rows).collect();
    let measure_cell = |(_, text): &Cell| escape_controls(text).chars().count();
    let widths: [usize; N] =
        std::array::from_fn(|index| rows.iter().map(|row| measure_cell(&row[index])).max().unwrap_or(0));
    let format_row = |row: &[Cell; N]| {
        // Trailing empty cells are omitted, so that no line ends in spaces.
        let cell_count = row.iter().rposition(|(_, text)| !text.is_empty()).map_or(0, |index| index + 1);
        let mut line = Line::default();
        let mut padding = 0;
        for (cell @ (style, text), column_width) in row.iter().zip(widths).take(cell_count) {
            line = line.append(PLAIN, " ".repeat(padding)).append(*style, text);
            padding = column_width - measure_cell(cell) + 2;
        }
        line
    };
    rows.iter().map(format_row).collect()
}

/// Formats the serialized name of `state`, coloured by severity.
pub fn format_state(state: impl Serialize) -> Cell {
    let name = serde_json::to_value(state).ok().and_then(|name| name.as_str().map(String::from)).unwrap_or_default();
    let style = match name.as_str() {
        "connected" | "synced" | "healthy" => SUCCESS,
        "lost" | "failed" | "degraded" => ERROR,
        "never" | "unknown" => DIM,
        _ => WARNING,
    };
    (style, name)
}

/// Formats `timestamp` in the system's time zone.
pub fn format_time(timestamp: jiff::Timestamp) -> String {
    timestamp.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T %Z").to_string()
}

/// Formats `number` with the singular or plural of `noun`.
pub fn format_count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_escaped_and_columns_stay_aligned() {
        let rows = [["\x1b[2J\n", "x"], ["b", ""]].map(|row| row.map(|text| (PLAIN, text.to_owned())));
        let lines: Vec<_> = format_table(["A", "B"], rows).into_iter().skip(1).map(|line| line.0).collect();
        assert_eq!(lines, [r"\u{1b}[2J\n  x", "b"]);
    }
}
