//! A report as one HTML page with plots. It has no script, and loads nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::report::{
    Averages, Column, ROLE_COLUMNS, RUN_COLUMNS, Report, RoleRun, Run, rough_time,
};

/// How many roles get a plot of their own in each run.
const PLOTTED: usize = 12;

/// A plot's area, and the margins for its labels.
const WIDTH: f64 = 340.0;
const HEIGHT: f64 = 130.0;
const VIEW_BOX: &str = "-42 -8 400 162";

/// Readers with any common colour blindness can tell these colours apart.
const COLOURS: [&str; 5] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"];

const STYLE: &str = "
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 78rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .2rem 1.2rem .2rem 0; text-align: left; border-bottom: 1px solid #8884 }
th { font-size: 12px }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(20rem, 1fr)); gap: 1rem; margin: 1rem 0 }
figure { margin: 0 }
figcaption span { margin-left: .8em; font-size: 13px }
polyline { fill: none; stroke-width: 1.6; stroke-linejoin: round }
line { stroke: #8884 }
text { font-size: 11px; fill: currentColor }
";

struct Plot<'a> {
    caption: String,
    lines: Vec<Line<'a>>,
}

struct Line<'a> {
    name: &'a str,
    dashed: bool,
    values: Vec<f64>,
}

/// The page for a report on `title`.
pub fn page(title: &str, report: &Report) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "offerd sim: " (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { (title) }
                p {
                    "Simulated, with seed " (report.seed) ". The fairness error is the sum of how far each role is \
                    below its fair share, averaged over time. Work lost is the CPU time of revoked tasks."
                }
                @for note in &report.notes { p { (note) } }
                (table(&report.runs, RUN_COLUMNS))
                (sections(&Vec::from_iter(report.runs.iter().filter(|run| !run.timeline.is_empty()))))
            }
        }
    };
    page.into_string()
}

/// Every run has the same plots, each on the same scales, so that policies can be compared by eye.
fn sections(runs: &[&Run]) -> Markup {
    let Some(first) = runs.first() else { return html! {} };
    let roles = first.largest_roles();
    let plotted = &roles[..roles.len().min(PLOTTED)];
    let plots = Vec::from_iter(runs.iter().map(|run| plots_of(run, plotted)));
    let seconds = runs.iter().map(|run| run.seconds).fold(0.0, f64::max);
    let top = |index: usize| {
        let lines = plots.iter().flat_map(|of_run| &of_run[index].lines);
        let highest = lines.flat_map(|line| &line.values).copied().fold(0.0, f64::max);
        [0.04, 0.2, 0.4, 1.0]
            .into_iter()
            .find(|&top| highest <= top + 1e-6)
            .unwrap_or(highest.ceil())
    };
    html! {
        @for (run, of_run) in runs.iter().zip(&plots) {
            h2 { "Policy: " (run.policy) }
            div.plots { @for (index, each) in of_run.iter().enumerate() { (plot(run, each, seconds, top(index))) } }
            @if roles.len() > PLOTTED {
                p { "Only the " (PLOTTED) " largest of the " (roles.len()) " roles have a plot. The table has them all." }
            }
            (table(&run.roles, ROLE_COLUMNS))
        }
    }
}

fn plots_of<'a>(run: &'a Run, roles: &[&RoleRun]) -> Vec<Plot<'a>> {
    let line = |name, dashed, value: &dyn Fn(&Averages) -> f64| Line {
        name,
        dashed,
        values: run.timeline.iter().map(value).collect(),
    };
    let utilisation = run.utilisation.keys().map(|kind| {
        line(kind.name(), false, &|at| at.utilisation.get(kind).copied().unwrap_or(0.0))
    });
    let used = run
        .measured
        .map(|_| line("cpus used", true, &|at| at.measured.unwrap_or_default().cpus_used));
    let of_role = |role: &&RoleRun| Plot {
        caption: format!("Role {}", role.name),
        lines: vec![
            line("share", false, &|at| at.roles[&role.name].share),
            line("fair share", true, &|at| at.roles[&role.name].fair_share),
        ],
    };
    let of_cluster = [
        Plot { caption: "Utilisation".into(), lines: utilisation.chain(used).collect() },
        Plot {
            caption: "Fairness error".into(),
            lines: vec![line("", false, &|at| at.fairness_error)],
        },
    ];
    of_cluster.into_iter().chain(roles.iter().map(of_role)).collect()
}

/// The plot reaches to `seconds` on the right, and to `top` above.
fn plot(run: &Run, Plot { caption, lines }: &Plot<'_>, seconds: f64, top: f64) -> Markup {
    let points = |line: &Line<'_>| -> String {
        let point = |(at, value): (&Averages, &f64)| {
            format!(
                "{:.1},{:.1} ",
                (at.from + at.to) / 2.0 / seconds * WIDTH,
                HEIGHT * (1.0 - value / top)
            )
        };
        run.timeline.iter().zip(&line.values).map(point).collect()
    };
    let coloured = || lines.iter().zip(COLOURS.iter().cycle());
    html! {
        figure {
            figcaption {
                b { (caption) }
                @for (line, colour) in coloured().filter(|(line, _)| !line.name.is_empty()) {
                    span style={ "color: " (colour) } { (if line.dashed { "- - " } else { "\u{2014} " }) (line.name) }
                }
            }
            svg viewBox=(VIEW_BOX) role="img" aria-label={ (caption) " over time" } {
                @for part in [0.0, 0.25, 0.5, 0.75, 1.0] {
                    @let y = HEIGHT * (1.0 - part);
                    line x1="0" x2=(WIDTH) y1=(y) y2=(y) {}
                    text x="-6" y=(y + 4.0) text-anchor="end" { (format!("{:.0}%", top * part * 100.0)) }
                    text x=(WIDTH * part) y=(HEIGHT + 18.0) text-anchor="middle" { (rough_time(seconds * part)) }
                }
                @for (line, colour) in coloured() {
                    polyline points=(points(line)) stroke=(colour) stroke-dasharray=[line.dashed.then_some("5 3")] {}
                }
            }
        }
    }
}

fn table<T>(items: &[T], columns: &[Column<T>]) -> Markup {
    let columns: Vec<_> = columns
        .iter()
        .filter(|(_, cell)| items.iter().any(|item| !cell(item).is_empty()))
        .collect();
    html! {
        div.table { table {
            tr { @for (heading, _) in &columns { th { (heading) } } }
            @for item in items { tr { @for (_, cell) in &columns { td { (cell(item)) } } } }
        } }
    }
}
