//! Charts, as SVG.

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

type Drawn = Result<String, Box<dyn std::error::Error + Send + Sync>>;

/// One panel of a bar chart: a length and a label for each row.
pub struct Bars {
    pub title: &'static str,
    pub bars: Vec<(f64, String)>,
}

/// Panels side by side, which share the names of their rows.
pub fn bar_chart(names: &[String], panels: &[Bars]) -> Drawn {
    let (margin, width, longest, pitch) = (130, 280, 170.0, 32);
    let size = (margin + width * panels.len() as i32, 56 + pitch * names.len() as i32);
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (size.0 as u32, size.1 as u32)).into_drawing_area();
        area.fill(&WHITE)?;
        let write = |text: &str, at| area.draw(&Text::new(text, at, ("sans-serif", 18)));
        let tops = || (48..).step_by(pitch as usize);
        names.iter().zip(tops()).try_for_each(|(name, top)| write(name, (16, top + 4)))?;
        for (Bars { title, bars }, left) in panels.iter().zip((margin..).step_by(width as usize)) {
            write(title, (left, 16))?;
            let most = bars.iter().map(|bar| bar.0).fold(f64::MIN_POSITIVE, f64::max);
            for (((length, label), top), colour) in bars.iter().zip(tops()).zip(COLOURS.iter().cycle()) {
                let right = left + 1 + (length / most * longest) as i32;
                area.draw(&Rectangle::new([(left, top), (right, top + 22)], colour.filled()))?;
                write(label, (right + 6, top + 4))?;
            }
        }
        area.present()?;
    }
    Ok(svg)
}

/// Hit ratio against cache size. The outcomes of each policy lie together, by rising capacity. `footprint` is the size of all objects.
pub fn chart(outcomes: &[Outcome], footprint: u64) -> Drawn {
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
