//! The threads that read experts. A slot's memory travels to one of them and back, so that nothing can
//! use a slot while it is being filled.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};

use crate::measure::pool::lock;
use crate::model::{EmptySlot, FullSlot, PagedExperts};

/// Flash needs a few reads under way to reach its speed.
pub const READERS: usize = 4;

#[derive(Debug)]
pub struct Request {
    pub experts: Arc<PagedExperts>,
    pub expert: u32,
    pub memory: EmptySlot,
}

/// A read under way.
#[derive(Debug)]
pub struct Pending(Receiver<Result<FullSlot>>);

/// The threads end when this is dropped, once they have served what is queued.
#[derive(Debug)]
pub struct Readers(Sender<(Request, Sender<Result<FullSlot>>)>);

impl Readers {
    pub fn new() -> Result<Self> {
        let (sender, queue) = channel::<(Request, Sender<_>)>();
        let queue = Arc::new(Mutex::new(queue));
        for index in 0..READERS {
            let queue = Arc::clone(&queue);
            let serve = move || {
                let (next, mut buffer) = (|| lock(&queue).recv(), Vec::new());
                while let Ok((Request { experts, expert, memory }, reply)) = next() {
                    // Nobody waits for a prefetch once the decoder is gone.
                    let _ = reply.send(experts.read(expert, memory, &mut buffer));
                }
            };
            let thread = thread::Builder::new().name(format!("lowbit-read-{index}")).spawn(serve);
            thread.context("cannot start the threads that read experts")?;
        }
        Ok(Self(sender))
    }

    /// Reads are served in the order in which they begin.
    pub fn begin(&self, request: Request) -> Pending {
        let (reply, pending) = channel();
        // With no thread left the reply is dropped, which `wait` reports.
        let _ = self.0.send((request, reply));
        Pending(pending)
    }
}

impl Pending {
    pub fn wait(self) -> Result<FullSlot> {
        self.0.recv().context("a thread that reads experts has stopped")?
    }
}
