//! Clients draw tickets from a counter in the server's memory. The server only accepts them.
//!
//!     cargo run --example counter [IA]

use std::error::Error;
use std::net::Ipv4Addr;
use std::time::Duration;
use std::{env, thread};

use rudapl::{Event, Ia, RemoteMemory};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const CLIENTS: usize = 4;
const TICKETS: usize = 100;

fn main() -> Result<()> {
    let name = env::args().nth(1).unwrap_or("rudapl-shm".into());
    let ia = Ia::open(&name)?;
    let (pz, evd) = (ia.pz()?, ia.evd(3 * CLIENTS)?);
    // SAFETY: this program never copies into or out of the window. It only loads a word.
    let counter = unsafe { pz.write_window(8) }?;
    let listener = evd.listen_any()?;
    let (address, qualifier) = (ia.address()?, listener.qualifier());
    let start = |name: String| thread::spawn(move || draw(&name, address, qualifier));
    let clients: Vec<_> = (0..CLIENTS).map(|_| start(name.clone())).collect();

    let mut eps = Vec::new();
    while !clients.iter().all(|client| client.is_finished()) {
        if let Some(Event::Request(request)) = evd.wait_timeout(Duration::from_millis(20))? {
            let ep = pz.ep(&evd)?;
            request.accept(&ep, &counter.remote().to_bytes())?;
            eps.push(ep);
        }
    }

    let mut tickets = Vec::new();
    for client in clients {
        tickets.extend(client.join().expect("a client panicked")?);
    }
    tickets.sort_unstable();
    tickets.dedup();
    println!("{} different tickets were drawn, and the counter is at {}.", tickets.len(), counter.load(0));
    Ok(())
}

fn draw(name: &str, server: Ipv4Addr, qualifier: u64) -> Result<Vec<u64>> {
    let ia = Ia::open(name)?;
    let (pz, evd) = (ia.pz()?, ia.evd(4)?);
    let ep = pz.ep(&evd)?;
    ep.connect(server, qualifier, &[], Duration::from_secs(30))?;
    let counter = match evd.wait()? {
        Event::Established { private_data, .. } => {
            RemoteMemory::from_bytes(&private_data).ok_or("no counter")?
        }
        other => return Err(format!("not connected: {other:?}").into()),
    };

    let (mut buffer, mut tickets) = (pz.buffer(8)?, Vec::new());
    for _ in 0..TICKETS {
        ep.post_fetch_add(buffer, counter, 1)?;
        buffer = match evd.wait()? {
            Event::Completion(done) => done.into_buffer()?,
            other => return Err(format!("no ticket: {other:?}").into()),
        };
        tickets.push(u64::from_ne_bytes(buffer[..].try_into()?));
    }
    Ok(tickets)
}
