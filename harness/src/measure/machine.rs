//! The heap and a thread pool, as the platform that cases run on.

use std::sync::Mutex;

use anyhow::Result;
use lowbit_vectors::{Platform, Pod};

use super::buffer::Aligned;
use super::pool::{Pool, lock};

#[derive(Debug)]
pub struct Machine {
    pub pool: Pool,
    /// The elements from a cache line to the start of each new buffer.
    pub misalignment: usize,
    /// With more than one, fast cores do more of a product than slow ones.
    pub parts_per_thread: usize,
}

impl Machine {
    pub fn new(threads: usize) -> Result<Self> {
        Ok(Self { pool: Pool::new(threads)?, misalignment: 0, parts_per_thread: 4 })
    }

    /// How to split a product.
    pub fn parts(&self) -> Option<usize> {
        (self.threads() > 1).then(|| self.parts_per_thread * self.threads())
    }
}

impl Platform for Machine {
    type Buffer<T: Pod> = Aligned<T>;
    type Error = anyhow::Error;

    fn filled<T: Pod>(&self, value: T, len: usize) -> Result<Aligned<T>> {
        Aligned::at_offset(self.misalignment, value, len)
    }

    fn threads(&self) -> usize {
        self.pool.threads()
    }

    fn share<T: Send, R: Send>(
        &self,
        parts: impl Iterator<Item = T> + Send,
        run: impl Fn(T) -> R + Sync,
        done: impl FnMut(R) + Send,
    ) {
        let done = Mutex::new(done);
        self.pool.for_each(parts, |part| {
            let result = run(part);
            lock(&done)(result);
        });
    }
}
