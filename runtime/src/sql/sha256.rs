//! SHA-256 for the compiler's const evaluator. Run-time code uses `sha2`.
//!
//! The evaluator interprets unoptimised code, in which a call such as `rotate_right`, an index or a copy
//! costs as much as several additions. So this implementation does as few operations as it can:
//!
//! - Words are held in `u128`s, where sums cannot overflow.
//! - A word that is repeated in 64 bits is rotated by a plain shift. The bits above the word are then
//!   garbage, and are masked off after the sum.
//! - The message schedule works on pairs: an even word in bits 0 to 31, and the next in bits 64 to 95.
//! - The rounds are unrolled, so that the words change names and are not moved.

const WORD: u128 = 0xffff_ffff;
const REPEAT: u128 = 0x1_0000_0001;

macro_rules! pair_mask {
    () => {
        0xffff_ffff_0000_0000_ffff_ffff
    };
}

pub(crate) struct Sha256 {
    state: [u128; 8],
    /// The block so far, in pairs of words.
    pairs: [u128; 8],
    filled_pairs: usize,
    /// A marker bit, followed by the bytes of the pair that is not complete yet.
    pending: u128,
    blocks: u128,
}

/// The rounds spell out `WORD` and `REPEAT`, as the evaluator looks up a named constant at each use.
macro_rules! round {
    ($a:ident $b:ident $c:ident $d:ident $e:ident $f:ident $g:ident $h:ident, $constant:literal, $word:expr) => {
        $h += ($e >> 6u32 ^ $e >> 11u32 ^ $e >> 25u32) + ($g ^ $e & ($f ^ $g)) + $constant + $word;
        $d = (($d + $h) & 0xffff_ffff) * 0x1_0000_0001;
        $h = (($h + ($a >> 2u32 ^ $a >> 13u32 ^ $a >> 22u32) + ($b ^ ($a ^ $b) & ($b ^ $c))) & 0xffff_ffff)
            * 0x1_0000_0001;
    };
}

/// Two rounds for each pair of constants. The `$p` are the next eight pairs of the message schedule. The `$q`
/// are the first four pairs that start at an odd word.
macro_rules! rounds {
    ($state:tt $pairs:tt $odd_pairs:tt) => {};
    (
        [$a:ident $b:ident $c:ident $d:ident $e:ident $f:ident $g:ident $h:ident]
        [$p0:ident $p1:ident $p2:ident $p3:ident $p4:ident $p5:ident $p6:ident $p7:ident]
        [$q0:ident $q1:ident $q2:ident $q3:ident]
        ($even:literal $odd:literal $($extend:ident)?) $($rest:tt)*
    ) => {
        round!($a $b $c $d $e $f $g $h, $even, $p0);
        round!($h $a $b $c $d $e $f $g, $odd, ($p0 >> 64u32));
        $(
            let $extend = $q0 * 0x1_0000_0001;
            let y = $p7 * 0x1_0000_0001;
            $p0 += ($extend >> 7u32 ^ $extend >> 18u32 ^ $q0 >> 3u32) & pair_mask!();
            $q0 = $p4 >> 64u32 | $p5 << 64u32;
            $p0 = ($p0 + $q0 + ((y >> 17u32 ^ y >> 19u32 ^ $p7 >> 10u32) & pair_mask!())) & pair_mask!();
        )?
        rounds!([$g $h $a $b $c $d $e $f] [$p1 $p2 $p3 $p4 $p5 $p6 $p7 $p0] [$q1 $q2 $q3 $q0] $($rest)*);
    };
}

impl Sha256 {
    pub(crate) const fn new() -> Self {
        const INITIAL: Sha256 = {
            let state =
                [0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19];
            Sha256 { state, pairs: [0; 8], filled_pairs: 0, pending: 1, blocks: 0 }
        };
        INITIAL
    }

    pub(crate) const fn update(&mut self, mut bytes: &[u8]) {
        let mut pending = self.pending;
        while let [byte, ref rest @ ..] = *bytes {
            bytes = rest;
            pending = pending << 8u32 | byte as u128;
            if pending > 0xffff_ffff_ffff_ffff {
                self.pairs[self.filled_pairs] = (pending >> 32u32 | pending << 64u32) & pair_mask!();
                pending = 1;
                self.filled_pairs += 1;
                if self.filled_pairs == 8 {
                    self.compress();
                }
            }
        }
        self.pending = pending;
    }

    /// The digest's first eight bytes, big-endian.
    pub(crate) const fn finish(mut self) -> u64 {
        let pending_bits = self.pending.ilog2();
        let bits = self.blocks * 512 + self.filled_pairs as u128 * 64 + pending_bits as u128;
        let last = (self.pending << 1 | 1) << (63 - pending_bits);
        self.pairs[self.filled_pairs] = (last >> 32 | last << 64) & pair_mask!();
        if self.filled_pairs == 7 {
            self.compress();
        }
        self.pairs[7] = (bits >> 32 | bits << 64) & pair_mask!();
        self.compress();
        (self.state[0] << 32 | self.state[1]) as u64
    }

    /// Hashes the block, and leaves it all zeros.
    #[rustfmt::skip]
    const fn compress(&mut self) {
        let [mut p0, mut p1, mut p2, mut p3, mut p4, mut p5, mut p6, mut p7] = self.pairs;
        let (mut q0, mut q1) = (p0 >> 64u32 | p1 << 64u32, p1 >> 64u32 | p2 << 64u32);
        let (mut q2, mut q3) = (p2 >> 64u32 | p3 << 64u32, p3 >> 64u32 | p4 << 64u32);
        let [s0, s1, s2, s3, s4, s5, s6, s7] = self.state;
        let (mut a, mut b, mut c, mut d) = (s0 * REPEAT, s1 * REPEAT, s2 * REPEAT, s3 * REPEAT);
        let (mut e, mut f, mut g, mut h) = (s4 * REPEAT, s5 * REPEAT, s6 * REPEAT, s7 * REPEAT);
        // An `x` marks the rounds after which the schedule needs another pair.
        rounds!([a b c d e f g h] [p0 p1 p2 p3 p4 p5 p6 p7] [q0 q1 q2 q3]
            (0x428a2f98 0x71374491 x) (0xb5c0fbcf 0xe9b5dba5 x) (0x3956c25b 0x59f111f1 x) (0x923f82a4 0xab1c5ed5 x)
            (0xd807aa98 0x12835b01 x) (0x243185be 0x550c7dc3 x) (0x72be5d74 0x80deb1fe x) (0x9bdc06a7 0xc19bf174 x)
            (0xe49b69c1 0xefbe4786 x) (0x0fc19dc6 0x240ca1cc x) (0x2de92c6f 0x4a7484aa x) (0x5cb0a9dc 0x76f988da x)
            (0x983e5152 0xa831c66d x) (0xb00327c8 0xbf597fc7 x) (0xc6e00bf3 0xd5a79147 x) (0x06ca6351 0x14292967 x)
            (0x27b70a85 0x2e1b2138 x) (0x4d2c6dfc 0x53380d13 x) (0x650a7354 0x766a0abb x) (0x81c2c92e 0x92722c85 x)
            (0xa2bfe8a1 0xa81a664b x) (0xc24b8b70 0xc76c51a3 x) (0xd192e819 0xd6990624 x) (0xf40e3585 0x106aa070 x)
            (0x19a4c116 0x1e376c08) (0x2748774c 0x34b0bcb5) (0x391c0cb3 0x4ed8aa4a) (0x5b9cca4f 0x682e6ff3)
            (0x748f82ee 0x78a5636f) (0x84c87814 0x8cc70208) (0x90befffa 0xa4506ceb) (0xbef9a3f7 0xc67178f2)
        );
        self.state = [
            (s0 + a) & WORD, (s1 + b) & WORD, (s2 + c) & WORD, (s3 + d) & WORD,
            (s4 + e) & WORD, (s5 + f) & WORD, (s6 + g) & WORD, (s7 + h) & WORD,
        ];
        self.pairs = [0; 8];
        self.filled_pairs = 0;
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
