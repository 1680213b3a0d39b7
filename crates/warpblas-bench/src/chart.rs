//! The ratios of a run as an SVG chart: a bar from 1 for each row, on a log scale.

use super::report::{Line, Results, is_loss};

const COLUMNS: usize = 2;
const COLUMN_WIDTH: f64 = 450.0;
/// The left and right of the bars within a column, and the ratios there.
const PLOT: [f64; 2] = [226.0, 402.0];
const RANGE: [f64; 2] = [0.35, 24.0];
const TICKS: [f64; 6] = [0.5, 1.0, 2.0, 4.0, 8.0, 16.0];
const LINE_HEIGHT: f64 = 13.0;
const TOP: f64 = 62.0;
/// The lines that a section's title and scale take.
const HEADING_LINES: usize = 3;

/// It has a background of its own, so that it can be read even where the page's theme is not the system's.
const STYLE: &str = "\
text{font:10px -apple-system,'Segoe UI',Helvetica,Arial,sans-serif;fill:#1f2328}\
.end{text-anchor:end}.tick{text-anchor:middle}.title{font-size:14px}.title,.head{font-weight:600}\
.page{fill:#fff}.grid{stroke:#d8dee4}.one{stroke:#6e7781}\
.win{fill:#3b8bdd}.loss{fill:#d1450f}\
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}.grid{stroke:#2a313a}\
.one{stroke:#8b949e}.win{fill:#2f78cf}.loss{fill:#ff8a4c}}";

/// A chart of the ratios.
pub fn svg(results: &Results) -> String {
    let bars: Vec<_> = results.rows.iter().filter_map(|line| Some((line, line.ratio?.median))).collect();
    let sections = bars.chunk_by(|a, b| a.0.section == b.0.section).count();
    // A section that runs over into the next column has its heading there again.
    let most_lines = (bars.len() + HEADING_LINES * (sections + COLUMNS - 1)).div_ceil(COLUMNS);
    let (mut parts, mut tallest) = (Vec::new(), 0);
    let mut rest = &bars[..];
    for column in 0..COLUMNS {
        let (left, mut used) = (column as f64 * COLUMN_WIDTH, 0);
        while let Some(section) = rest.chunk_by(|a, b| a.0.section == b.0.section).next() {
            let room = if column + 1 == COLUMNS { usize::MAX } else { most_lines.saturating_sub(used + HEADING_LINES) };
            let shown = &section[..section.len().min(room)];
            if shown.is_empty() {
                break;
            }
            parts.push(format!(r#"<g transform="translate({left} {})">"#, TOP + used as f64 * LINE_HEIGHT));
            parts.extend(panel(shown));
            parts.push("</g>".into());
            (used, rest) = (used + HEADING_LINES + shown.len(), &rest[shown.len()..]);
        }
        tallest = tallest.max(used);
    }
    let (width, height) = (COLUMNS as f64 * COLUMN_WIDTH, TOP + tallest as f64 * LINE_HEIGHT);
    let losses = bars.iter().filter(|(_, ratio)| is_loss(*ratio)).count();
    let cublas = results.cublas.as_ref().map_or(String::new(), |version| format!(", cuBLAS {version}"));
    let median = results.median().map_or(String::new(), |median| format!("The median is {median:.2}. "));
    let title = escaped(&format!("The peer's time over warpblas's: {}{cublas}", results.device));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img">
<title>{title}</title><style>{STYLE}</style><rect class="page" width="{width}" height="{height}" rx="6"/>
<text class="title" x="12" y="22">{title}</text>
<rect class="win" x="12" y="32" width="18" height="9"/><text x="35" y="40">as fast or faster: {}</text>
<rect class="loss" x="162" y="32" width="18" height="9"/><text x="185" y="40">slower: {losses}</text>
<text x="272" y="40">{median}The scale is logarithmic, and bars stop at its ends</text>
{}
</svg>
"#,
        bars.len() - losses,
        parts.join("\n")
    )
}

/// Some rows of one section, under its title and the scale.
fn panel(bars: &[(&Line, f64)]) -> Vec<String> {
    let (top, one) = (LINE_HEIGHT + 4.0, x_of(1.0));
    let mut parts = vec![format!(r#"<text class="head" x="12" y="0">{}</text>"#, escaped(&bars[0].0.section))];
    parts.extend(TICKS.map(|tick| {
        let (x, class, height) = (x_of(tick), if tick == 1.0 { "one" } else { "grid" }, bars.len() as f64 * LINE_HEIGHT);
        format!(r#"<text class="tick" x="{x}" y="{LINE_HEIGHT}">{tick}</text><path class="{class}" d="M{x} {top}v{height}"/>"#)
    }));
    for (index, &(line, ratio)) in bars.iter().enumerate() {
        let (y, x) = (top + index as f64 * LINE_HEIGHT, x_of(ratio));
        let (bar, text) = if is_loss(ratio) { ("loss", "end loss") } else { ("win", "end") };
        let (baseline, digits) = (y + 10.0, 2 - ratio.log10().clamp(0.0, 2.0) as usize);
        parts.push(format!(
            r#"<text class="{text}" x="{}" y="{baseline}">{}</text><rect class="{bar}" x="{}" y="{}" width="{:.1}" height="9"/><text class="{text}" x="{}" y="{baseline}">{ratio:.digits$}</text>"#,
            PLOT[0] - 4.0,
            escaped(&shortened(line.short_name())),
            x.min(one),
            y + 2.0,
            (x - one).abs().max(1.0),
            PLOT[1] + 30.0
        ));
    }
    parts
}

/// A ratio beyond the scale is drawn at its end.
fn x_of(ratio: f64) -> f64 {
    let share = (ratio.clamp(RANGE[0], RANGE[1]) / RANGE[0]).ln() / (RANGE[1] / RANGE[0]).ln();
    ((PLOT[0] + share * (PLOT[1] - PLOT[0])) * 10.0).round() / 10.0
}

/// A name with cubes as powers, and cut to fit. A product is known by its three sizes.
fn shortened(name: &str) -> String {
    const MOST_LETTERS: usize = 36;
    let cubed = |word: &str| match word.trim_end_matches(',').split('x').collect::<Vec<_>>()[..] {
        [m, n, k] if m == n && n == k => word.replace(&format!("{m}x{n}x{k}"), &format!("{m}³")),
        _ => word.replace("math=", ""),
    };
    let name = name.trim_start_matches("gemm ").split(' ').map(cubed).collect::<Vec<_>>().join(" ");
    if name.chars().count() > MOST_LETTERS {
        name.chars().take(MOST_LETTERS - 1).chain(['…']).collect()
    } else {
        name
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use warpblas::Device;

    use super::*;
    use crate::measurement::Measurement;
    use crate::rows;

    #[test]
    fn every_ratio_has_a_bar_and_a_loss_stands_out() {
        let lines = rows::all().into_iter().enumerate().map(|(index, row)| {
            let samples =
                Measurement { ours: vec![1.0], peer: vec![if index == 0 { 0.5 } else { 2.0 }], ..Default::default() };
            Line::new(&row, None, Ok(samples), &Device::cpu())
        });
        let results = Results { device: "<a card>".into(), rows: lines.collect(), ..Results::default() };
        let svg = svg(&results);
        // The legend has a bar of each kind.
        assert_eq!(svg.matches(r#"<rect class="win""#).count(), results.rows.len());
        assert!(svg.contains(r#"loss" x="222" y="27">bf16 NN 4096³</text>"#) && svg.contains("&lt;a card&gt;"));
        assert!(svg.contains("The median is 2.00.") && !svg.contains("must"));
        assert!((x_of(2.0) - x_of(1.0) - (x_of(1.0) - x_of(0.5))).abs() < 0.2);
    }
}
