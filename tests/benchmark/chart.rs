//! The ratios to native replication as a bar chart, in SVG.

const LEFT: f64 = 130.0;
const UNIT: f64 = 150.0;
const ROW: f64 = 34.0;

/// Each bar is a name, its ratio and its goal.
pub fn svg(bars: &[(&str, f64, f64)]) -> String {
    let most = bars.iter().map(|(_, ratio, goal)| ratio.max(*goal)).fold(1.0, f64::max);
    let (width, bottom, native) = (LEFT + UNIT * most + 130.0, 34.0 + ROW * bars.len() as f64, LEFT + UNIT);
    let bar = |(&(name, ratio, goal), row): (&(&str, f64, f64), u32)| {
        let (top, length, mark) = (38.0 + ROW * f64::from(row), UNIT * ratio, LEFT + UNIT * goal);
        let (line, label) = (top + 16.0, LEFT + UNIT * ratio.max(goal) + 8.0);
        format!(
            r##"<text x="10" y="{line}">{name}</text>
<rect x="{LEFT}" y="{top}" width="{length:.0}" height="22" fill="#0b62ba"/>
<path d="M{mark:.0} {top}v22" stroke="#d98a00" stroke-width="3"/>
<text x="{label:.0}" y="{line}">{ratio:.2}×, goal {goal}×</text>
"##
        )
    };
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="20" font-weight="bold">Speed, over native replication with binary = true</text>
{}<path d="M{native} 30V{bottom}" stroke="#222" stroke-dasharray="3 3"/>
<text x="{native}" y="{}" text-anchor="middle">native</text>
</svg>
"##,
        String::from_iter(bars.iter().zip(0..).map(bar)),
        bottom + 14.0,
        height = bottom + 24.0
    )
}
