//! A hash table of nodes that works in a `const`.

pub(super) const SEED: u64 = 0xcbf2_9ce4_8422_2325;

/// Extends the hash of a JSON path by the hash of one more key.
pub(super) const fn extend_path(path: u64, key: u64) -> u64 {
    let product = path as u128 * 0x9e37_79b9_7f4a_7c15;
    (product ^ product >> 64u32) as u64 ^ key
}

/// FNV-1a, starting from the hash `state`.
pub(super) const fn hash(mut state: u64, mut bytes: &[u8]) -> u64 {
    while let [byte, ref rest @ ..] = *bytes {
        state = ((state ^ byte as u64) as u128 * 0x100_0000_01b3) as u64;
        bytes = rest;
    }
    state
}

/// Finds nodes by their hash. Each bucket is a linked list of node indices, whose next pointers are in `links`.
pub(super) struct HashTable<const N: usize> {
    pub(super) hashes: [u64; N],
    buckets: [Option<usize>; N],
    links: [Option<usize>; N],
}

impl<const N: usize> HashTable<N> {
    pub(super) const fn new() -> Self {
        Self { hashes: [SEED; N], buckets: [None; N], links: [None; N] }
    }

    /// Adds a node whose entry in `hashes` is already set. Returns the latest earlier node with the same hash.
    pub(super) const fn insert(&mut self, index: usize) -> Option<usize> {
        let bucket = (self.hashes[index] % N as u64) as usize;
        self.links[index] = self.buckets[bucket];
        self.buckets[bucket] = Some(index);
        self.earlier(index)
    }

    pub(super) const fn earlier(&self, index: usize) -> Option<usize> {
        self.follow(self.links[index], self.hashes[index])
    }

    pub(super) const fn latest(&self, hash: u64) -> Option<usize> {
        self.follow(self.buckets[(hash % N as u64) as usize], hash)
    }

    const fn follow(&self, mut link: Option<usize>, hash: u64) -> Option<usize> {
        while let Some(other) = link
            && self.hashes[other] != hash
        {
            link = self.links[other];
        }
        link
    }
}
