//! Draws docs/rollout.svg from the files that the cluster's `rollout-gap` leaves.

use std::fmt::Write;

const MODES: [(&str, &str); 3] = [
    ("address-kept", "The address is kept"),
    ("new-address", "A new address"),
    ("proxies", "A new address, and six proxies"),
];
const NONE_AT: f64 = 60.0;

/// From 0.01 s to 100 s, by powers of ten.
fn x(seconds: f64) -> f64 {
    if seconds == 0.0 { NONE_AT } else { 160.0 + 130.0 * (seconds.clamp(0.005, 100.0).log10() + 2.0) }
}

/// A strip for each mode, with a dot for each replacement.
pub fn print(folder: &str) {
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 330' font-family='sans-serif' font-size='13'>\n\
         <rect width='720' height='330' fill='#fff'/>\n",
    );
    for seconds in [0.0, 0.01, 0.1, 0.5, 1.0, 10.0, 100.0] {
        let (at, label) = (x(seconds), if seconds == 0.0 { "None".into() } else { format!("{seconds} s") });
        writeln!(svg, "<path d='M{at:.0} 30V275' stroke='#d0d7de'/><text x='{at:.0}' y='292' text-anchor='middle'>{label}</text>").unwrap();
    }
    for (row, (mode, label)) in MODES.iter().enumerate() {
        let lines = std::fs::read_to_string(format!("{folder}/gaps-{mode}")).unwrap();
        let gaps: Vec<f64> =
            lines.lines().map(|line| line.split(' ').next().unwrap().parse().unwrap()).collect();
        let (top, long) = (22.0 + 85.0 * row as f64, gaps.iter().filter(|gap| **gap > 0.5).count());
        writeln!(svg, "<rect y='{}' width='720' height='19' fill='#f6f8fa'/><text x='20' y='{top}' font-weight='bold'>{label}</text>", top - 14.0).unwrap();
        writeln!(svg, "<text x='700' y='{top}' text-anchor='end'>{long} of {} over 0.5 s</text>", gaps.len())
            .unwrap();
        svg += "<g fill='#0969da' fill-opacity='.45'>";
        for (run, gap) in gaps.iter().enumerate() {
            let y = top + 14.0 + 48.0 * run as f64 / gaps.len() as f64;
            write!(svg, "<circle cx='{:.0}' cy='{y:.0}' r='3.5'/>", x(*gap)).unwrap();
        }
        svg += "</g>\n";
    }
    println!(
        "{svg}<text x='360' y='318' text-anchor='middle'>Time with any instance missing from ?passing. Each dot is one replacement.</text>\n</svg>"
    );
}
