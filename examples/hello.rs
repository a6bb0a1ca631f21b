//! Connects two endpoints and sends a message from one to the other.

use std::time::Duration;

use rudapl::{Event, Ia, Operation};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ia = Ia::open("rudapl-shm")?;
    let (pz, evd) = (ia.pz()?, ia.evd(16)?);
    let (server, client) = (pz.ep(&evd)?, pz.ep(&evd)?);
    let listener = evd.listen_any()?;
    server.post_recv(pz.buffer(64)?)?;
    client.connect(ia.address()?, listener.qualifier(), &[], Duration::from_secs(30))?;
    loop {
        match evd.wait()? {
            Event::Request(request) => request.accept(&server, &[])?,
            Event::Established { ep, .. } if ep == client.id() => {
                client.post_send(pz.buffer_from(b"Hello, RDMA!")?)?;
            }
            Event::Completion(done) if done.operation == Operation::Recv => {
                println!("{}", str::from_utf8(&done.into_buffer()?)?);
                return Ok(());
            }
            Event::Closed { reason, .. } => return Err(reason.into()),
            _ => {}
        }
    }
}
