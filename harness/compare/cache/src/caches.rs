//! Two levels of set-associative data cache, which evict the least recently used line.

use std::collections::HashSet;

/// As in Cortex-A9, A53 and A55.
const L1_WAYS: usize = 4;
/// As in the cache controller that usually comes with a Cortex-A9.
const L2_WAYS: usize = 8;
const EMPTY: u64 = u64::MAX;

struct Level<const WAYS: usize> {
    /// The lines in each set, the latest first.
    sets: Vec<[u64; WAYS]>,
    misses: u64,
}

impl<const WAYS: usize> Level<WAYS> {
    fn new(lines: usize) -> Self {
        Self { sets: vec![[EMPTY; WAYS]; lines / WAYS], misses: 0 }
    }

    fn misses(&mut self, line: u64) -> bool {
        let index = line.checked_rem(self.sets.len() as u64);
        let hit = index.is_some_and(|index| {
            let set = &mut self.sets[index as usize];
            let way = set.iter().position(|&held| held == line);
            set.copy_within(..way.unwrap_or(WAYS - 1), 1);
            set[0] = line;
            way.is_some()
        });
        self.misses += u64::from(!hit);
        !hit
    }
}

/// A store fetches its line, as a load does.
pub struct Caches {
    line_bytes: u64,
    l1: Level<L1_WAYS>,
    l2: Level<L2_WAYS>,
    touched: HashSet<u64>,
}

impl Caches {
    /// Empty caches of these sizes in bytes. A level of size zero always misses.
    pub fn new([line, l1, l2]: [usize; 3]) -> Self {
        let (l1, l2) = (Level::new(l1 / line), Level::new(l2 / line));
        Self { line_bytes: line as u64, l1, l2, touched: HashSet::new() }
    }

    pub fn access(&mut self, address: u64, bytes: u64) {
        for line in address / self.line_bytes..=(address + bytes - 1) / self.line_bytes {
            if self.l1.misses(line) && self.l2.misses(line) {
                self.touched.insert(line);
            }
        }
    }

    /// The distinct lines touched, then the misses of each level.
    pub fn counts(&self) -> [u64; 3] {
        [self.touched.len() as u64, self.l1.misses, self.l2.misses]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(l2: usize, addresses: impl Iterator<Item = u64> + Clone) -> [u64; 3] {
        let mut caches = Caches::new([64, 1024, l2]);
        addresses.clone().chain(addresses).for_each(|address| caches.access(address, 8));
        caches.counts()
    }

    #[test]
    fn a_second_pass_misses_each_level_that_is_too_small() {
        let sweep = |bytes| (0..bytes).step_by(8);
        assert_eq!(counts(4096, sweep(1024)), [16, 16, 16]);
        assert_eq!(counts(4096, sweep(4096)), [64, 128, 64]);
        assert_eq!(counts(4096, sweep(8192)), [128, 256, 256]);
        assert_eq!(counts(0, sweep(4096)), [64, 128, 128]);
    }

    #[test]
    fn a_set_keeps_its_latest_lines_and_an_access_can_span_two() {
        let in_one_set = |lines: &'static [u64]| lines.iter().map(|line| line * 256);
        assert_eq!(counts(0, in_one_set(&[0, 1, 2, 3]))[1], 4);
        assert_eq!(counts(0, in_one_set(&[0, 1, 2, 3, 4]))[1], 10);
        assert_eq!(counts(0, in_one_set(&[0, 1, 2, 0, 3, 4]))[1], 9);
        assert_eq!(counts(0, [60].into_iter()), [2, 2, 2]);
    }
}
