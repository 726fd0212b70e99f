//! An async service with backpressure: eager clients, a slow server, and memory that stays flat.
//!
//! The server takes a job only when it has a worker free. It has no queue and tells nobody to slow
//! down: once its budget is full, the clients' sends simply wait. Here all run in one process, each
//! with its own endpoint. Across processes only the passing of the address would differ.
//!
//! ```text
//! cargo run --release --example service
//! ```

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use prepost::{Address, Endpoint, Filter, Handle, Message, To};
use tokio::{sync::Semaphore, task::JoinSet};

const JOB: u64 = 1;
const ANSWER: u64 = 2;

const CLIENTS: u64 = 3;
const JOBS_EACH: u64 = 2000;
const JOB_BYTES: usize = 4096;
const WORKERS: usize = 16;
const BUDGET: u64 = 1 << 20;

/// For the report only: how far the clients ever got ahead of the server.
static SENT: AtomicU64 = AtomicU64::new(0);
static LONGEST_LEAD: AtomicU64 = AtomicU64::new(0);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let server = Handle::spawn(Endpoint::builder().budget(BUDGET).open()?)?;
    let clients: JoinSet<_> = (0..CLIENTS).map(|_| client(server.address())).collect();
    tokio::select! {
        failure = serve(&server) => failure?,
        results = clients.join_all() => results.into_iter().collect::<Result<(), _>>()?,
    }
    server.close(Some(Duration::from_secs(5))).await?;

    let kib = |jobs| jobs * JOB_BYTES as u64 / 1024;
    println!(
        "{} jobs, {} KiB, all answered correctly",
        SENT.load(Relaxed),
        kib(SENT.load(Relaxed))
    );
    println!(
        "at most {} KiB waited at the server, whose budget is {} KiB",
        kib(LONGEST_LEAD.load(Relaxed)),
        BUDGET / 1024
    );
    Ok(())
}

async fn serve(server: &Handle) -> Result<(), Box<dyn Error>> {
    let workers = Arc::new(Semaphore::new(WORKERS));
    for taken in 0.. {
        let worker = workers.clone().acquire_owned().await?;
        LONGEST_LEAD.fetch_max(SENT.load(Relaxed).saturating_sub(taken), Relaxed);
        let job = server.recv(Filter::tag(JOB)).await?;
        let server = server.clone();
        tokio::spawn(async move {
            // A client that has died is no reason to stop serving the others.
            if let Err(error) = work(&server, job).await {
                eprintln!("cannot answer: {error}");
            }
            drop(worker);
        });
    }
    Ok(())
}

/// Adds up the job's bytes, slowly. The job's number goes back with the answer.
async fn work(server: &Handle, job: Message) -> prepost::Result<()> {
    tokio::time::sleep(Duration::from_millis(1)).await;
    let sum: u64 = job.payload.iter().copied().map(u64::from).sum();
    let to = To::new(job.envelope.peer, ANSWER).data(job.envelope.data.unwrap_or(0));
    server.send(to, sum.to_le_bytes().to_vec()).await
}

/// Sends jobs as fast as it is allowed to, and checks the answers as they come.
async fn client(server: Address) -> prepost::Result<()> {
    let client = Handle::spawn(Endpoint::new()?)?;
    let server = client.insert(&server).await?;
    let ask = async {
        for number in 0..JOBS_EACH {
            client.send(To::new(server, JOB).data(number), vec![number as u8; JOB_BYTES]).await?;
            SENT.fetch_add(1, Relaxed);
        }
        Ok(())
    };
    let check = async {
        for _ in 0..JOBS_EACH {
            let answer = client.recv((server, ANSWER)).await?;
            let expected = answer.envelope.data.unwrap_or(0) % 256 * JOB_BYTES as u64;
            assert_eq!(*answer.payload, expected.to_le_bytes());
        }
        prepost::Result::Ok(())
    };
    tokio::try_join!(ask, check)?;
    client.close(Some(Duration::from_secs(5))).await
}
