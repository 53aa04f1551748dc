//! Hit ratio against cache size, as SVG.

use plotters::prelude::*;

use crate::{BELADY, Outcome};

/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(120, 120, 120),
];

/// The outcomes of each policy lie together, by rising capacity. `footprint` is the size of all objects.
pub fn chart(
    outcomes: &[Outcome],
    footprint: u64,
) -> Result<String, Box<dyn std::error::Error + Send + Sync>> {
    let point =
        |outcome: &Outcome| (100.0 * outcome.capacity as f64 / footprint as f64, 100.0 * outcome.hit_ratio);
    let widest = outcomes.iter().map(|outcome| point(outcome).0).fold(0.0, f64::max);
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (760, 480)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .margin(20)
            .x_label_area_size(45)
            .y_label_area_size(55)
            .build_cartesian_2d(0.0..widest * 1.05, 0.0..100.0)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("Cache size (% of the data)")
            .y_desc("Hit ratio (%)")
            .label_style(("sans-serif", 16))
            .max_light_lines(0)
            .draw()?;
        let series = outcomes.chunk_by(|one, next| one.policy == next.policy && one.capacity < next.capacity);
        for (number, (outcomes, colour)) in (0..).zip(series.zip(COLOURS.into_iter().cycle())) {
            let style = if outcomes[0].policy == BELADY { BLACK } else { colour }.filled().stroke_width(2);
            // Each policy's points are smaller than the last one's, so equal curves stay visible.
            chart
                .draw_series(
                    LineSeries::new(outcomes.iter().map(point), style)
                        .point_size(8u32.saturating_sub(number).max(2)),
                )?
                .label(&outcomes[0].policy)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        let starts_low = outcomes.iter().all(|it| point(it).0 > widest / 4.0 || it.hit_ratio < 0.45);
        legend
            .position(if starts_low {
                SeriesLabelPosition::UpperLeft
            } else {
                SeriesLabelPosition::LowerRight
            })
            .background_style(WHITE.mix(0.8))
            .label_font(("sans-serif", 16))
            .draw()?;
        area.present()?;
    }
    Ok(svg)
}
