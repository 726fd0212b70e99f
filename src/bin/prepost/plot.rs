//! Line charts as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::{
    coord::{
        Shift,
        ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter},
        types::RangedCoordf64,
    },
    prelude::*,
};
use prepost::internals::show_size;

const PANEL: (u32, u32) = (620, 440);
const FONT: &str = "sans-serif";
/// Colours that stay apart for colour-blind readers.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

/// How values are spread along an axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// Evenly, from zero.
    Linear,
    /// By powers of ten.
    Log,
    /// By powers of two, written as sizes: 512, 1KiB, 2KiB.
    Doubling,
}

/// One chart. Each axis is a label, with its unit, and a scale.
pub struct Panel {
    pub title: String,
    pub x: (&'static str, Scale),
    pub y: (&'static str, Scale),
    pub lines: Vec<Line>,
}

/// One line of a chart. Points that a logarithmic axis cannot show are left out.
pub struct Line {
    /// Its name in the legend, which appears when a panel has several lines.
    pub name: String,
    pub points: Vec<(f64, f64)>,
    /// Whether it is a limit to compare with, drawn dashed and grey.
    pub reference: bool,
}

/// One picture of `panels`, two abreast.
pub fn svg(panels: &[Panel]) -> Result<String> {
    let (rows, columns) = (panels.len().div_ceil(2), panels.len().min(2));
    let mut svg = String::new();
    {
        let size = (PANEL.0 * columns as u32, PANEL.1 * rows as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (area, panel) in page.split_evenly((rows, columns)).iter().zip(panels) {
            draw(area, panel)?;
        }
        page.present()?;
    }
    Ok(svg)
}

fn draw(area: &DrawingArea<SVGBackend, Shift>, panel: &Panel) -> Result<()> {
    let shown = |&(x, y): &(f64, f64)| {
        Some((panel.x.1.place(x), panel.y.1.place(y))).filter(|(x, y)| (x + y).is_finite())
    };
    let points = || panel.lines.iter().flat_map(|line| &line.points).filter_map(shown);
    // The room at the top is for the legend.
    let x = Axis::around(panel.x.1, points().map(|point| point.0), 0.0);
    let legend_room = if panel.lines.len() > 1 { 0.07 * panel.lines.len() as f64 } else { 0.0 };
    let y = Axis::around(panel.y.1, points().map(|point| point.1), 0.06 + legend_room);
    let mut chart = ChartBuilder::on(area)
        .caption(&panel.title, (FONT, 21))
        .margin(12)
        .margin_right(32)
        .x_label_area_size(48)
        .y_label_area_size(72)
        .build_cartesian_2d(x, y)?;
    chart
        .configure_mesh()
        .x_desc(panel.x.0)
        .y_desc(panel.y.0)
        .label_style((FONT, 16))
        .axis_desc_style((FONT, 18))
        .bold_line_style(BLACK.mix(0.12))
        .light_line_style(TRANSPARENT)
        .draw()?;
    for (line, colour) in panel.lines.iter().zip(COLOURS.iter().cycle()) {
        let style = if line.reference { &RGBColor(120, 120, 120) } else { colour }.stroke_width(2);
        let points: Vec<_> = line.points.iter().filter_map(shown).collect();
        let series = if line.reference {
            chart.draw_series(DashedLineSeries::new(points, 6, 5, style))?
        } else {
            let dot = if points.len() <= 40 { 3 } else { 0 };
            chart.draw_series(LineSeries::new(points, style.filled()).point_size(dot))?
        };
        series
            .label(&line.name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    if panel.lines.len() > 1 {
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .label_font((FONT, 16))
            .background_style(WHITE.mix(0.85))
            .draw()?;
    }
    Ok(())
}

impl Scale {
    fn place(self, value: f64) -> f64 {
        match self {
            Self::Linear => value,
            Self::Log => value.log10(),
            Self::Doubling => value.log2(),
        }
    }
}

/// An axis over values that [`Scale::place`] has already spread.
struct Axis(Scale, RangedCoordf64);

impl Axis {
    fn around(scale: Scale, places: impl Iterator<Item = f64>, room: f64) -> Self {
        let ends = places.map(|place| (place, place)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (low, high) = match (scale, ends.unwrap_or_default()) {
            (Scale::Linear, (_, high)) => (0.0, high),
            (_, (low, high)) => (low.floor(), high.ceil()),
        };
        let span = if high > low { high - low } else { 1.0 };
        Self(scale, (low..low + span * (1.0 + room)).into())
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, place: &f64, pixels: (i32, i32)) -> i32 {
        self.1.map(place, pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        let Range { start, end } = self.range();
        if self.0 == Scale::Linear {
            return self.1.key_points(8);
        }
        let step = ((end - start) / 8.0).ceil() as usize;
        (start as i32..=end.floor() as i32).step_by(step).map(f64::from).collect()
    }

    fn range(&self) -> Range<f64> {
        self.1.range()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, &place: &f64) -> String {
        match self.0 {
            Scale::Linear => ((place * 1e9).round() / 1e9).to_string(),
            Scale::Log => 10f64.powi(place as i32).to_string(),
            Scale::Doubling => show_size(place.exp2() as u64),
        }
    }
}
