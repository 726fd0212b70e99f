//! A profile as one HTML page that needs nothing else. It holds only numbers and our own words.

use std::{collections::BTreeMap, time::Duration};

use indicatif::HumanBytes;
use prepost::internals::status::Traffic;

use super::{COLUMNS, Profile, seconds};
use crate::why::ranks;

/// With more ranks than this, each square of a map stands for several.
const SQUARES: u32 = 128;
const ROWS: usize = 1000;

const STYLE: &str = "body { font: 15px sans-serif; margin: 2em } \
    figure { display: inline-block; margin: 0 2em 2em 0 } figcaption { width: 28em } \
    svg { width: 28em; height: 28em; border: 1px solid #999 } \
    td, th { text-align: right; padding: 0.1em 0.8em }";

impl Profile {
    pub fn page(&self) -> String {
        let remarks: String = self.remarks.iter().map(|it| format!("<p>{it}</p>\n")).collect();
        let bytes =
            self.map("Bytes sent", "sent to", |it| it.bytes, |it| HumanBytes(it).to_string());
        let (waited, show) =
            (|it: &Traffic| it.waited.as_micros() as u64, |it| seconds(Duration::from_micros(it)));
        let waiting = self.map("Time waited", "waited for", waited, show);
        let row = |cells: &[String; 8]| format!("<tr><td>{}</td></tr>\n", cells.join("</td><td>"));
        let (head, rows) =
            (COLUMNS.join("</th><th>"), self.rows(ROWS).iter().map(row).collect::<String>());
        let (size, shown) = (self.size, self.pairs.len().min(ROWS));
        format!(
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head><meta charset=\"utf-8\"/>\
             <title>Messages of {size} ranks</title><style>{STYLE}</style></head>\n\
             <body>\n<h1>Messages of {size} ranks</h1>\n{remarks}{bytes}{waiting}\
             <h2>The {shown} pairs with the most bytes</h2>\n\
             <p>Eager messages go in one frame, and packetized ones in several. A rendezvous waits for \
             its receive. Parked messages had one only because the receiver had not yet granted room for them.</p>\n\
             <table>\n<tr><th>{head}</th></tr>\n{rows}</table>\n</body>\n</html>\n"
        )
    }

    fn map(
        &self,
        title: &str,
        verb: &str,
        value: fn(&Traffic) -> u64,
        show: fn(u64) -> String,
    ) -> String {
        let block = self.size.div_ceil(SQUARES);
        let mut squares = BTreeMap::<_, u64>::new();
        for ((from, to), traffic) in &self.pairs {
            *squares.entry((from / block, to / block)).or_default() += value(traffic);
        }
        let most = squares.values().copied().max().unwrap_or(0);
        let who = |at: u32| ranks(&(at * block..self.size.min((at + 1) * block)).collect());
        let square = |(&(row, column), &value): (&(u32, u32), &u64)| {
            format!(
                "<rect x=\"{column}\" y=\"{row}\" width=\"1\" height=\"1\" opacity=\"{:.3}\">\
                 <title>{} {verb} {}: {}</title></rect>\n",
                0.04 + 0.96 * value as f64 / most as f64,
                who(row),
                who(column),
                show(value),
            )
        };
        let squares: String = squares.iter().filter(|it| *it.1 > 0).map(square).collect();
        let (side, most) = (self.size.div_ceil(block), show(most));
        format!(
            "<figure><svg viewBox=\"0 0 {side} {side}\" fill=\"#b2182b\" role=\"img\">\n{squares}</svg>\
             <figcaption><b>{title}.</b> Each row is a rank, from 0 at the top, and each column one that \
             it {verb}. The darkest square is {most}.</figcaption></figure>\n"
        )
    }
}
