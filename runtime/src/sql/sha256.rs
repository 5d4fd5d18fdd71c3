//! SHA-256 for the compiler's const evaluator. Run-time code uses `sha2`.
//!
//! The evaluator interprets unoptimised code, in which a call such as `rotate_right`, an index or a copy costs as much
//! as several additions, and an addition or a shift as much as two logical operations. So this implementation does as
//! few operations as it can:
//!
//! - Words are held in `u128`s, where sums cannot overflow. The bits above a word are garbage until a sum is masked.
//! - A multiplication makes the copies of a word that rotations need.
//! - The message schedule works on pairs: an even word in bits 0 to 31, and the next in bits 64 to 95.
//! - The rounds are unrolled, so that the words change names and are not moved.
//! - The rounds spell out their constants, as the evaluator looks up a named constant at each use.

const WORD: u128 = 0xffff_ffff;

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

/// The XOR of a word's three rotations to the left. Each copy of the word lands in bits of its own, a whole number of
/// words above its rotated place, and the four words of the product are then folded into one.
macro_rules! rotations {
    ($word:ident * $copies:literal) => {{
        let mut product = $word * $copies;
        product ^= product >> 64u32;
        product ^ product >> 32u32
    }};
}

/// `$word` is the sum of the round's constant and its word of the schedule. `$bc` is `$b ^ $c`, and `$ab` becomes the
/// next round's `$bc`.
macro_rules! round {
    ($a:ident $b:ident $c:ident $d:ident $e:ident $f:ident $g:ident $h:ident, $ab:ident $bc:ident, $word:expr) => {
        // Bits 7, 32 + 21 and 64 + 26.
        $h += rotations!($e * 0x400_0000_0020_0000_0000_0080) + ($g ^ $e & ($f ^ $g)) + $word;
        $d = ($d + $h) & 0xffff_ffff;
        $ab = $a ^ $b;
        // Bits 10, 32 + 19 and 64 + 30.
        $h = ($h + rotations!($a * 0x4000_0000_0008_0000_0000_0400) + ($b ^ $ab & $bc)) & 0xffff_ffff;
    };
}

/// Two rounds for each pair of constants. The `$p` are the next eight pairs of the message schedule. The `$q`
/// are the first four pairs that start at an odd word.
macro_rules! rounds {
    ($state:tt $xors:tt $pairs:tt $odd_pairs:tt) => {};
    (
        [$a:ident $b:ident $c:ident $d:ident $e:ident $f:ident $g:ident $h:ident]
        [$ab:ident $bc:ident]
        [$p0:ident $p1:ident $p2:ident $p3:ident $p4:ident $p5:ident $p6:ident $p7:ident]
        [$q0:ident $q1:ident $q2:ident $q3:ident]
        ($constants:literal $($extend:ident)?) $($rest:tt)*
    ) => {
        let words = $p0 + $constants;
        round!($a $b $c $d $e $f $g $h, $ab $bc, words);
        round!($h $a $b $c $d $e $f $g, $bc $ab, (words >> 64u32));
        $(
            let $extend = $q0 * 0x1_0000_0001;
            let y = $p7 * 0x1_0000_0001;
            $p0 += ($extend >> 7u32 ^ $extend >> 18u32 ^ $q0 >> 3u32) & pair_mask!();
            $q0 = $p4 >> 64u32 | $p5 << 64u32;
            $p0 = ($p0 + $q0 + ((y >> 17u32 ^ y >> 19u32 ^ $p7 >> 10u32) & pair_mask!())) & pair_mask!();
        )?
        rounds!([$g $h $a $b $c $d $e $f] [$ab $bc] [$p1 $p2 $p3 $p4 $p5 $p6 $p7 $p0] [$q1 $q2 $q3 $q0] $($rest)*);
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
        let [mut a, mut b, mut c, mut d, mut e, mut f, mut g, mut h] = self.state;
        let mut bc = b ^ c;
        let mut ab;
        // The constants are in pairs too. An `x` marks the rounds after which the schedule needs another pair.
        rounds!([a b c d e f g h] [ab bc] [p0 p1 p2 p3 p4 p5 p6 p7] [q0 q1 q2 q3]
            (0x71374491_00000000_428a2f98 x) (0xe9b5dba5_00000000_b5c0fbcf x) (0x59f111f1_00000000_3956c25b x)
            (0xab1c5ed5_00000000_923f82a4 x) (0x12835b01_00000000_d807aa98 x) (0x550c7dc3_00000000_243185be x)
            (0x80deb1fe_00000000_72be5d74 x) (0xc19bf174_00000000_9bdc06a7 x) (0xefbe4786_00000000_e49b69c1 x)
            (0x240ca1cc_00000000_0fc19dc6 x) (0x4a7484aa_00000000_2de92c6f x) (0x76f988da_00000000_5cb0a9dc x)
            (0xa831c66d_00000000_983e5152 x) (0xbf597fc7_00000000_b00327c8 x) (0xd5a79147_00000000_c6e00bf3 x)
            (0x14292967_00000000_06ca6351 x) (0x2e1b2138_00000000_27b70a85 x) (0x53380d13_00000000_4d2c6dfc x)
            (0x766a0abb_00000000_650a7354 x) (0x92722c85_00000000_81c2c92e x) (0xa81a664b_00000000_a2bfe8a1 x)
            (0xc76c51a3_00000000_c24b8b70 x) (0xd6990624_00000000_d192e819 x) (0x106aa070_00000000_f40e3585 x)
            (0x1e376c08_00000000_19a4c116) (0x34b0bcb5_00000000_2748774c) (0x4ed8aa4a_00000000_391c0cb3)
            (0x682e6ff3_00000000_5b9cca4f) (0x78a5636f_00000000_748f82ee) (0x8cc70208_00000000_84c87814)
            (0xa4506ceb_00000000_90befffa) (0xc67178f2_00000000_bef9a3f7)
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
