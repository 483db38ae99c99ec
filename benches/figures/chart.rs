//! Draws docs/rollout.svg from the files that the cluster scenario `callers` leaves.

use std::fmt::Write;

use serde_json::Value;

const CASES: [(&str, &str); 3] = [
    ("stock", "Stock Consul"),
    ("new-address", "With the sidecar"),
    ("address-kept", "With the sidecar, and the agent's address kept"),
];

/// None, and then from 1 to 1,000 by powers of ten.
fn x(failed: u64) -> f64 {
    if failed == 0 { 60.0 } else { 170.0 + 160.0 * (failed as f64).log10().min(3.3) }
}

fn failed_calls(line: &str) -> u64 {
    let run: Value = serde_json::from_str(line).unwrap();
    run["to"].as_object().unwrap().values().map(|route| route["failed"].as_u64().unwrap()).sum()
}

/// A strip for each case, with a dot for each replacement.
pub fn print(folder: &str) {
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 330' font-family='sans-serif' font-size='13'>\n\
         <rect width='720' height='330' fill='#fff'/>\n",
    );
    for failed in [0, 1, 10, 100, 1000] {
        let at = x(failed);
        writeln!(svg, "<path d='M{at:.0} 30V275' stroke='#d0d7de'/><text x='{at:.0}' y='292' text-anchor='middle'>{failed}</text>").unwrap();
    }
    for (row, (case, label)) in CASES.iter().enumerate() {
        let lines = std::fs::read_to_string(format!("{folder}/calls-{case}")).unwrap();
        let runs = Vec::from_iter(lines.lines().map(failed_calls));
        let (top, clean) = (22.0 + 85.0 * row as f64, runs.iter().filter(|failed| **failed == 0).count());
        writeln!(svg, "<rect y='{}' width='720' height='19' fill='#f6f8fa'/><text x='20' y='{top}' font-weight='bold'>{label}</text>", top - 14.0).unwrap();
        writeln!(svg, "<text x='700' y='{top}' text-anchor='end'>None in {clean} of {}</text>", runs.len())
            .unwrap();
        svg += "<g fill='#0969da' fill-opacity='.45'>";
        for (run, failed) in runs.iter().enumerate() {
            let y = top + 14.0 + 48.0 * run as f64 / runs.len() as f64;
            write!(svg, "<circle cx='{:.0}' cy='{y:.0}' r='3.5'/>", x(*failed)).unwrap();
        }
        svg += "</g>\n";
    }
    println!(
        "{svg}<text x='360' y='318' text-anchor='middle'>Failed calls to a node's services, at 30 a second. Each dot is one replacement of its client pod.</text>\n</svg>"
    );
}
