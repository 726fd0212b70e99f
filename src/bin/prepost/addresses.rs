//! Addresses from a file or from standard input. An argument would show their keys in `ps`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
};

use anyhow::{Context, Result, ensure};
use prepost::Address;

/// So that a wrong file, such as a device, is an error and not an endless read.
const LONGEST: u64 = 1 << 20;

/// Fails, without repeating it, if `argument` holds an address.
pub fn refuse_in(argument: &str) -> Result<()> {
    ensure!(
        !argument.to_ascii_lowercase().contains("prepost:"),
        "an address holds a key, and `ps` shows arguments to every user; name a file that holds \
         the address, or give - and pass it on standard input"
    );
    Ok(())
}

/// The addresses in the file `name`, one on each line that is not empty. `-` is standard input.
pub fn read(name: &str) -> Result<impl Iterator<Item = Result<Address>>> {
    refuse_in(name)?;
    let (name, input): (_, Box<dyn Read>) = match name.trim() {
        "-" => ("standard input".into(), Box::new(io::stdin())),
        name => {
            let file = File::open(name).with_context(|| format!("cannot read {name:?}"))?;
            (format!("{name:?}"), Box::new(file))
        }
    };
    let mut failed = false;
    let lines = BufReader::new(input.take(LONGEST)).lines();
    let lines = lines.take_while(move |line| !std::mem::replace(&mut failed, line.is_err()));
    Ok(lines.zip(1..).filter_map(move |(line, number)| {
        let address = match line.as_deref().map(|it| it.trim_start_matches('\u{feff}').trim()) {
            Ok("") => return None,
            Ok(line) => line.parse().map_err(anyhow::Error::from),
            Err(error) => Err(anyhow::anyhow!("{error}")),
        };
        Some(address.with_context(|| format!("line {number} of {name}")))
    }))
}
