//! Heat spreads over a plate that is cut into strips, one for each process.
//!
//! Before each step, neighbours exchange their edge rows (the halo). At the end, rank 0 gathers
//! the strips and compares them, bit for bit, with a run that it makes alone.
//!
//! `cargo run --example halo` starts four processes. It also runs under `prepost run -n N`,
//! MPICH's `mpiexec` and `srun --mpi=pmi2`.

use std::{env, error::Error, ops::Range, process::Command};

use prepost::{Buffer, Bytes, Endpoint, Job};

const ROWS: usize = 240;
const COLUMNS: usize = 512;
const STEPS: usize = 100;

const HALO: u64 = 1;
const STRIP: u64 = 2;

type Row = [f64; COLUMNS];
type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let (job, mut endpoint) = Job::from_env()?;
    if job.size() == 1 {
        let program = env::current_exe()?;
        return Ok(Job::launch(4, |_| Command::new(&program))?);
    }
    if job.size() > ROWS {
        return Err(format!("run this with at most {ROWS} ranks").into());
    }

    let mut strip = initial(rows_of(job.rank(), &job));
    for _ in 0..STEPS {
        exchange(&mut strip, &job, &mut endpoint)?;
        strip = step(&strip);
    }
    let ours = encode(&strip[1..strip.len() - 1]);
    if job.rank() == 0 {
        check(ours, &job, &mut endpoint)?;
        println!("{STEPS} steps on {} processes match the serial run", job.size());
    } else {
        endpoint.send((job.peers()[0], STRIP), &ours, None)?;
    }
    Ok(endpoint.close(None)?)
}

/// Sends our edge rows to the neighbours, and fills our halo rows with theirs.
fn exchange(strip: &mut [Row], job: &Job, endpoint: &mut Endpoint) -> Result<()> {
    let last = strip.len() - 1;
    let above = job.rank().checked_sub(1).map(|rank| (job.peers()[rank], 1, 0));
    let below = job.peers().get(job.rank() + 1).map(|&peer| (peer, last - 1, last));

    // Start everything before waiting for anything, so that no order of neighbours can deadlock.
    let mut started = Vec::new();
    for (peer, edge, halo) in above.into_iter().chain(below) {
        let receive = endpoint.start_recv_lent((peer, HALO))?;
        let send = endpoint.start_send((peer, HALO), Bytes::from(encode(&strip[edge..=edge])))?;
        started.push((receive, send, halo));
    }
    for (receive, send, halo) in started {
        let received = endpoint.wait(receive, None)?;
        received.result?;
        if let Buffer::Lent(row) = received.buffer {
            for (cell, bytes) in strip[halo].iter_mut().zip(row.as_chunks().0) {
                *cell = f64::from_le_bytes(*bytes);
            }
        }
        endpoint.wait(send, None)?.result?;
    }
    Ok(())
}

/// Gathers the other strips behind rank 0's own, and compares the plate with a serial run.
fn check(mut plate: Vec<u8>, job: &Job, endpoint: &mut Endpoint) -> Result<()> {
    plate.resize(ROWS * size_of::<Row>(), 0);
    for (rank, &peer) in job.peers().iter().enumerate().skip(1) {
        let Range { start, end } = rows_of(rank, job);
        let place = &mut plate[start * size_of::<Row>()..end * size_of::<Row>()];
        endpoint.recv((peer, STRIP), place, None)?;
    }
    let serial = (0..STEPS).fold(initial(0..ROWS), |plate, _| step(&plate));
    if plate != encode(&serial[1..=ROWS]) {
        return Err("the result differs from the serial run".into());
    }
    Ok(())
}

fn rows_of(rank: usize, job: &Job) -> Range<usize> {
    ROWS * rank / job.size()..ROWS * (rank + 1) / job.size()
}

/// Those rows of the plate, between two cold halo rows.
fn initial(rows: Range<usize>) -> Vec<Row> {
    let warm = rows.map(|y| std::array::from_fn(|x| ((x * 7 + y * y) % 101) as f64));
    [[0.0; COLUMNS]].into_iter().chain(warm).chain([[0.0; COLUMNS]]).collect()
}

/// Each inner cell becomes the mean of its four neighbours.
fn step(old: &[Row]) -> Vec<Row> {
    let mut new = old.to_vec();
    for y in 1..old.len() - 1 {
        for x in 1..COLUMNS - 1 {
            new[y][x] = (old[y - 1][x] + old[y + 1][x] + old[y][x - 1] + old[y][x + 1]) / 4.0;
        }
    }
    new
}

fn encode(rows: &[Row]) -> Vec<u8> {
    rows.as_flattened().iter().flat_map(|cell| cell.to_le_bytes()).collect()
}
