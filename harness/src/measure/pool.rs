//! A thread pool for jobs that last microseconds.
//!
//! A token is some two hundred short jobs, so waking threads through the operating system for each
//! would cost more than the work. Workers therefore poll for a while before they sleep.
//!
//! There is no barrier. Items are claimed one at a time, the caller works too, and it waits only for
//! the workers that joined the job. A worker that has no core holds nobody up, which keeps the pool
//! quick when there are more threads than cores.

use std::any::Any;
use std::cell::Cell;
use std::io;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// The most threads that a pool takes.
pub const MAX_THREADS: usize = 1024;

/// How long an idle worker polls before it sleeps: longer than the gaps within a token.
const POLL_TIME: Duration = Duration::from_millis(2);
/// Polls made before the core is offered to another thread, when every thread has a core.
const SPINS: u32 = 1024;

// The fields of `Shared::state`: the workers inside the job, whether more may join, the job's number.
const JOINED: u32 = OPEN - 1;
const OPEN: u32 = 1 << 11;
const NEXT_JOB: u32 = OPEN << 1;

/// What each thread that joins runs, given its index.
type Job<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Debug, Default)]
struct Shared {
    state: AtomicU32,
    /// Points to the `Job` on the caller's stack while the job is open or has a worker inside.
    job: AtomicPtr<()>,
    sleepers: AtomicU32,
    closing: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    spins: u32,
}

/// A fixed set of threads, of which the caller's is the first.
#[derive(Debug)]
pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Not `Sync`, so that jobs can neither overlap nor nest.
    one_caller: PhantomData<Cell<()>>,
}

/// The number of cores that this process may use.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

impl Pool {
    /// Starts `threads - 1` workers. A pool of one thread runs everything in the caller.
    pub fn new(threads: usize) -> io::Result<Self> {
        if !(1..=MAX_THREADS).contains(&threads) {
            let message = format!("the thread count must be 1 to {MAX_THREADS}, not {threads}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let spins = if threads > cores() { 0 } else { SPINS };
        let shared = Arc::new(Shared { spins, ..Shared::default() });
        let mut pool = Self { shared, workers: Vec::new(), one_caller: PhantomData };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let builder = thread::Builder::new().name(format!("lowbit-{index}"));
            pool.workers.push(builder.spawn(move || shared.work(index))?);
        }
        Ok(pool)
    }

    /// The number of threads, the caller's included.
    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `task` once for each item, on whichever thread is free, and returns when all are done.
    pub fn for_each<T>(&self, items: impl Iterator<Item = T> + Send, task: impl Fn(T) + Sync) {
        self.distribute(items, |_, item| task(item));
    }

    /// Like [`Pool::for_each`], for tasks that can fail or need their thread's index, which is below
    /// [`Pool::threads`]. After an error the remaining items are skipped.
    pub fn try_for_each<T, E: Send>(
        &self,
        items: impl Iterator<Item = T> + Send,
        task: impl Fn(usize, T) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let (failed, first_error) = (AtomicBool::new(false), Mutex::new(None));
        self.distribute(items.take_while(|_| !failed.load(Relaxed)), |thread, item| {
            if let Err(error) = task(thread, item) {
                failed.store(true, Relaxed);
                lock(&first_error).get_or_insert(error);
            }
        });
        lock(&first_error).take().map_or(Ok(()), Err)
    }

    fn distribute<T>(&self, items: impl Iterator<Item = T> + Send, task: impl Fn(usize, T) + Sync) {
        if self.workers.is_empty() || items.size_hint().1.is_some_and(|most| most <= 1) {
            return items.for_each(|item| task(0, item));
        }
        let items = Mutex::new(items.fuse());
        let next = || lock(&items).next();
        self.broadcast(&|thread| {
            while let Some(item) = next() {
                task(thread, item);
            }
        });
    }

    /// Runs `job` here and on every worker that arrives before this thread's call of it ends.
    fn broadcast(&self, job: Job<'_>) {
        let shared = &*self.shared;
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.state.fetch_add(NEXT_JOB | OPEN, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            self.wake();
        }
        shared.run(job, 0);
        shared.state.fetch_and(!OPEN, SeqCst);
        let mut polls = 0;
        while shared.state.load(Acquire) & JOINED != 0 {
            shared.pause(&mut polls);
        }
        let payload = lock(&shared.panic).take();
        if let Some(payload) = payload {
            panic::resume_unwind(payload);
        }
    }

    fn wake(&self) {
        self.workers.iter().for_each(|worker| worker.thread().unpark());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        self.wake();
        for worker in self.workers.drain(..) {
            // A worker catches its tasks' panics, so it has none to report.
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn work(&self, index: usize) {
        let mut last_job = 0;
        while let Some(state) = self.wait_for_job(last_job) {
            if self.state.compare_exchange_weak(state, state + 1, Acquire, Relaxed).is_ok() {
                last_job = state & !JOINED;
                // SAFETY: the exchange joined an open job. `broadcast` stored the pointer before it
                // opened that job, and neither returns nor unwinds until this worker has left.
                let job = unsafe { *self.job.load(Relaxed).cast::<Job<'_>>() };
                self.run(job, index);
                self.state.fetch_sub(1, Release);
            }
        }
    }

    /// The state once a job other than `last_job` is open, or `None` when the pool closes.
    fn wait_for_job(&self, last_job: u32) -> Option<u32> {
        let open_job = || {
            Some(self.state.load(SeqCst))
                .filter(|state| state & OPEN != 0 && state & !JOINED != last_job)
        };
        let (mut polls, mut idle_since) = (0, None);
        while !self.closing.load(SeqCst) {
            if let Some(state) = open_job() {
                return Some(state);
            }
            if self.pause(&mut polls)
                && idle_since.get_or_insert_with(Instant::now).elapsed() > POLL_TIME
            {
                // Either `broadcast` sees this sleeper, or the second look sees its job.
                self.sleepers.fetch_add(1, SeqCst);
                if open_job().is_none() {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
                idle_since = None;
            }
        }
        None
    }

    /// One step of a wait: a spin at first, then a yield of the core, for which it returns true.
    fn pause(&self, polls: &mut u32) -> bool {
        let spin = *polls < self.spins;
        if spin {
            *polls += 1;
            std::hint::spin_loop();
        } else {
            thread::yield_now();
        }
        !spin
    }

    /// Holds a panic back until no thread uses the job's borrows.
    fn run(&self, job: Job<'_>, index: usize) {
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| job(index))) {
            lock(&self.panic).get_or_insert(payload);
        }
    }
}

/// Locks a mutex whose poisoning is of no interest, because the pool passes the panic on.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;

    #[test]
    fn every_item_runs_once_at_any_thread_count() {
        for threads in [1, 2, 3, 16] {
            let pool = Pool::new(threads).unwrap();
            let mut counts = [0u32; 40];
            for round in 0..410 {
                pool.for_each(counts[..round % 41].iter_mut(), |count| *count += 1);
            }
            let expected: Vec<u32> = (0..40).map(|item| 10 * (40 - item)).collect();
            assert_eq!(counts.as_slice(), expected);
        }
    }

    #[test]
    fn sleeping_workers_wake_and_have_their_own_index() {
        let pool = Pool::new(4).unwrap();
        while pool.shared.sleepers.load(SeqCst) < 3 {
            thread::sleep(POLL_TIME);
        }
        let (all_arrived, mut indices) = (Barrier::new(4), [0; 4]);
        let result: Result<(), ()> = pool.try_for_each(indices.iter_mut(), |thread, index| {
            all_arrived.wait();
            *index = thread;
            Ok(())
        });
        indices.sort_unstable();
        assert_eq!((result, indices), (Ok(()), [0, 1, 2, 3]));
    }

    #[test]
    fn errors_and_panics_reach_the_caller_and_leave_the_pool_usable() {
        let pool = Pool::new(3).unwrap();
        let both_arrived = Barrier::new(2);
        let panics_in_a_worker = AssertUnwindSafe(|| {
            pool.try_for_each(0..2, |thread, _| {
                both_arrived.wait();
                assert_eq!(thread, 0, "planted");
                Ok::<(), ()>(())
            })
        });
        assert!(panic::catch_unwind(panics_in_a_worker).is_err());
        assert_eq!(pool.try_for_each(0..50, |_, n| if n == 7 { Err(n) } else { Ok(()) }), Err(7));
    }

    #[test]
    fn thread_counts_out_of_range_are_refused() {
        assert!(Pool::new(0).is_err());
        assert!(Pool::new(MAX_THREADS + 1).is_err());
    }
}
