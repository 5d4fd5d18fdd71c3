//! SHA-256 for the compiler's const evaluator. Run-time code uses `sha2`.
//!
//! The evaluator interprets unoptimised code, in which a call such as `rotate_right` or
//! `wrapping_add` costs more than the arithmetic of a whole round. So words are held in `u64`s, where
//! sums cannot overflow, and a word that is repeated in both halves is rotated by a plain shift.

const WORD: u64 = 0xffff_ffff;
const REPEAT: u64 = 0x1_0000_0001;

#[rustfmt::skip]
const K: [u64; 64] = [
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
];

pub(crate) struct Sha256 {
    state: [u64; 8],
    block: [u8; 64],
    filled: usize,
    blocks: u64,
}

impl Sha256 {
    pub(crate) const fn new() -> Self {
        #[rustfmt::skip]
        let state = [
            0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
        ];
        Self { state, block: [0; 64], filled: 0, blocks: 0 }
    }

    pub(crate) const fn update(&mut self, mut bytes: &[u8]) {
        let mut filled = self.filled;
        while let [byte, rest @ ..] = bytes {
            self.block[filled] = *byte;
            bytes = rest;
            filled += 1;
            if filled == 64 {
                self.compress();
                filled = 0;
            }
        }
        self.filled = filled;
    }

    /// The digest's first eight bytes, big-endian.
    pub(crate) const fn finish(mut self) -> u64 {
        let bits = (self.blocks * 64 + self.filled as u64) * 8;
        self.update(&[0x80]);
        self.update([0; 64].split_at((120 - self.filled) % 64).0);
        self.update(&bits.to_be_bytes());
        self.state[0] << 32 | self.state[1]
    }

    const fn compress(&mut self) {
        let mut w = [0; 64];
        let mut i = 0;
        let mut bytes: &[u8] = &self.block;
        while let [a, b, c, d, rest @ ..] = bytes {
            w[i] = (*a as u64) << 24 | (*b as u64) << 16 | (*c as u64) << 8 | *d as u64;
            bytes = rest;
            i += 1;
        }
        while i < 64 {
            let (x, y) = (w[i - 15], w[i - 2]);
            let (xx, yy) = (x * REPEAT, y * REPEAT);
            let s0 = xx >> 7 ^ xx >> 18 ^ x >> 3;
            let s1 = yy >> 17 ^ yy >> 19 ^ y >> 10;
            w[i] = (w[i - 16] + s0 + w[i - 7] + s1) & WORD;
            i += 1;
        }

        let k = K;
        let [mut a, mut b, mut c, mut d, mut e, mut f, mut g, mut h] = self.state;
        i = 0;
        while i < 64 {
            let (aa, ee) = (a * REPEAT, e * REPEAT);
            let t1 = h + (ee >> 6 ^ ee >> 11 ^ ee >> 25) + (g ^ e & (f ^ g)) + k[i] + w[i];
            let t2 = (aa >> 2 ^ aa >> 13 ^ aa >> 22) + (a & b | c & (a | b));
            h = g;
            g = f;
            f = e;
            e = (d + t1) & WORD;
            d = c;
            c = b;
            b = a;
            a = (t1 + t2) & WORD;
            i += 1;
        }

        let sums = [a, b, c, d, e, f, g, h];
        i = 0;
        while i < 8 {
            self.state[i] = (self.state[i] + sums[i]) & WORD;
            i += 1;
        }
        self.blocks += 1;
    }
}

#[cfg(test)]
mod tests {
    use sha2::Digest;

    #[test]
    fn agrees_with_sha2_at_every_length_and_split() {
        let bytes: Vec<u8> = (0..300u32).map(|i| (i * i * 31 + 255) as u8).collect();
        for len in 0..bytes.len() {
            let (head, tail) = bytes[..len].split_at(len / 3);
            let mut ours = super::Sha256::new();
            ours.update(head);
            ours.update(tail);
            assert_eq!(ours.finish().to_be_bytes(), sha2::Sha256::digest(&bytes[..len])[..8]);
        }
    }
}
